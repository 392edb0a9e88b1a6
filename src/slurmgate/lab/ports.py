"""Reserving a block of ports, so that labs can start side by side."""

import random
import socket

from slurmgate.errors import InputError
from slurmgate.lab.layout import ADDRESS, PORTS_PER_LAB

# Below the range from which Linux picks the ports of outgoing connections.
AUTOMATIC = range(20000, 30000 - PORTS_PER_LAB, PORTS_PER_LAB)


def reserve_block(first_port: int | None = None) -> socket.socket:
    """A socket on the block's first port. The block is taken for as long as the socket is open."""
    candidates = [first_port] if first_port else random.SystemRandom().sample(AUTOMATIC, len(AUTOMATIC))
    for first in candidates:
        if reservation := _reserve(first):
            return reservation
    wanted = f"from {first_port}" if first_port else f"between {AUTOMATIC.start} and {AUTOMATIC.stop}"
    raise InputError(f"the lab needs {PORTS_PER_LAB} free ports in a row {wanted}; name others with --port")


def _reserve(first: int) -> socket.socket | None:
    try:
        reservation = socket.create_server((ADDRESS, first))
    except OSError:
        return None
    try:
        for port in range(first + 1, first + PORTS_PER_LAB):
            socket.create_server((ADDRESS, port)).close()
    except OSError:
        reservation.close()
        return None
    return reservation
