"""What the tries of a shared job have in common, and what outlasts each of them."""

from __future__ import annotations

import os

from .. import disk, lifecycle
from ..launch.launcher import Launcher
from ..launch.tasks import GRACE_S
from ..node.memory import KillCounter
from .handover import Handover

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job import Job
    from ..process.loop import Spared
    from ..protocol import Failure, Holdings, StepResult
    from ..services.replicas import Services


class Common:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.launcher = Launcher(job)
        self.handover = Handover(job)
        self.kills = KillCounter(job.allocation.on_slurm)
        self.environment: dict[str, dict[str, str]] = {}
        self.holdings: Holdings | None = None
        self.survey_warnings: list[str] = []
        self.setup: list[StepResult] | None = None  # None until it has run
        self.of_setup: Spared | None = None  # the processes that it left
        self.services: Services | None = None  # while they are up
        self.is_up = False  # the next try can begin with its own steps
        self.on_time_until = job.started + (job.workload["share"]["start_s"] or 0)  # and each try's `time`
        self.starts = 0
        self.failed_starts = 0  # in a row
        self.failed_tries = 0  # in a row, since the last start
        self.has_had_a_failure = False
        self.hopeless: Failure | None = None  # of a start that is not made again

    def close(self) -> None:
        """The last try has stopped everything, unless the job was given up between two."""
        job = self.job
        job.loop.spared = None
        if job.loop.workload():
            lifecycle.attempt(job, lambda: self.launcher.stop_everything(GRACE_S))
        lifecycle.leave(self.launcher)
        disk.open_up(self.handover.folder)
        for path, _ in disk.files_below(self.handover.folder):  # Nothing has masked them.
            try:
                os.unlink(path)
            except OSError:
                continue
