"""The few file operations that the agent needs, on bare descriptors."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def names(folder: str) -> list[str]:
    """Empty if it cannot be listed. Listing makes NFS forget that a file was not there."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def write_to_stderr(data: bytes) -> None:
    try:
        write_all(2, data)
    except OSError:  # there is nowhere left to say so
        pass


def write(path: str, data: bytes, flags: int = os.O_TRUNC) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o666)
    try:
        write_all(fd, data)
    finally:
        os.close(fd)


def reserve(path: str, size: int) -> None:
    """Sets space aside for `write_atomically`, so that a disk which fills up meanwhile can be reported."""
    write(path + ".part", b" " * size)


def write_atomically(path: str, data: bytes) -> None:
    temporary = path + ".part"
    try:
        write(temporary, data, flags=0)
        os.truncate(temporary, len(data))
        os.replace(temporary, path)
    finally:
        remove(temporary)


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass


def files_below(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Every regular file, following no link and passing over what vanishes or cannot be listed."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        try:
            if entry.is_dir(follow_symlinks=False):
                yield from files_below(entry.path)
            elif entry.is_file(follow_symlinks=False):
                yield entry.path, entry.stat(follow_symlinks=False)
        except OSError:
            continue
