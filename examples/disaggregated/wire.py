"""The protocol between client, router and workers: POST a JSON object, get a stream of JSON lines."""

import json
import socketserver
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit


def ask(url, request):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        connection.request("POST", "/", json.dumps(request))
        yield from map(json.loads, connection.getresponse())


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


def serve(url, answer):
    """`answer(request)` yields the lines of a reply. Any GET is a health check."""

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            for line in answer(request):
                self.wfile.write(f"{json.dumps(line)}\n".encode())

    address = urlsplit(url)
    Server((address.hostname, address.port), Handler).serve_forever()
