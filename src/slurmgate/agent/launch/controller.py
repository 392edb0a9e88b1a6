"""Waits for Slurm's controller before a step, as srun gives up on it within seconds."""

from __future__ import annotations

import time

from ..failures import Ended
from ..process.clock import HANG_S, NEVER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job import Job

TRUSTED_S = 2.0  # an answer this fresh, or the job's own start, spares the question
PAUSE_S = 2.0
_AWAY = (b"Unable to contact slurm controller", b"Socket timed out")


def await_controller(job: Job) -> None:
    """Only the job's own limits end the wait."""
    began, outages = time.monotonic(), job.loop.clock.outages
    if began - job.controller_heard_at < TRUSTED_S:
        return
    outages.append((began, NEVER))
    try:
        while _is_away(job):
            _pause(job)
    finally:
        outages.pop()
        if time.monotonic() - began >= HANG_S:
            outages.append((began, time.monotonic()))
    job.controller_heard_at = time.monotonic()


def _is_away(job: Job) -> bool:
    """Any other trouble is for srun to report."""
    said = bytearray()
    argv = ["scontrol", "show", "job", job.environ.get("SLURM_JOB_ID", "")]
    try:
        child = job.spawn(argv, {}, lambda data: None, said.extend)
    except Ended:
        return False
    job.wait(lambda: child.code is not None)
    return any(words in said for words in _AWAY)


def _pause(job: Job) -> None:
    """`job.wait` counts no time in an outage."""
    until = time.monotonic() + PAUSE_S
    job.wait(lambda: time.monotonic() >= until)
