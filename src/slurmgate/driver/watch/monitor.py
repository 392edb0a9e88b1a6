"""Gathers what the three witnesses say of every live try."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from slurmgate.agent.stand_ins import REQUEUE_ASKED
from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.tries import Batch, LiveTry, read_result
from slurmgate.driver.launch.submitter import Submitter
from slurmgate.driver.names import name_of
from slurmgate.driver.watch.arrays import ArrayCounter
from slurmgate.driver.watch.last_look import take_last_look
from slurmgate.driver.watch.leftovers import Leftovers
from slurmgate.driver.watch.unconfirmed import settle_doubt
from slurmgate.hosts.host import Unreachable
from slurmgate.model.states import Phase
from slurmgate.schedulers.base import JobRef, JobStatus
from slurmgate.schedulers.slurm.replies import UNNAMED

if TYPE_CHECKING:
    from slurmgate.driver.watch.submit_command import SubmitCommand

_ACCOUNTING = "accounting"


class Monitor:
    def __init__(self, site: PoolContext, submitter: Submitter, strays: Leftovers) -> None:
        self._site = site
        self._submitter = submitter
        self._strays = strays
        self._watching_since = time.time()
        self._arrays = ArrayCounter(site)
        self._commands: dict[Batch, SubmitCommand] = {}
        self._older: set[JobRef] | None = None  # what was listed before this driver submitted anything

    def read_signals(self) -> None:
        """One listing of one folder tells which jobs have started and which have ended."""
        site, tries = self._site, self._site.live
        if not tries:
            return
        names = set(site.host.names(site.places.signals))
        for live in tries:
            if not live.announced_end and f"{live.signal}.done" in names:
                live.announced_end, live.changed_at = True, time.monotonic()
            if live.has_agent and not live.started and f"{live.signal}.started" in names:
                self._note_start(live)
        unread = [
            one for one in tries if one.has_agent and not one.result and (one.announced_end or one.over_at)
        ]
        contents = site.host.read_whole(f"{site.places.try_folder(live)}/result.json" for live in unread)
        for live, content in zip(unread, contents, strict=True):
            result = read_result(content)
            if result and REQUEUE_ASKED in result["files"] and _may_run_again(live):
                live.requeues_itself = True
                if live.announced_end:  # The next run will announce its own.
                    site.host.remove([f"{site.places.signals}/{live.signal}.done"])
                    live.announced_end = False
            elif result:
                live.result, live.started = result, True
                live.result_at = live.changed_at = time.monotonic()

    def query(self) -> None:
        """One question to the controller for all jobs, and one to accounting for those that have ended."""
        site = self._site
        by_id = [job for batch in site.batches.values() if batch.mode.known_by_id for job in batch.jobs or ()]
        self._look_at_commands()
        statuses = site.scheduler.query(by_id)
        if self._older is None:
            self._older = {status.job.parent for status in statuses}
        named = defaultdict(list)
        for status in statuses:
            if name := name_of(status):
                named[name.text].append(status)
        for batch in list(site.batches.values()):
            if batch in self._commands:
                self._commands[batch].follow(named[batch.name], statuses)
            elif batch.jobs is None:
                settle_doubt(site, self._submitter, batch, named[batch.name])
            if batch.jobs:
                self._hear_controller(batch, statuses if batch.mode.known_by_id else named[batch.name])
        self._strays.sweep(statuses)
        over = [live for live in site.live if live.over_at and live.collecting_at is None]
        self._hear_accounting(over)
        # After NODE_FAIL the script may run on, and must end before a retry. Mere absence proves no end.
        site.tell_to_stop(live for live in over if live.has_agent and not live.result and live.final)

    def finish(self, tries: Sequence[LiveTry]) -> None:
        """For tries that are about to be judged."""
        if self._site.slurm:
            for live in tries:
                self._arrays.count(live, last_chance=True)
            take_last_look(self._site, tries)

    def _look_at_commands(self) -> None:
        site, earlier = self._site, self._commands
        self._commands = {}
        for batch in site.batches.values():
            if batch.mode is LaunchMode.COMMAND and batch.jobs != []:
                from slurmgate.driver.watch.submit_command import SubmitCommand

                older = self._older if batch.at >= self._watching_since else None
                self._commands[batch] = earlier.get(batch) or SubmitCommand(
                    site, self._submitter, batch, older
                )
        for command in self._commands.values():
            command.look()

    def _note_start(self, live: LiveTry) -> None:
        live.started = True
        if live.batch.at >= self._watching_since or live.slurm.asked:
            live.started_at = time.time()

    def _hear_controller(self, batch: Batch, statuses: Sequence[JobStatus]) -> None:
        by_index = defaultdict(list)
        if batch.mode.known_by_id:
            by_index[0] = [status for status in statuses if _is_the_same_job(batch, status)]
        else:
            assert batch.jobs
            if statuses and all(status.job.parent.id != batch.jobs[0].id for status in statuses):
                self._submitter.adopt(batch, [statuses[0].job.parent])  # The name outranks a misheard id.
            batch.known = bool(statuses)
            for status in statuses:
                by_index[status.job.task if batch.size > 1 else 0].append(status)
        for live in batch.tries:
            self._update(live, by_index[live.index])

    def _update(self, live: LiveTry, rows: Sequence[JobStatus]) -> None:
        site, witnesses, now = self._site, live.slurm, time.monotonic()
        ended_before = [] if live.has_agent else witnesses.ended
        witnesses.hear_controller(rows)
        if not live.has_agent:
            self._arrays.count(live, rows)
            self._note_ends(live, ended_before)
        live.heard_at = now
        if live.result and not live.was_multiplied:
            witnesses.keep_only(live.result["job_id"])
        phases = {row.phase for row in witnesses.live}
        if live.has_agent and live.started and witnesses.live and not live.requeued:
            self._note_requeue(live)
        live.strange_at = (live.strange_at or now) if Phase.UNKNOWN in phases else None
        ends_now = witnesses.left_the_queue and live.over_at is None
        if not live.has_agent and site.slurm and rows and phases != {Phase.WAITING}:
            if not live.started and any(row.nodes for row in rows):
                self._note_start(live)
                self._find_logs(live)
            elif ends_now and len(witnesses.jobs) > 1:
                self._find_logs(live)
        if ends_now:
            live.over_at = now
            if live.result is None:
                live.changed_at = now
        elif not witnesses.left_the_queue:
            live.over_at = None

    def _note_ends(self, live: LiveTry, before: Sequence[JobStatus]) -> None:
        """A driver that resumes may find these purged, while the rest still run."""
        known = {(row.job.id, row.state) for row in before}
        rows = [asdict(row) for row in live.slurm.ended if (row.job.id, row.state) not in known]
        if rows and not live.slurm.released:
            self._site.run.ledger.append("seen", name=live.batch.name, rows=rows)

    def _note_requeue(self, live: LiveTry) -> None:
        site, had_asked = self._site, live.requeues_itself
        waits = all(row.state.startswith(("PENDING", "REQUEUE")) for row in live.slurm.live)
        if live.batch.mode is LaunchMode.SCRIPT and (waits or had_asked):
            # The note goes when the script starts again.
            live.requeues_itself = REQUEUE_ASKED in site.host.names(site.places.try_folder(live))
        live.requeued = waits and not (had_asked or live.requeues_itself)

    def _find_logs(self, live: LiveTry) -> None:
        assert self._site.slurm
        found = [path for job in live.jobs for path in self._site.slurm.log_paths(job)]
        live.logs = list(dict.fromkeys([*live.logs, *found]))

    def _hear_accounting(self, tries: Sequence[LiveTry]) -> None:
        site = self._site
        jobs = {job for live in tries for job in live.jobs if job.id[0].isdigit()}
        rows = site.scheduler.account(jobs) if jobs else []
        by_id = defaultdict(list)
        for row in rows or ():
            for job_id in {row.job.id, row.job.parent.id}:
                by_id[job_id].append(row)
        for live in tries:
            own = [row for job in live.jobs for row in by_id[job.id] if _could_be_ours(live.batch, row)]
            live.slurm.hear_accounting(None if rows is None else own)
            if not live.has_agent:
                self._arrays.count(live, last_chance=rows is None)
            answers = bool(site.slurm and site.slurm.has_accounting) and rows is not None
            live.awaits_accounting = answers and _needs_accounting(live, has_row=bool(own))
            if live.batch.size > 1 and not own:
                siblings = (row for job in live.jobs for row in by_id[job.parent.id])
                live.batch.known |= any("[" in row.job.id and row.state == "CANCELLED" for row in siblings)
            live.started |= not live.has_agent and any(row.nodes for row in own)
        if rows is None and any(not live.result and not live.final and not live.imposed for live in tries):
            site.outages.begin(_ACCOUNTING, Unreachable("sacct fails, and only it remembers a job"))
        else:
            site.outages.end(_ACCOUNTING)


def _may_run_again(live: LiveTry) -> bool:
    """Until Slurm has let go of a script that asked to be requeued, its result is only that of one run."""
    return live.batch.mode is LaunchMode.SCRIPT and not live.imposed and not live.slurm.released


def _needs_accounting(live: LiveTry, *, has_row: bool) -> bool:
    """An array reaches accounting up to 5 s late, so its tasks wait for it only if a step has failed."""
    final = live.final
    if live.slurm.is_accounted_for or (final and final.state != "COMPLETED"):
        return False
    return live.slurm.step_failed or (live.batch.size == 1 and not has_row)


def _is_the_same_job(batch: Batch, status: JobStatus) -> bool:
    ids = {job.id for job in batch.jobs or ()}
    if status.job.id not in ids and status.job.parent.id not in ids:
        return False
    if batch.job_names.setdefault(status.job.parent.id, status.name) == status.name:
        return True
    return bool((name := name_of(status)) and name.text == batch.name)  # It has been renamed.


def _could_be_ours(batch: Batch, row: JobStatus) -> bool:
    expected = batch.name if batch.mode is LaunchMode.SUITE else batch.job_names.get(row.job.parent.id)
    return expected is None or row.name in (expected, UNNAMED)
