"""Telling whether a file has changed, and whether it has only been added to."""

from __future__ import annotations

import binascii
import os
from stat import S_ISREG

from .. import disk
from ..process.processes import open_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    Stamp = tuple[int, ...]

_SMALL_BYTES, _CHUNK_BYTES = 1 << 16, 1 << 20
_BLOCK_BYTES = 4096  # a full buffer is a multiple of it


def stamp_of(path: str, stat: os.stat_result) -> Stamp:
    """With a small file's content, as `cp -p` and a memory map can keep its size and time."""
    is_read = S_ISREG(stat.st_mode) and stat.st_size <= _SMALL_BYTES
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, _checksum(path, stat.st_size) if is_read else 0


class Mark:
    """A file at one moment, as far as `size`."""

    def __init__(self, path: str, size: int, stamp: Stamp) -> None:
        self.size, self.stamp = size, stamp
        self._checksum = _checksum(path, size)
        self.copy: Stamp | None = None  # the try's, while that holds this file and nothing else

    def known_bytes(self, path: str, size: int) -> int:
        """How much of the file is not new: none, unless it has only been added to."""
        return self.size if size > self.size and _checksum(path, self.size) == self._checksum else 0


def _unfinished_line(path: str, size: int) -> bytes:
    """Empty for what is not text, or has no other line."""
    end = disk.read_before(path, size, _BLOCK_BYTES)
    return end.rpartition(b"\n")[2] if b"\n" in end and b"\0" not in end else b""


def untorn_size(path: str, size: int, spans_nodes: bool) -> int:
    """Without a line that a full buffer has cut, of which half a number or half a secret would be left."""
    if size % _BLOCK_BYTES or os.path.islink(path) or not (line := _unfinished_line(path, size)):
        return size
    return size - len(line) if spans_nodes or _is_open(path) else size


def _is_open(path: str) -> bool:
    wanted, pids = os.path.realpath(path), map(int, filter(str.isdigit, disk.names("/proc")))
    return any(opened == wanted for pid in pids for opened, _ in open_files(pid))


def _checksum(path: str, size: int) -> int:
    checksum = 0
    for at in range(0, size, _CHUNK_BYTES):
        end = min(size, at + _CHUNK_BYTES)
        checksum = binascii.crc32(disk.read_before(path, end, end - at), checksum)
    return checksum
