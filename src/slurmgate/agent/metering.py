"""Keeps a power sampler running on every node for as long as the measured step does."""

from __future__ import annotations

from .power import PowerLog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .launcher import Launcher
    from .protocol import PowerRules

FIRST_SAMPLE_WAIT_S = 15.0
LAST_SAMPLE_WAIT_S = 3.0


class Meter:
    """Samples must cover both ends of the step. Where they do not, the figures are found invalid later."""

    def __init__(self, launcher: Launcher, rules: PowerRules) -> None:
        self._launcher = launcher
        self._job = job = launcher.job
        self._log = PowerLog(job.folder, job.allocation.nodes)
        arguments = [
            "sample-power",
            rules["source"],
            rules["url"] or "-",
            str(job.workload["resources"]["gpus"]),
        ]
        self._samplers = launcher.start_helper(arguments, job.allocation.nodes, self._feed)
        job.wait(self._covers(job.elapsed()), FIRST_SAMPLE_WAIT_S)

    def finish(self, step_end_s: float) -> None:
        # The step is over, so the job's time limit does not apply to this wait.
        self._job.loop.wait(self._covers(step_end_s), LAST_SAMPLE_WAIT_S)
        self._launcher.stop(self._samplers)

    def _covers(self, moment_s: float) -> Callable[[], object]:
        return lambda: self._log.covers(moment_s) or self._samplers.exit() or self._job.loop.signal

    def _feed(self, data: bytes) -> None:
        try:
            self._log.feed(data, self._job.elapsed())
        except OSError:  # the gap makes the figures invalid
            pass
