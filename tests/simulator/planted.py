"""Shows that the simulator can fail: plants one bug at a time in a copy of the source, and looks for it.

PYTHONPATH=tests python -m simulator.planted
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import slurmgate
from simulator.faults import FAULTS

SOURCE = Path(slurmgate.__file__).parent
MOST_FAULTS = 30_000


class Bug(NamedTuple):
    what: str
    file: str
    right: str
    wrong: str
    only: str | None = None  # the one kind of fault to strike with, where the bug is too rare among all
    is_of_sharing: bool = False


BUGS = [
    Bug(
        "a failed check is ignored",
        "verdict/decide.py",
        "else evaluation.error and files.with_cause(evaluation.error)",
        "else None",
    ),
    Bug(
        "an array passes on some of its tasks",
        "driver/core/slurm_view.py",
        "bool(rows) and len(rows) == len(finals)",
        "bool(rows)",
    ),
    Bug(
        "the workload's failures are retried",
        "verdict/decide.py",
        'error["blame"] == "infra" and error["retriable"] and error["type"]',
        'error["type"]',
    ),
    Bug(
        "a submission whose reply was lost is not looked for",
        "driver/core/submitting.py",
        "if jobs := event.named or event.claimed or",
        "if jobs := [] and",
    ),
    Bug(
        "a job on a node that is cut off is not stopped before its retry",
        "driver/core/deadlines.py",
        'final.state in ("NODE_FAIL", "PREEMPTED")',
        "False",
        only="lose_node",
    ),
    Bug(
        "a later attempt does not wait for the earlier one's jobs",
        "driver/core/submitting.py",
        "if state.is_held_up:",
        "if False:",
    ),
    Bug(
        "finalize leaves before its jobs have ended",
        "driver/core/machine.py",
        "if any(live.is_ours for live in state.live):",
        "if False:",
    ),
    Bug(
        "a job that a crash has lost is blamed on the user",
        "driver/core/cancelling.py",
        "return ErrorType.JOB_LOST,",
        "return ErrorType.JOB_FAILED,",
    ),
    Bug(
        "the wait in the queue is measured by the wall clock",
        "driver/core/cancelling.py",
        "slurm.heard_at - live.batch.at",
        '__import__("time").time() - state.epoch - live.batch.at',
    ),
    Bug(
        "a torn line stays in the ledger",
        "outdir/ledger.py",
        "end = self._drop_torn_line(descriptor, end)",
        "pass",
        only="kill_driver",
    ),
    Bug(
        "a job starts when one shard of those that it needs has passed",
        "driver/core/order.py",
        "self._left[name] -= 1",
        "self._left[name] = 0",
    ),
    Bug(
        "a try that will be retried keeps what needs it from running",
        "driver/core/replay.py",
        "if entry.retry_at is None and entry.shard in state.order.driven:",
        "if entry.shard in state.order.driven:",
    ),
    Bug(
        "an allowed failure counts towards --max-failures",
        "driver/core/order.py",
        ' and not planned.get("allow_failure")',
        "",
    ),
    Bug(
        "a shard whose turn never came spends a try",
        "driver/core/sharing.py",
        "return live.turns.has_begun and not is_cancelled",
        "return False",
        is_of_sharing=True,
    ),
    Bug(
        "a shard that has handed on is judged by its job's end",
        "driver/core/hearing.py",
        "live.slurm, live.abort = SlurmView(), Abort()",
        "pass",
        is_of_sharing=True,
    ),
    Bug(
        "a shard that has claimed its turn is submitted again",
        "driver/watch/monitor.py",
        "found = set(context.host.existing(paths.values()))",
        "found = set()",
        is_of_sharing=True,
    ),
]


def hunt(bug):
    """The first broken promise, or None."""
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(SOURCE, Path(folder, "slurmgate")) / bug.file
        path.write_text(path.read_text().replace(bug.right, bug.wrong))
        argv = [sys.executable, "-m", "simulator", "--faults", str(MOST_FAULTS), "--stop-at-first"]
        argv += [f"--without={kind}" for kind in FAULTS if bug.only not in (None, kind)]
        argv += ["--shared"] * bug.is_of_sharing
        env = os.environ | {"PYTHONPATH": f"{folder}:{Path(__file__).parent.parent}"}
        said = subprocess.run(argv, env=env, stdout=subprocess.PIPE, text=True, check=False).stdout
    return next((line for line in said.splitlines() if line.startswith("seed ")), None)


def main():
    missed = 0
    for bug in BUGS:
        found = hunt(bug)
        missed += found is None
        print(f"{bug.what}\n    {found or 'NOT CAUGHT'}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
