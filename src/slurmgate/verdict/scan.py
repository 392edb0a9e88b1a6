"""Finds the few lines of a log that are worth reading, at the speed of a substring search."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import BinaryIO

from slurmgate.verdict.finding import Finding
from slurmgate.verdict.grammar import AT_ZERO
from slurmgate.verdict.lines import decode, read_blocks, without_escapes
from slurmgate.verdict.reader import PHRASES, Reader

_REACH = 1000  # bytes of a very long line that are read on each side of a phrase
_ENDING = 600
_FLOOD = 100  # a line that came to nothing so often, its digits aside, is no longer read
_MOST_REMEMBERED = 10_000
_DIGITS = b"0123456789"
# Lower case, with each state of a progress bar on a line of its own.
_FOLD = bytes(range(256)).lower().replace(b"\r", b"\n")
_STEMS = (b"error", b"fail", b"memory", b"exception", b"device", b"available")


def _by_stem() -> dict[bytes, list[tuple[bytes, bytes]]]:
    """Phrases that share a word cost one search while that word is absent."""
    groups: dict[bytes, list[tuple[bytes, bytes]]] = {}
    for phrase in sorted(phrase.encode() for phrase in PHRASES):
        shape = phrase.translate(None, _DIGITS)
        stem = next((stem for stem in _STEMS if stem in shape), shape)
        groups.setdefault(stem, []).append((shape, phrase))
    return groups


_PHRASES_BY_STEM = _by_stem()


def scan(log: BinaryIO, is_harmless: Callable[[str], bool] = lambda text: False) -> Finding | None:
    reader = Reader(is_harmless)
    ending = b""
    idle: Counter[int] = Counter()
    for number, block in read_blocks(log):
        _read_block(reader, number, block, idle)
        if len(idle) > _MOST_REMEMBERED:
            idle.clear()
        if reader.settled:
            break
        ending = (ending + block[-_ENDING:])[-_ENDING:]
    return reader.conclude("\n".join(map(decode, ending.splitlines())))


def _shapes_in(block: bytes) -> bytes:
    """Each different line once. Without their digits, most lines of a log repeat an earlier one."""
    lines = list(set(block.translate(_FOLD, _DIGITS).split(b"\n")))
    shapes = b"\n".join(lines)
    if len(shapes) > len(block) // 8:  # perhaps they differ in hexadecimal ids alone
        keys = shapes.translate(None, b"abcdef").split(b"\n")
        shapes = b"\n".join(dict(zip(keys, lines, strict=True)).values())
    return without_escapes(shapes)


def _phrases_in(block: bytes) -> list[bytes]:
    shapes = _shapes_in(block)
    return [
        phrase
        for stem, phrases in _PHRASES_BY_STEM.items()
        if stem in shapes
        for shape, phrase in phrases
        if shape in shapes
    ]


def _read_block(reader: Reader, number: int, block: bytes, idle: Counter[int]) -> None:
    phrases = _phrases_in(block)
    if not phrases and not reader.wants_every_line:
        return
    block = without_escapes(block)
    folded = block.translate(_FOLD)
    hits = sorted(hit.start() for phrase in phrases for hit in _finder(phrase).finditer(folded))
    position = counted = line_end = 0
    while position < len(block) and not reader.settled:
        index = bisect_left(hits, position)
        next_hit = hits[index] if index < len(hits) else len(block)
        at = min(next_hit, max(position, line_end)) if reader.wants_every_line else next_hit
        if at >= len(block):
            return
        start = max(folded.rfind(b"\n", max(at - _REACH, 0), at) + 1, at - _REACH)
        if at >= line_end:
            line_end = folded.find(b"\n", at) + 1 or len(block)
        end = min(line_end, at + _REACH)
        number += block.count(b"\n", counted, at)
        counted = at
        shape = hash(folded[start:end].translate(None, _DIGITS))
        if (idle[shape] < _FLOOD or reader.wants_every_line) and (text := decode(block[start:end])):
            reader.read(number, text)
            idle[shape] += not reader.wants_every_line
        position = end if end == line_end else end - _REACH // 4


@cache
def _finder(phrase: bytes) -> re.Pattern[bytes]:
    """Passes over measurements and counters at zero, which some logs have on every line."""
    if phrase == b"error: ":
        return re.compile(rb"error: (?:(?<=[a-z]error: )|(?![-\d]))")
    return re.compile(re.escape(phrase) + (b"" if phrase.endswith(b" ") else f"(?!{AT_ZERO})".encode()))
