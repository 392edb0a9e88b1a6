"""Following a growing file with regular expressions. These can run for ever, so only helpers do this."""

from __future__ import annotations

import os
import re
import sys
from functools import cached_property

if sys.version_info >= (3, 11):
    from re import _parser as sre_parse  # type: ignore[attr-defined,unused-ignore]
else:
    import sre_parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, BinaryIO

WINDOW_BYTES = 100 * 1024
CHUNK_BYTES = 1 << 20
FINGERPRINT_BYTES = 256
MOST_ALTERNATIVES = 4
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_LEADING_ANYTHING = re.compile(r"^(\(\?[a-zA-Z]+\))?\.\*\??(?![+*?{])")


class Window:
    """A file's new text and what came before it, as a terminal shows it: no colours, and CR ends a line."""

    def __init__(self, file: BinaryIO, start: int, raw: bytes, starts_midway: bool) -> None:
        self.plain = _COLOUR.sub(b"", raw) if b"\x1b" in raw else raw
        self._file = file
        self._start = start
        self._starts_midway = starts_midway

    @cached_property
    def lowered(self) -> bytes:
        return self.plain.lower()

    @cached_property
    def _text(self) -> str:
        text = self.plain.decode("utf-8", "surrogateescape")
        return text.replace("\r\n", "\n") if "\r" in text else text

    @cached_property
    def _lines(self) -> str:
        return self._text.replace("\r", "\n")

    def search(self, regex: re.Pattern[str]) -> int | None:
        """Where the match starts."""
        # From 1, so that `^` does not take the window's start for a line's.
        match = regex.search(self._lines, int(self._starts_midway))
        return match.end() - len(match.group().lstrip("\n")) if match else None

    def line_at(self, offset: int) -> tuple[str, str]:
        """The line's parts before and from `offset`."""
        return self._lines[:offset].rpartition("\n")[2], self._lines[offset:].partition("\n")[0]

    def line_number_at(self, offset: int) -> int:
        number = 1 + self._text.count("\n", 0, offset)
        for at in range(0, self._start, CHUNK_BYTES):
            number += os.pread(self._file.fileno(), min(CHUNK_BYTES, self._start - at), at).count(b"\n")
        return number


class Pattern:
    """Runs its regular expression only on windows that hold the literal text which a match needs."""

    def __init__(self, regex: str) -> None:
        # A leading `.*` changes nothing about whether a search succeeds, and makes it quadratic.
        regex = _LEADING_ANYTHING.sub(lambda match: match.group(1) or "", regex)
        self._regex = re.compile(regex, re.MULTILINE)
        self._ignores_case = bool(self._regex.flags & re.IGNORECASE)
        self._needs = _needs(sre_parse.parse(regex), self._ignores_case)

    def find(self, window: Window) -> int | None:
        data = window.lowered if self._ignores_case else window.plain
        possible = all(any(_holds(data, needle) for needle in choice) for choice in self._needs)
        return window.search(self._regex) if possible else None


def _holds(data: bytes, needle: bytes) -> bool:
    """Single bytes are much faster to look for, and one that is absent settles it."""
    return all(byte in data for byte in needle) and needle in data


def _needs(items: Any, lower: bool) -> list[list[bytes]]:
    """Lists of strings, the most telling first: every match holds a string from each list."""
    needs, runs = [], [b""]
    argument: Any
    for operation, argument in [*items, ("END", None)]:
        # `a=(b|c)` needs `a=b` or `a=c`, and the longer a string is, the faster it is looked for.
        if longer := _extend(runs, [(operation, argument)]):
            runs = longer
            continue
        runs = [run.lower() for run in runs] if lower else runs
        needs += [runs] if all(runs) else []
        if len(runs) > 1 and (shared := os.path.commonprefix(runs)):  # noqa: RUF071
            needs.append([shared])  # one search for it may save one for each
        runs = [b""]
        if str(operation) == "SUBPATTERN" and not argument[1]:  # no flags of its own
            needs += _needs(argument[3], lower)
        elif str(operation) == "BRANCH":
            branches = [_needs(branch, lower) for branch in argument[1]]
            needs += [[needle for branch in branches for needle in branch[0]]] if all(branches) else []
    return sorted(needs, key=lambda choice: (len(choice), -min(map(len, choice))))


def _extend(runs: list[bytes], items: Any) -> list[bytes]:
    """Each run followed by each string that `items` matches; nothing unless those are few and plain."""
    for operation, argument in items:
        if str(operation) == "LITERAL" and ord(" ") <= argument <= ord("~"):
            runs = [run + bytes([argument]) for run in runs]
        elif str(operation) == "SUBPATTERN" and not argument[1]:
            runs = _extend(runs, argument[3])
        elif str(operation) == "BRANCH":
            branches = [_extend(runs, branch) for branch in argument[1]]
            runs = [run for branch in branches for run in branch] if all(branches) else []
        else:
            return []
        if len(runs) > MOST_ALTERNATIVES:
            return []
    return runs


class Tail:
    def __init__(self, path: str) -> None:
        self.path = path
        self._offset = 0  # all before it has been given out
        self._floor = 0  # all before it was there before the job
        self._fingerprint = b""  # the bytes before the offset, to tell a rewritten file from a longer one
        self._stamp = (0, 0, 0)
        self._held_back = False

    def skip_present_contents(self) -> None:
        try:
            with open(self.path, "rb", buffering=0) as file:
                self._stamp = _stamp(file)
                self._floor = self._stamp[1]
                self._advance(file, self._floor)
        except OSError:
            pass

    def windows(self, final: bool = False) -> Iterator[Window]:
        """What the file has gained. Unless `final`, an unfinished last line gets one more call to finish."""
        try:
            file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        except OSError:
            return
        with file:
            stamp = _stamp(file)
            if stamp != self._stamp and self._was_rewritten(file, stamp):
                self._offset = self._floor = 0
            self._stamp = stamp
            yield from self._windows(file, stamp[1], final)

    def _windows(self, file: BinaryIO, size: int, final: bool) -> Iterator[Window]:
        waited_at, self._held_back = self._offset if self._held_back else -1, False
        while self._offset < size:
            start = max(self._floor, self._offset - WINDOW_BYTES)
            end = min(size, self._offset + CHUNK_BYTES)
            raw = os.pread(file.fileno(), end - start, start)
            line_end = start + max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1
            if line_end > self._offset and not (final and end == size):
                end = line_end
            elif end == size and not final and self._offset != waited_at:
                self._held_back = True
                return
            self._advance(file, end)
            yield Window(file, start, raw[: end - start], start > self._floor)

    def _advance(self, file: BinaryIO, offset: int) -> None:
        self._offset = offset
        self._fingerprint = self._read_fingerprint(file)

    def _read_fingerprint(self, file: BinaryIO) -> bytes:
        size = min(self._offset, FINGERPRINT_BYTES)
        return os.pread(file.fileno(), size, self._offset - size)

    def _was_rewritten(self, file: BinaryIO, stamp: tuple[int, int, int]) -> bool:
        replaced = stamp[0] != self._stamp[0]
        written_again = stamp[1] == self._floor  # an earlier run's file, with the same error once more
        return replaced or written_again or self._read_fingerprint(file) != self._fingerprint


def _stamp(file: BinaryIO) -> tuple[int, int, int]:
    stat = os.fstat(file.fileno())
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
