"""Ending jobs: those that will never get anywhere, and all of them when the driver is told to stop."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.deadlines import own_word_s
from slurmgate.driver.core.tries import LiveTry
from slurmgate.driver.launch.bad_nodes import BadNodes
from slurmgate.model.record import ErrorType, Stage, make_error
from slurmgate.model.states import Phase
from slurmgate.schedulers.base import JobRef
from slurmgate.schedulers.slurm.replies import can_never_start

_AGAIN_S = 10.0


class Canceller:
    def __init__(self, site: PoolContext, bad_nodes: BadNodes) -> None:
        self._bad_nodes = bad_nodes
        self._site = site
        self._lock = threading.Lock()  # At an interrupt, a second thread cancels without waiting its turn.
        self._began = time.time()

    def end_all(self, type: str, message: str) -> None:
        self._end({live: (type, message) for live in self._site.live if live.is_ours and not live.is_ending})

    def end_hopeless(self) -> None:
        open_tries = (live for live in self._site.live if live.imposed is None)
        self._end({live: reason for live in open_tries if (reason := self._hopelessness(live))})

    def _end(self, reasons: Mapping[LiveTry, tuple[str, str]]) -> None:
        """The ledger keeps each reason, as Slurm will only remember that the job was cancelled."""
        site, names = self._site, defaultdict(list)
        for live, (type, message) in reasons.items():
            live.imposed, live.changed_at = make_error(stage_of(live), type, message), time.monotonic()
            names[stage_of(live), type, message].append([live.shard.id, live.number])
        try:
            self._cancel([live for live in site.live if live.imposed or live.requeued])
        finally:  # Second, so that a slow or full disk keeps no job alive.
            site.run.ledger.append_all(
                {"kind": "ending", "attempt": site.attempt, "tries": tries, "error": make_error(*reason)}
                for reason, tries in names.items()
            )

    def _cancel(self, tries: Sequence[LiveTry]) -> None:
        """One request for all of them, after the stop files, which work even if the controller is away."""
        site, now = self._site, time.monotonic()
        with self._lock:
            due = [live for live in tries if self._is_due(live, now)]
            site.tell_to_stop(due)
            named = {live: jobs for live in due if (jobs := self._jobs_of(live))}
            if named:
                site.scheduler.cancel(_whole_arrays_by_their_id(named))
            for live in named:
                live.cancelled_at = now

    def _is_due(self, live: LiveTry, now: float) -> bool:
        if not live.is_ours or live.batch.jobs == [] or live.slurm.left_the_queue:
            return False
        if live.result and not (live.requeued or live.strange_at or live.was_multiplied):
            return False  # It is about to end by itself.
        return live.cancelled_at is None or now - live.cancelled_at > _AGAIN_S

    def _jobs_of(self, live: LiveTry) -> list[JobRef]:
        """An id from an earlier driver may be a stranger's by now, so it must be seen with our name."""
        if live.slurm.asked:
            return [row.job for row in live.slurm.live]
        return live.jobs if live.batch.at >= self._began else []

    def _hopelessness(self, live: LiveTry) -> tuple[str, str] | None:
        pool, rows, now = self._site.pool, live.slurm.live, time.monotonic()
        if live.strange_at and now - live.strange_at > (
            own_word_s(pool) if live.result else pool["outage_timeout_s"]
        ):
            state = next(row.state for row in rows if row.phase is Phase.UNKNOWN)
            return (
                ErrorType.JOB_STATUS_UNKNOWN,
                f"the job stayed in the state {state}, which slurmgate does not know",
            )
        if live.was_multiplied and self._site.slurm:
            message = "Slurm made an array or several parts of the job, which its flags did not ask for"
            return ErrorType.SUBMIT_REJECTED, message
        if not rows or any(row.phase is not Phase.WAITING for row in rows):
            return None
        reason = next((row.reason for row in rows if can_never_start(row.reason)), rows[0].reason)
        if live.started and (live.has_agent or not can_never_start(reason)):
            return None
        if live.slurm.failure and can_never_start(reason):  # They wait for a job whose failure says more.
            self._cancel([live])
            return None
        if can_never_start(reason) and not self._bad_nodes.relents(live):
            return (
                ErrorType.SUBMIT_REJECTED,
                f"the job can never start as requested: Slurm gives the reason {reason}",
            )
        limit = pool["queue_timeout_s"]
        if limit and time.time() - live.batch.at > limit:
            return ErrorType.QUEUE_TIMEOUT, f"the job did not start within {limit:g} s" + (
                f" ({reason})" if reason else ""
            )
        return None


def _whole_arrays_by_their_id(named: dict[LiveTry, list[JobRef]]) -> set[JobRef]:
    counts = Counter(live.batch for live in named)
    whole = {batch for batch, count in counts.items() if count == len(batch.tries) > 1 and not batch.shared}
    return {job.parent if live.batch in whole else job for live, jobs in named.items() for job in jobs}


def stage_of(live: LiveTry) -> Stage:
    return "run" if live.started else "queue_wait" if live.batch.jobs else "submit"
