"""Asks the three witnesses about every live try, and tells the core what they say."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from slurmgate.agent.submit.stand_ins import REQUEUE_ASKED
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.deadlines import is_missing
from slurmgate.driver.core.events import (
    Accounted,
    Away,
    Claimed,
    Listed,
    MemoryLearned,
    ResultRead,
    Signalled,
)
from slurmgate.driver.core.outages import Party
from slurmgate.driver.core.states import TryState
from slurmgate.driver.core.tries import Batch, LiveTry
from slurmgate.driver.names import by_batch
from slurmgate.driver.watch.arrays import ArrayCounter
from slurmgate.driver.watch.last_look import take_last_look
from slurmgate.driver.watch.leftovers import Leftovers
from slurmgate.driver.watch.results import read_result
from slurmgate.driver.watch.sessions import Sessions
from slurmgate.driver.watch.unconfirmed import trace
from slurmgate.model.assignment import LaunchMode
from slurmgate.model.job_ref import JobRef
from slurmgate.schedulers.base import ControllerAway, JobStatus

if TYPE_CHECKING:
    from slurmgate.driver.watch.submit_command import SubmitCommand

_REFRESH_S = 0.5


class Monitor:
    def __init__(self, context: PoolContext, leftovers: Leftovers) -> None:
        self._context, self._state = context, context.state
        self._leftovers = leftovers
        self._arrays = ArrayCounter(context)
        self._sessions = Sessions(context)
        self._commands: dict[Batch, SubmitCommand] = {}
        self._unread: list[LiveTry] = []  # whose results the last look went for
        self._refreshed_s = 0.0
        self._older: set[JobRef] | None = None  # what was listed before this driver submitted anything

    def read_signals(self) -> set[str]:
        """One listing of one folder tells which jobs have started and which have ended."""
        context = self._context
        if not self._state.batches:
            return set()
        signals = set(context.host.names(context.places.signals))
        context.tell(Signalled(signals))
        unread = [live for live in self._state.live if live.awaits_result]
        paths = {live: f"{context.places.try_folder(live)}/result.json" for live in unread}
        if context.slurm and self._state.watched_s - self._refreshed_s > _REFRESH_S:
            self._refreshed_s = self._state.watched_s
            context.host.refresh(paths[live] for live in self._unread if live in paths)
        self._unread = unread
        contents = context.host.read_whole(paths.values())
        for live, content in zip(unread, contents, strict=True):
            if result := read_result(content):
                context.tell(ResultRead(live, result))
        return signals

    def query(self) -> None:
        """One question to the controller for all jobs, and one to accounting for those that have ended."""
        context, batches = self._context, list(self._state.batches.values())
        context.scheduler.clusters.update(
            job.cluster for one in batches for job in one.jobs or () if job.cluster
        )
        by_id = [job for batch in batches if batch.mode.known_by_id for job in batch.jobs or ()]
        self._look_at_commands(batches)
        try:
            statuses = context.scheduler.query(by_id)
        except ControllerAway as error:
            context.tell(Away(Party.CONTROLLER, str(error), error.hopeless))
            return
        if self._older is None:
            self._older = {status.job.parent for status in statuses}
        named = by_batch(statuses)
        for batch in batches:
            if batch in self._commands:
                self._commands[batch].follow(named[batch.name], statuses, self._sessions)
            elif batch.jobs is None:
                trace(context, batch, named[batch.name])
        context.tell(Listed(statuses, self._asking_to_requeue()))
        self._count_arrays(self._state.live, statuses)
        queried = self._leftovers.sweep(statuses)
        self._ask_accounting()
        context.tell(queried)

    def look_for_claims(self, tries: Sequence[LiveTry]) -> None:
        """Past this host's caches, as a try without one is submitted again."""
        context = self._context
        paths = {live: f"{context.places.try_folder(live)}/claim" for live in tries}
        context.host.refresh(paths.values())
        found = set(context.host.existing(paths.values()))
        claimed = [live for live in tries if paths[live] in found]
        context.tell(Claimed(claimed, [live for live in tries if paths[live] not in found]))

    def look_once_more(self, tries: Sequence[LiveTry]) -> None:
        """For tries that are about to be judged."""
        if self._context.slurm and (tries := [live for live in tries if live.looked is None]):
            self._count_arrays(tries, last_chance=True)
            take_last_look(self._context, tries)

    def _look_at_commands(self, batches: Sequence[Batch]) -> None:
        earlier, self._commands = self._commands, {}
        for batch in batches:
            if batch.mode is LaunchMode.COMMAND and batch.jobs != []:
                from slurmgate.driver.watch.submit_command import SubmitCommand

                older = None if batch.is_inherited else self._older
                self._commands[batch] = earlier.get(batch) or SubmitCommand(self._context, batch, older)
        for command in self._commands.values():
            command.look()

    def _asking_to_requeue(self) -> list[LiveTry]:
        context = self._context
        scripts = (live for live in self._state.live if live.batch.mode is LaunchMode.SCRIPT and live.started)
        return [
            live for live in scripts if REQUEUE_ASKED in context.host.names(context.places.try_folder(live))
        ]

    def _count_arrays(
        self, tries: Sequence[LiveTry], listed: Sequence[JobStatus] = (), *, last_chance: bool = False
    ) -> None:
        for live in tries:
            if not live.has_agent:
                self._arrays.count(live, listed, last_chance=last_chance)

    def _ask_accounting(self) -> None:
        context, slurm = self._context, self._context.slurm
        over = [
            one for one in self._state.live if one.state is TryState.ENDING and one.slurm.over_at is not None
        ]
        jobs = {job for live in over for job in live.jobs if job.id[0].isdigit()}
        rows = context.scheduler.account(jobs) if jobs else []
        context.tell(Accounted(over, rows, bool(slurm and slurm.has_accounting)))
        self._count_arrays(over, last_chance=rows is None)
        if slurm and not self._state.memory_s and any(map(is_missing, over)):
            context.tell(MemoryLearned(slurm.memory_s()))
