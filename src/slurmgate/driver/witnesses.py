"""What the controller and accounting have said about one try's job, or its several jobs."""

from collections.abc import Iterable

from slurmgate.model.states import Phase
from slurmgate.schedulers.base import JobRef, JobStatus

_MAY_BE_REQUEUED = ("PREEMPTED", "NODE_FAIL")


class Witnesses:
    def __init__(self) -> None:
        self._controller: dict[str, JobStatus] = {}  # listed at the last query, or final before it
        self._accounting: dict[str, JobStatus] = {}
        self._expected: set[str] = set()
        self.asked = False
        self.accounting_is_silent = False
        self.nodes: str | None = None

    def expect(self, jobs: Iterable[JobRef]) -> None:
        self._expected |= {job.id for job in jobs}

    def hear_controller(self, rows: Iterable[JobStatus]) -> None:
        final = {job: row for job, row in self._controller.items() if row.phase is Phase.FINAL}
        self._controller = {**final, **self._noted(rows)}
        self.asked = True

    def hear_accounting(self, rows: Iterable[JobStatus] | None) -> None:
        self.accounting_is_silent = rows is None
        if rows is not None:
            self._accounting = self._noted(rows)

    def keep_only(self, job_id: str | None) -> None:
        """Where Slurm made two jobs of one submission, the one that did the work is the one to judge."""
        if job_id in self._controller:
            self._controller, self._expected = {job_id: self._controller[job_id]}, {job_id}

    @property
    def live(self) -> list[JobStatus]:
        return [row for row in self._controller.values() if row.phase is not Phase.FINAL]

    @property
    def released(self) -> bool:
        return self.asked and not self.live

    @property
    def left_the_queue(self) -> bool:
        """Nothing runs or waits any more, though Slurm may still be cleaning up."""
        return self.asked and all(row.phase is Phase.ENDING for row in self.live)

    @property
    def accounting_lags(self) -> bool:
        return any(row.phase is not Phase.FINAL for row in self._accounting.values())

    @property
    def is_accounted_for(self) -> bool:
        return bool(self._accounting) and not self.accounting_lags

    @property
    def step_failed(self) -> bool:
        return any(row.step_failed for row in self._controller.values())

    @property
    def step_out_of_memory(self) -> bool:
        return any(row.step_out_of_memory for row in (*self._controller.values(), *self._accounting.values()))

    def verdict(self, *, may_requeue: bool) -> JobStatus | None:
        """The final status, once every job has one: the first that is not a success, if any."""
        finals = [self._final(job, may_requeue) for job in sorted(self._expected)]
        rows = [row for row in finals if row]
        if not rows or len(rows) < len(finals):
            return None
        return next((row for row in rows if row.state != "COMPLETED"), rows[0])

    def _final(self, job: str, may_requeue: bool) -> JobStatus | None:
        listed, accounted = self._controller.get(job), self._accounting.get(job)
        if listed and listed.phase is Phase.FINAL:
            return listed
        if not accounted or accounted.phase is not Phase.FINAL:
            return None
        if listed and (
            listed.phase is not Phase.ENDING or (may_requeue and accounted.state in _MAY_BE_REQUEUED)
        ):
            return None
        return accounted

    def _noted(self, rows: Iterable[JobStatus]) -> dict[str, JobStatus]:
        # Accounting keeps an array's tasks that never started as one row, which only counts once final.
        noted = {row.job.id: row for row in rows if "[" not in row.job.id or row.phase is Phase.FINAL}
        for row in noted.values():
            self._expected.discard(row.job.parent.id)
            self.nodes = row.nodes or self.nodes
        self._expected |= noted.keys()
        return noted
