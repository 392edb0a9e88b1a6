"""Asks whether the share hangs on the job's other nodes, where no watchdog would notice."""

from __future__ import annotations

import os

from ..commands import srun_argv
from ..failures import Ended, some
from ..process.clock import HANG_S
from .tasks import GRACE_S

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job import Job

START_WAIT_S = 3.0
# No cache can answer for a name that nobody has asked for.
_LOOK = 'echo "asking $SLURMD_NODENAME"; [ -e "$0" ]; echo "answered $SLURMD_NODENAME"'


def rule_out_hang(job: Job, overdue: Ended) -> None:
    """Raises Ended if one explains why the workload is `overdue`. A node that cannot be asked does not."""
    others = [node for node in job.allocation.nodes if node != job.allocation.here]
    said = bytearray()

    def nodes_that(word: str) -> set[str]:
        lines = said.decode("utf-8", "replace").splitlines()
        return {node for node in others if f"{word} {node}" in lines}

    # Neither its folder, its program nor its libraries may lie on the share.
    argv = [*srun_argv("share", others, 1, 1), "--chdir=/", "--export=NONE", "/bin/sh", "-c", _LOOK]
    try:
        child = job.spawn([*argv, job.path(os.urandom(8).hex())], {"SLURMGATE_OUT": job.out}, said.extend)
    except Ended:
        return

    def is_over() -> bool:
        return bool(child.code is not None or job.loop.signal)

    job.loop.wait(lambda: is_over() or len(nodes_that("asking")) == len(others), START_WAIT_S)
    asked = nodes_that("asking")
    if not job.loop.wait(lambda: is_over() or asked <= nodes_that("answered"), HANG_S):
        hung = sorted(asked - nodes_that("answered"))
        job.loop.stop([child], GRACE_S)
        message = f"the share hung on {some(hung)}, and {overdue.failure['message']}"
        raise Ended("share", message, node=hung[0])
    job.loop.stop([child], GRACE_S)
