"""Reading a log of any size and encoding: blocks of bytes, and the clean text of one line."""

import re
from collections.abc import Iterator
from typing import BinaryIO

BLOCK_SIZE = 256 * 1024
LONGEST_SHOWN = 500
_OVERLAP = 1024
_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)")
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\ufeff]")


def read_blocks(log: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with the number of the first. Only a line feed starts a line.

    A line longer than a block comes in overlapping pieces, so no sign falls between two of them.
    """
    number, rest = 1, b""
    while data := log.read(BLOCK_SIZE):
        data = rest + data
        end = data.rfind(b"\n") + 1
        if end or len(data) < BLOCK_SIZE:
            block, rest = data[:end], data[end:]
        else:
            block, rest = data, data[-_OVERLAP:]
        if block:
            yield number, block
            number += block.count(b"\n")
    if rest:
        yield number, rest


def without_escapes(block: bytes) -> bytes:
    return _ESCAPES.sub(b"", block) if b"\x1b" in block else block


def decode(line: bytes) -> str:
    return _CONTROLS.sub("", without_escapes(line).decode("utf-8", "replace")).rstrip()


def shorten(text: str, around: int = 0) -> str:
    """At most LONGEST_SHOWN characters, among them the one at `around` and those just after it."""
    if len(text) <= LONGEST_SHOWN:
        return text
    if around < LONGEST_SHOWN // 2:
        return text[: LONGEST_SHOWN - 3] + "..."
    return shorten("..." + text[around - LONGEST_SHOWN // 4 :])
