"""Where each shard stands, for the display and for `slurmgate status` in another terminal."""

import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from slurmgate.driver.layout import OutFolder
from slurmgate.files import write_json

if TYPE_CHECKING:
    from slurmgate.driver.state import LiveTry, Shard

BOARD_VERSION = 1
FINISHED = ("passed", "failed")


class Row(NamedTuple):
    shard: str
    attempt: int
    state: str  # waiting, submitting, pending, running, ending, retrying, passed or failed
    detail: str = ""
    job: str = ""
    since: float | None = None  # when a clock that still runs was started
    elapsed_s: float | None = None  # of a finished shard

    def seconds(self, now: float) -> float | None:
        return self.elapsed_s if self.since is None else max(0.0, now - self.since)


def row_of(shard: "Shard", waiting_reason: str | None) -> Row:
    live, error = shard.live, shard.error
    if live:
        return _live_row(live)
    detail = f"{error['type']}: {error['message']}" if error else ""
    if shard.closed:
        last = shard.tries[-1]
        detail = detail or (f"on try {len(shard.tries)}" if len(shard.tries) > 1 else "")
        state = "failed" if error else "passed"
        return Row(
            shard.id, shard.attempt, state, detail, last["slurm_job_id"] or "", elapsed_s=last["run_s"]
        )
    if shard.tries:
        return Row(shard.id, shard.attempt, "retrying", detail)
    return Row(shard.id, shard.attempt, "failed" if error else "waiting", detail or waiting_reason or "")


def _live_row(live: "LiveTry") -> Row:
    shard = live.shard
    job = next((job.id for job in live.jobs if job.id[0].isdigit()), "")
    if live.batch.jobs is None:
        return Row(shard.id, shard.attempt, "submitting", since=live.batch.at)
    since = live.started_at or live.batch.at
    if live.is_ending:
        return Row(
            shard.id, shard.attempt, "ending", live.imposed["type"] if live.imposed else "", job, since
        )
    if live.started:
        return Row(shard.id, shard.attempt, "running", live.witnesses.nodes or "", job, since)
    reason = next((row.reason for row in live.witnesses.live), "")
    return Row(shard.id, shard.attempt, "pending", reason, job, since)


def write_board(out: OutFolder, scope: str, rows: Iterable[Row]) -> None:
    out.boards.mkdir(exist_ok=True)
    write_json(
        out.boards / f"{scope}.json", {"schema_version": BOARD_VERSION, "at": time.time(), "rows": list(rows)}
    )


def read_boards(out: OutFolder) -> dict[str, Row]:
    """The latest word on each shard."""
    boards = sorted(filter(None, map(_read_board, out.boards.glob("*.json"))), key=lambda board: board[0])
    return {row.shard: row for _, rows in boards for row in rows}


def _read_board(path: Path) -> tuple[float, list[Row]] | None:
    try:
        board = json.loads(path.read_bytes())
        return float(board["at"]), [Row(*row) for row in board["rows"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
