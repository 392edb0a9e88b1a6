"""File locks, on file systems that may lack flock, fcntl's locks, or both.

A lock belongs to the open file: a child inherits it, and two runs in one process exclude each other.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import struct

Span = tuple[int, int]  # the first byte and the length, where 0 reaches to the end
_RANGE = struct.Struct("hhqqi4x")
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lock(descriptor: int, span: Span | None = None, *, wait: bool = True, shared: bool = False) -> bool:
    """Until the file is closed. False if another has it, and OSError where there are no locks."""
    try:
        if span is None:
            try:
                kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
                fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
                return True
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
        _control(descriptor, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, span or (0, 0), shared)
    except (BlockingIOError, PermissionError):
        return False
    return True


def try_lock(descriptor: int) -> bool:
    """For work that goes ahead where there are no locks."""
    try:
        return lock(descriptor, wait=False)
    except OSError:
        return True


def unlock(descriptor: int) -> None:
    """Closing frees a lock too, but on some file systems only a moment later."""
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def is_locked(descriptor: int, span: Span) -> bool:
    try:
        return bool(_RANGE.unpack(_control(descriptor, fcntl.F_OFD_GETLK, span))[0] != fcntl.F_UNLCK)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False


def is_being_written(descriptor: int, path: str) -> bool:
    """By a command that got the file, locked, as its output. Without locks, only this host's are seen."""
    try:
        return not lock(descriptor, wait=False, shared=True)
    except OSError:
        path = os.path.realpath(path)
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{process}/fd/1") == path:
                return True
    return False


def _control(descriptor: int, command: int, span: Span, shared: bool = False) -> bytes:
    kind = fcntl.F_RDLCK if shared else fcntl.F_WRLCK
    return fcntl.fcntl(descriptor, command, _RANGE.pack(kind, os.SEEK_SET, *span, 0))
