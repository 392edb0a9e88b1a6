"""Rows as text."""

from collections import Counter
from collections.abc import Sequence

from slurmgate.outdir.boards import FINISHED, Row
from slurmgate.reports.text import duration, for_terminal, one_line

HEADER = ("shard", "state", "job", "elapsed", "detail")
_ORDER = ("failed", "held", "running", "ending", "retrying", "submitting", "pending", "waiting", "passed")
_GAP = "  "
_NARROW = 70  # columns; below this the job id gives way
_HASH_KEPT = 4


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
    """Failures first, but they leave half of the room to what is still going on."""
    if len(rows) <= limit:
        return list(rows)
    ranked = sorted(rows, key=lambda row: _rank(row.state))
    failed = sum(row.state == "failed" for row in rows)
    going_on = sum(row.state not in FINISHED for row in rows)
    return [*ranked[: min(failed, max(limit // 2, limit - going_on))], *ranked[failed:]][:limit]


def aligned(rows: Sequence[Row], now: float, width: int | None = None) -> list[str]:
    """Within `width`, the id and the detail are shortened, and the state and the time never are."""
    table = [list(HEADER), *(list(cells(row, now)) for row in rows)]
    if width and width < _NARROW:
        for line in table:
            del line[HEADER.index("job")]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    if width:
        room = width - sum(widths[1:-1]) - len(_GAP) * (len(widths) - 1)
        widths[0] = max(min(widths[0], room - min(widths[-1], room * 2 // 5)), len(HEADER[0]))
        widths[-1] = max(room - widths[0], 1)
        for line in table:
            line[0], line[-1] = _short_id(line[0], widths[0]), one_line(line[-1], widths[-1])
    return [_GAP.join(map(str.ljust, line, widths)).rstrip() for line in table]


def _short_id(shard: str, width: int) -> str:
    return shard if len(shard) <= width else f"{shard[: width - _HASH_KEPT - 1]}…{shard[-_HASH_KEPT:]}"


def _rank(state: str) -> int:
    return _ORDER.index(state) if state in _ORDER else 0
