"""An all-reduce over TCP, set up from the variables that torch.distributed also reads."""

import json
import math
import os
import socket
import time

TIMEOUT_S = 120


def connect(address):
    """Rank 0 may start last."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return socket.create_connection(address, TIMEOUT_S)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Group:
    def __init__(self):
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if self.rank == 0:
            with socket.create_server(address) as server:
                server.settimeout(TIMEOUT_S)
                links = [server.accept()[0] for _ in range(self.size - 1)]
        else:
            links = [connect(address)]
        self._peers = [link.makefile("rw") for link in links]

    def mean(self, vector):
        """The mean of all ranks' vectors, for every rank."""
        if self.rank:
            self._send(vector)
            return self._receive()[0]
        vectors = [vector, *self._receive()]
        mean = [math.fsum(each[index] for each in vectors) / self.size for index in range(len(vector))]
        self._send(mean)
        return mean

    def _send(self, vector):
        for peer in self._peers:
            print(json.dumps(vector), file=peer, flush=True)

    def _receive(self):
        lines = [peer.readline() for peer in self._peers]
        if not all(lines):
            raise ConnectionError("connection closed by peer")
        return [json.loads(line) for line in lines]
