"""Gives each try of a shared job its turn, from the first one's claim to the job's end."""

from __future__ import annotations

import os
import time

from .. import disk, lifecycle
from ..failures import EXIT_NOT_STARTED
from .common import Common
from .turn import Turn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job import Job


def run_turns(job: Job, batch: str, index: int, key: str) -> int:
    """`job` holds the first try, which is claimed. Returns the code to exit with, the last try's."""
    folders = os.fsdecode(disk.read(f"{batch}/turns-{index}")).split("\0")
    common = Common(job)
    secrets, code = lifecycle.SealedSecrets(batch, key), EXIT_NOT_STARTED
    try:
        for left, folder in zip(reversed(range(len(folders))), folders):
            if folder != job.folder and not _claim(job, batch, folder):
                return EXIT_NOT_STARTED
            turn = Turn(common, is_last=not left)
            code = lifecycle.carry_out(turn, batch, secrets)
            if not turn.may_go_on():
                break
    finally:
        common.close()
    return code


def _claim(job: Job, batch: str, folder: str) -> bool:
    """A job that may not have one try has none of those after it: the driver has given it up."""
    if job.loop.signal or os.path.exists(f"{batch}/stop") or os.path.exists(f"{folder}/stop"):
        return False
    started, config = time.monotonic(), lifecycle.read_config(folder)
    if config["launch"]["batch"] != os.path.basename(batch):
        return False
    job.loop.watchdog.begin_again(config["launch"]["signal"] + ".done")
    if not lifecycle.claim(folder, job.allocation.job_id, batch):
        return False
    job.begin(folder, config["workload"], config["launch"], started)
    return True
