"""Reading a log of any size and encoding: blocks of bytes, and the clean text of one line."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from slurmgate.agent.logs.terminal import plain_bytes, split_unfinished

BLOCK_SIZE = 256 * 1024
LONGEST_SHOWN = 500
_OVERLAP = 1024
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\ufeff]")
_UTF_16 = re.compile(rb"(?:[^\0]\0){4,}")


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
            block, unfinished_code = split_unfinished(data)
            block = plain_bytes(block)
            rest = block[-_OVERLAP:] + unfinished_code
        if block:
            yield number, block
            number += block.count(b"\n")
    if rest:
        yield number, rest


def decode(line: bytes) -> str:
    if b"\0" in line:  # UTF-16 is not masked, and would be plain text without its NULs.
        line = _UTF_16.sub(b"", line)
    return _CONTROLS.sub("", plain_bytes(line).decode("utf-8", "replace")).rstrip()


def shorten(text: str, around: int = 0) -> str:
    """At most LONGEST_SHOWN characters, among them the one at `around` and those just after it."""
    if len(text) <= LONGEST_SHOWN:
        return text
    if around < LONGEST_SHOWN // 2:
        return text[: LONGEST_SHOWN - 3] + "..."
    return shorten("..." + text[around - LONGEST_SHOWN // 4 :])
