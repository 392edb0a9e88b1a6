"""The one job that the doctor submits: a node, a core and a minute at most. It never outlives the check."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from slurmgate.agent.protocol import Resources
from slurmgate.doctor.findings import Report
from slurmgate.hosts.host import Host, Unreachable
from slurmgate.interrupt import Abandoned, Interrupt
from slurmgate.model.config import Pool
from slurmgate.model.job_ref import JobRef
from slurmgate.model.states import Phase
from slurmgate.schedulers.base import Answer, JobStatus, Submission
from slurmgate.schedulers.slurm.replies import can_never_start
from slurmgate.schedulers.slurm.scheduler import SlurmScheduler

TIME_LIMIT_S = 60
STUCK_S = 45  # Past its limit, a job that cannot be killed looks like one with a long epilog.
SMALLEST = Resources(
    nodes=1, gpus=0, cpus=None, tasks=None, memory_mb=None, exclusive=False, time_s=TIME_LIMIT_S
)
_RELEASE_WAIT_S = 30
_NEEDS_GPU = re.compile(r"MinGRES|\bGPUs?\b", re.IGNORECASE)
_CHECK_SETTINGS = "correct the pool's `partition`, `account`, `qos`, `exclude` or `sbatch`"


@dataclass(frozen=True)
class NoAnswer:
    """Why the job did not run. Without a remedy nothing is wrong: the cluster is busy."""

    reason: str
    remedy: str | None = None


def is_stuck(outcome: JobStatus) -> bool:
    """Of what a trial returns: whether the script never came to its end."""
    return outcome.state in ("TIMEOUT", "RUNNING")


class Trial:
    def __init__(self, host: Host, pool: Pool, wait_s: float, interrupt: Interrupt, report: Report) -> None:
        # With a queue timeout, Slurm itself drops the job if the doctor is killed outright.
        self._scheduler = SlurmScheduler(host, {**pool, "queue_timeout_s": wait_s + 1})
        self._wait_s = wait_s
        self._interrupt = interrupt
        self._report = report
        self._job: JobRef | None = None
        self._may_be_live = False

    def run(self, folder: str, script: str) -> JobStatus | NoAnswer:
        """Asks for a GPU only where the site takes no job without one."""
        # Slurm would fail a job whose output file it cannot open, before the script could say why.
        flags = ["--output=/dev/null", "--chdir=/"]
        flags += ["--nodes=1", f"--time=0:{TIME_LIMIT_S}"]  # once more, to win over the pool's own flags
        submission = Submission(folder.rpartition("/")[2], folder, script, folder, SMALLEST, flags=flags)
        with self._releasing(submission.name):
            outcome = self._try(submission)
        if isinstance(outcome, NoAnswer) and _NEEDS_GPU.search(outcome.reason):
            with self._releasing(name := f"{submission.name}-gpu"):
                outcome = self._try(replace(submission, name=name, resources={**SMALLEST, "gpus": 1}))
        return outcome

    def _try(self, submission: Submission) -> JobStatus | NoAnswer:
        self._job, self._may_be_live = None, True
        submitted = self._scheduler.submit(submission)
        self._job, self._may_be_live = submitted.job, bool(submitted.job) or not submitted.certain
        if submitted.answer is Answer.LIMIT_REACHED:
            return NoAnswer(f"Slurm takes no job just now: {submitted.message}")
        if submitted.answer is Answer.REJECTED:
            return NoAnswer(f"Slurm refuses the job: {submitted.message}", _CHECK_SETTINGS)
        if self._job is None:
            remedy = "try `sbatch --parsable --wrap true` there: it must print the job's id"
            return NoAnswer(f"sbatch named no job: {submitted.message}", remedy)
        return self._follow(self._job)

    def _follow(self, job: JobRef) -> JobStatus | NoAnswer:
        began, running_since = time.monotonic(), math.inf
        while True:
            waited = time.monotonic() - began
            if self._interrupt.wait(min(0.2 + waited / 4, 5)):
                raise Abandoned("query")
            known = [status for status in self._scheduler.query() if status.job.id == job.id]
            if not known:
                known = self._scheduler.account([job]) or []
            if not known:
                return NoAnswer(f"Slurm no longer lists job {job.id}")
            status = known[0]
            if status.phase is Phase.FINAL:
                self._may_be_live = False
                return status
            if can_never_start(status.reason):
                return NoAnswer(f"job {job.id} can never start: {status.reason}", _CHECK_SETTINGS)
            is_running = status.state == "RUNNING" and status.reason != "Prolog"  # That may take minutes.
            running_since = min(running_since, time.monotonic()) if is_running else math.inf
            if time.monotonic() - running_since > STUCK_S:
                return status
            if not is_running and waited > self._wait_s + (
                0 if status.phase is Phase.WAITING else TIME_LIMIT_S
            ):
                state = status.state + (f" ({status.reason})" if status.reason else "")
                return NoAnswer(f"job {job.id} was still {state} after --wait {self._wait_s:g}")

    @contextmanager
    def _releasing(self, name: str) -> Iterator[None]:
        try:
            yield
        finally:
            if self._may_be_live and not self._release(name):
                text = f"job {name} may still be in the queue, for some minutes"
                self._report.warn("clean-up", text, f"`scancel --name={name}` ends it now")

    def _release(self, name: str) -> bool:
        """By name too, since sbatch's reply may have been lost."""
        deadline = time.monotonic() + _RELEASE_WAIT_S
        live = [self._job] if self._job else []
        try:
            while time.monotonic() < deadline:
                self._scheduler.cancel(live)
                statuses = self._scheduler.query()
                asked, live = live, [s.job for s in statuses if s.name == name and s.phase is not Phase.FINAL]
                if not live:
                    return True
                time.sleep(0.5 if asked else 0)
        except (Unreachable, Abandoned):
            pass
        return False
