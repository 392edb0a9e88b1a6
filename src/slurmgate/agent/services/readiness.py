"""Waiting for a service to be ready. `await_ready` blocks, so it runs in a helper process."""

from __future__ import annotations

import os
import socket
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..protocol import Readiness

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 1.0
REQUEST_TIMEOUT_S = 30.0  # some servers answer their health check by generating a token
REFUSAL_TIMEOUT_S = 0.2
TCP_LISTEN = b"0A"


def await_ready(ready: Readiness, host: str, port: int, log_path: str, log_start: int) -> None:
    """Returns once it is ready, and until then prints each new reason why it is not.

    What the log holds before `log_start` is from an earlier start of the service.
    """
    if ready["kind"] == "log":
        problem = _log_problem(ready["target"], log_path, log_start)
    elif ready["kind"] == "http":
        problem = lambda: _http_problem(host, port, ready["target"])  # noqa: E731
    else:
        problem = lambda: _tcp_problem(host, port)  # noqa: E731
    began, last = time.monotonic(), None
    while reason := problem():
        if reason != last:
            os.write(1, reason.encode("utf-8", "replace") + b"\n")
        last = reason
        time.sleep(min(FIRST_PAUSE_S + (time.monotonic() - began) / 10, LONGEST_PAUSE_S))


def refuses(host: str, port: int) -> bool:
    """Whether the port is known to be closed. A server that is too busy to answer is not."""
    try:
        socket.create_connection((host, port), REFUSAL_TIMEOUT_S).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def is_listening_here(port: int) -> bool:
    """Asks the kernel, as a server that expects one client would take a connection for it."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        try:
            with open(table, "rb") as rows:
                for row in rows:
                    _, local, _, state, _ = row.split(None, 4)
                    if state not in (b"st", TCP_LISTEN):  # listeners come first
                        break
                    if local.endswith(b":%04X" % port):
                        return True
        except OSError:
            pass
    return False


def _tcp_problem(host: str, port: int) -> str | None:
    try:
        socket.create_connection((host, port), REQUEST_TIMEOUT_S).close()
    except OSError as error:
        return f"{host}:{port}: {error.strerror or error}"
    return None


def _http_problem(host: str, port: int, path: str) -> str | None:
    import http.client  # unlike urllib, it pays no heed to proxy variables
    from urllib.parse import quote

    path = quote(path if path.startswith("/") else "/" + path, safe="/?&=%:@+,;")
    connection = http.client.HTTPConnection(host, port, timeout=REQUEST_TIMEOUT_S)
    try:
        connection.request("GET", path)
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return f"GET {path} on {host}:{port}: {getattr(error, 'strerror', None) or type(error).__name__}"
    finally:
        connection.close()
    return None if 200 <= status < 400 else f"GET {path} answered {status}"


def _log_problem(regex: str, path: str, start: int) -> Callable[[], str | None]:
    from ..logs.matching import Pattern
    from ..logs.tailing import Tail

    pattern, tail = Pattern(regex), Tail(path, start=start)

    def problem() -> str | None:
        found = any(map(pattern.is_printed, tail.windows()))
        return None if found else f"nothing in its log matches '{regex}'"

    return problem
