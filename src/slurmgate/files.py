"""Reading a file's bytes as text, and writing a file so that a reader never sees half of it."""

import json
import os
import threading
from pathlib import Path


def encoding_of(data: bytes) -> str:
    """UTF-8, or what a byte order mark says. From a fourth byte on, the library would guess by NULs."""
    return json.detect_encoding(data[:3])


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    partial = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_json(path: Path, value: object, *, indent: int | None = None) -> None:
    """Strict JSON: a NaN or an infinity is the caller's to replace."""
    write_atomically(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")
