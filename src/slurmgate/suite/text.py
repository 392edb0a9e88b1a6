"""Reads a text file as editors save it."""

from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.files import encoding_of


def read_text(path: Path, max_bytes: int) -> str:
    """UTF-8, or UTF-16 with a byte order mark. Every kind of line ending becomes a newline."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: is over the limit of {max_bytes // 2**20} MiB; split it")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}:{line}: holds a NUL character; save the file as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n")
