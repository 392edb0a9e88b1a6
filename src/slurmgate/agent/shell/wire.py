"""The socket between the agent and a visitor on its node. Secrets cross it, and so touch no file."""

from __future__ import annotations

import os
import socket
import struct

from .. import jsonio

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CREDENTIALS = struct.Struct("iII")  # process, user, group
_LENGTH = struct.Struct("!I")


def address(token: str) -> str:
    return f"\0slurmgate-shell-{token}"


def is_own_user(link: socket.socket) -> bool:
    """An abstract socket has no permissions of its own."""
    peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(peer)[1] == os.geteuid())


def send(link: socket.socket, message: object) -> None:
    data = jsonio.dumps(message).encode()
    link.sendall(_LENGTH.pack(len(data)) + data)


def receive(link: socket.socket) -> Any:
    return jsonio.loads(_read(link, _LENGTH.unpack(_read(link, _LENGTH.size))[0]))


def _read(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := link.recv(size - len(data))):
            raise ConnectionResetError
        data += more
    return data
