"""Rows as text."""

from collections import Counter
from collections.abc import Sequence

from slurmgate.driver.board import Row
from slurmgate.reports.text import duration, for_terminal

HEADER = ("shard", "state", "job", "elapsed", "")
_ORDER = ("failed", "running", "ending", "retrying", "submitting", "pending", "waiting", "passed")


def cells(row: Row, now: float) -> tuple[str, ...]:
    seconds = row.seconds(now)
    return (
        row.shard,
        row.state,
        row.job,
        "" if seconds is None else duration(seconds),
        for_terminal(row.detail, 160),
    )


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row.state for row in rows)
    return ", ".join(f"{counts[state]:,} {state}" for state in sorted(counts, key=_rank))


def most_telling(rows: Sequence[Row], limit: int) -> list[Row]:
    return list(rows) if len(rows) <= limit else sorted(rows, key=lambda row: _rank(row.state))[:limit]


def aligned(rows: Sequence[Row], now: float) -> list[str]:
    table = [HEADER, *(cells(row, now) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]


def _rank(state: str) -> int:
    return _ORDER.index(state) if state in _ORDER else 0
