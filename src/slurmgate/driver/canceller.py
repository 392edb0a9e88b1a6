"""Sends scancel, if need be past a thread that waits for the share."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.actions import Cancel, Log
from slurmgate.driver.core.events import Cancelled
from slurmgate.driver.core.tries import LiveTry
from slurmgate.driver.names import name_of
from slurmgate.model.entries import Aborted
from slurmgate.model.job_ref import JobRef, is_named
from slurmgate.model.record import make_error
from slurmgate.model.states import Phase
from slurmgate.schedulers.base import ControllerAway, JobStatus


class Canceller:
    def __init__(self, context: PoolContext, *, whole_run: bool) -> None:
        self._context, self._whole_run = context, whole_run
        self._planned: tuple[Cancel, float] | None = None
        self._is_busy = False
        self._sending = threading.Lock()

    @contextmanager
    def after(self, action: Cancel) -> Iterator[None]:
        """Sends its scancel after the block, unless `without_files` has done so meanwhile."""
        self._planned = action, time.monotonic()
        try:
            yield
            self._send_planned()
        finally:
            self._planned = None

    def without_files(self) -> None:
        """For a driver that is stopping: ends whatever Slurm alone shows to be its jobs."""
        if self._is_busy or not self._context.slurm:
            return
        self._is_busy = True
        try:
            with suppress(ControllerAway):
                if self._send_planned() | self._send_by_name():
                    self._context.say("scancel was sent without waiting for the file system")
        finally:
            self._is_busy = False

    def _send_planned(self) -> bool:
        planned = self._planned
        return planned is not None and self._send(planned[0].jobs, planned[0].tries, planned[1])

    def _send_by_name(self) -> bool:
        context, state, began = self._context, self._context.state, time.monotonic()
        ours = [live for live in state.live if live.is_ours and not live.agent.result]
        ours = [live for live in ours if live.abort.cancelled_at is None or live.batch.mode.known_by_id]
        if not (ours or self._whole_run) or state.stopping is None:
            return False
        rows = [row for row in context.scheduler.query() if row.phase not in (Phase.ENDING, Phase.FINAL)]
        by_place = {(live.batch.name, live.index if live.batch.size > 1 else None): live for live in ours}
        by_id: dict[str, list[LiveTry]] = {}
        for one in ours:
            for job in one.batch.job_names:
                by_id.setdefault(job, []).append(one)
        owners: dict[JobRef, LiveTry | None] = {}
        for row in rows:
            batch = name.text if (name := name_of(row)) else ""
            live = by_place.get((batch, None)) or by_place.get((batch, row.job.task))
            job = row.job.parent.id
            named = (one for one in by_id.get(job, ()) if is_named(row.name, one.batch.job_names[job]))
            if (live := live or next(named, None)) or self._is_of_the_run(row):
                owners[row.job] = live
        tries = list(dict.fromkeys(filter(None, owners.values())))
        if not self._send(list(owners), tries, began):
            return False
        why = make_error("run", state.stopping.type, state.stopping.message)
        if unexplained := [(live.shard.id, live.number) for live in tries if not live.abort.error]:
            context.perform(Log([Aborted(state.attempt, unexplained, why)]))
        return True

    def _is_of_the_run(self, row: JobStatus) -> bool:
        run, name = self._context.run, name_of(row) if self._whole_run else None
        return name is not None and name.prefix == run.prefix and run.caller.is_same(name.caller)

    def _send(self, jobs: Collection[JobRef], tries: Sequence[LiveTry], since: float) -> bool:
        """Not if another thread has cancelled them all since then."""
        with self._sending:
            times = [live.abort.cancelled_at for live in tries] or [None]
            if not jobs or all(at is not None and at >= since for at in times):
                return False
            self._context.scheduler.cancel(jobs)
            self._context.tell(Cancelled(tries))
        return True
