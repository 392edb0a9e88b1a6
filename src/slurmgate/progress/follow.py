"""Reads logs as they grow, in whole lines that are harmless to print."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from slurmgate.reports.text import for_terminal

_CHUNK_BYTES = 256 * 2**10
_LONGEST_LINE = 16 * 2**10
_UNFINISHED_LINE_S = 2.0


@dataclass
class _Position:
    offset: int = 0
    unfinished: bytes = b""
    unfinished_since: float = 0.0


class Follower:
    def __init__(self, *, most_behind: int | None = None) -> None:
        """A log that gets more than `most_behind` bytes ahead is skipped: no screen could keep up."""
        self._most_behind = most_behind
        self._positions: dict[Path, _Position] = {}

    def new_lines(self, logs: Iterable[Path], *, last: bool = False) -> Iterator[tuple[Path, str]]:
        for log in logs:
            position = self._positions.setdefault(log, _Position())
            try:
                yield from ((log, line) for line in self._read(log, position))
            except OSError:
                continue
            stale = time.monotonic() - position.unfinished_since > _UNFINISHED_LINE_S
            if position.unfinished and (last or stale):
                yield log, _printable(position.unfinished)
                position.unfinished = b""

    def _read(self, log: Path, position: _Position) -> Iterator[str]:
        size = log.stat().st_size
        if self._most_behind and size - position.offset > self._most_behind:
            skipped = size - position.offset - _LONGEST_LINE
            position.offset, position.unfinished = position.offset + skipped, b""
            yield f"[{skipped / 2**20:,.1f} MiB are not shown here; {log} has them]"
        with log.open("rb") as file:
            file.seek(position.offset)
            while position.offset < size and (chunk := file.read(min(_CHUNK_BYTES, size - position.offset))):
                position.offset += len(chunk)
                *lines, rest = (position.unfinished + chunk).split(b"\n")
                if lines or not position.unfinished:
                    position.unfinished_since = time.monotonic()
                if len(rest) > _LONGEST_LINE:
                    lines, rest = [*lines, rest], b""
                position.unfinished = rest
                yield from map(_printable, lines)


def _printable(line: bytes) -> str:
    shown = line.rstrip(b"\r").rpartition(b"\r")[2]  # what a progress bar would have left on a screen
    return for_terminal(shown.decode("utf-8", "replace"), _LONGEST_LINE)
