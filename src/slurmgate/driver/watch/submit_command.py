"""Follows a submit command by the sbatch calls that were recorded for it, and by nothing that it prints."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from slurmgate.agent.protocol import AgentResult
from slurmgate.agent.submit.recorder import CALL_PREFIX, Call
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.actions import Log
from slurmgate.driver.core.events import CommandSeen, Faulted
from slurmgate.driver.core.submitting import SETTLE_S, SUBMIT_LOG
from slurmgate.driver.core.tries import Batch
from slurmgate.driver.launch.launcher import SUBMIT_STEP, withheld_warning
from slurmgate.driver.launch.submitter import JOBS_NAME
from slurmgate.driver.names import name_of
from slurmgate.driver.watch.results import read_result
from slurmgate.driver.watch.unconfirmed import trace
from slurmgate.model.entries import Aborted, Confirmed
from slurmgate.model.record import ErrorType, make_error
from slurmgate.model.states import Phase
from slurmgate.model.steps import unproven_step
from slurmgate.schedulers.base import Answer, JobRef, JobStatus, Submitted
from slurmgate.schedulers.slurm.replies import announced_jobs, read_sbatch

_UNANSWERED = Submitted(Answer.UNINTELLIGIBLE, message="it was ended before it answered", certain=False)


@dataclass
class _Made:
    call: Call
    said: Submitted | None = None
    job: JobRef | None = None

    @property
    def was_refused(self) -> bool:
        return self.job is None and self.said is not None and self.said.certain


@dataclass(frozen=True)
class _Fault:
    message: str
    type: ErrorType = ErrorType.SUBMIT_REJECTED


class SubmitCommand:
    """One try's command. `look` comes before each query, so that a query lists all that an ended one made."""

    def __init__(self, context: PoolContext, batch: Batch, older: set[JobRef] | None) -> None:
        """`older` are jobs from before the command. It is None if an earlier driver started the command."""
        self._context, self._batch, self._older = context, batch, older
        [self._live] = batch.tries
        self._folder = context.places.batch(batch.name)
        self._calls: dict[str, _Made] = {}
        self._unreadable: set[str] = set()
        self._began = self._ended = self._was_reviewed = False
        self._result: AgentResult | None = None
        self._silent_since: float | None = None
        self._in_doubt_since: float | None = None

    def look(self) -> None:
        if self._ended:
            return
        context, folder = self._context, self._context.places.try_folder(self._live)
        is_running = context.host.receipt(self._folder) is None
        claim, result = context.host.read_whole([f"{folder}/claim", f"{folder}/result.json"])
        self._began, self._result = is_running or claim is not None, read_result(result)
        if self._result:
            self._ended = True
            self._live.notes.warnings += self._result.get("warnings", [])
        elif (self._began or self._batch.jobs) and not is_running:  # Killed, or the share has no locks.
            self._silent_since = self._silent_since or time.monotonic()
            self._ended = time.monotonic() - self._silent_since > context.pool["file_wait_s"]

    def follow(self, named: Sequence[JobStatus], listed: Sequence[JobStatus]) -> None:
        """`named` are the jobs that bear the batch's name or run from its folder, of all those `listed`."""
        batch = self._batch
        if not self._began and not self._ended and batch.jobs is None:
            trace(self._context, batch, named)
            return
        known = set(batch.jobs or ())
        self._read_calls(named)
        jobs = self._jobs(named)
        fault = None
        if self._ended and not self._was_reviewed:
            self._was_reviewed = True
            jobs += self._forgotten(jobs)
            strangers = self._only_announced(jobs, listed)
            if not batch.records_calls:  # Begun by a slurmgate that had nothing else to go by.
                jobs += [] if known else strangers
            elif strangers:
                fault = _Fault(
                    f"job {strangers[0].id} was submitted past the sbatch that slurmgate puts on PATH, "
                    "under a name of its own. It is neither followed nor cancelled: call plain `sbatch`"
                )
        if not known.issuperset(jobs):
            self._adopt(jobs, listed)
        if fault:
            self._fail(fault)
        parents = {job.id for job in jobs}
        rows = [row for row in listed if row.job.parent.id in parents]
        unlisted = set(jobs) - known - {row.job.parent for row in rows}  # newer than the query, or forgotten
        is_quiet = not unlisted and all(row.phase in (Phase.ENDING, Phase.FINAL) for row in rows)
        self._context.tell(CommandSeen(self._live, not self._ended or bool(unlisted)))
        if self._ended:
            self._judge(rows, is_quiet=is_quiet)

    def _judge(self, rows: Sequence[JobStatus], *, is_quiet: bool) -> None:
        """A job's own calls are judged once it has had the chance to repeat them."""
        live, now = self._live, time.monotonic()
        due = [made for made in self._calls.values() if is_quiet or not made.call["by_job"]]
        in_doubt = any(made.job is None and not made.was_refused for made in due) or self._unreadable
        self._in_doubt_since = (self._in_doubt_since or now) if in_doubt else None
        if self._in_doubt_since and now - self._in_doubt_since < SETTLE_S:
            self._context.tell(CommandSeen(live, more_may_come=True))
            return
        ended_badly = any(row.phase is Phase.FINAL and row.state != "COMPLETED" for row in rows)
        fault = self._fault(due)
        self._context.tell(CommandSeen(live, live.slurm.more_may_come, is_whole=fault is None))
        if fault and not (is_quiet and (ended_badly or live.slurm.failure)):  # A failed job says more.
            self._fail(fault)

    def _fault(self, due: Sequence[_Made]) -> _Fault | None:
        if self._unreadable:
            return _Fault(
                f"the record of an sbatch call is damaged: {min(self._unreadable)}",
                ErrorType.JOB_STATUS_UNKNOWN,
            )
        if self._result is None:
            return _Fault("the submit command left no word of how it ended", ErrorType.JOB_STATUS_UNKNOWN)
        failure, calls = self._result["failure"], list(self._calls.values())
        repeated_until = {made.call["likeness"]: at for at, made in enumerate(calls) if made.job}
        for at, made in enumerate(calls):
            said, what = made.said or _UNANSWERED, f"sbatch call {at + 1} ({made.call['script']})"
            if made.job is None and at < repeated_until.get(made.call["likeness"], 0):
                self._warn(f"{what} failed, and was accepted when it was made again: {said.message}")
            elif said.answer is Answer.CONTROLLER_AWAY and (failure or (made in due and not made.job)):
                return _Fault(
                    f"{what} had no answer from the controller: {said.message}", ErrorType.CLUSTER_UNREACHABLE
                )
            elif made in due and not made.job:
                return _Fault(f"{what} {'was refused' if said.certain else 'made no job'}: {said.message}")
        if failure:  # It may have meant to submit more than it did.
            when = " after it had submitted a job" if self._batch.jobs else ""
            return _Fault(f"the submit command failed{when}: {failure['message']}")
        if gap := unproven_step(self._result["steps"], [SUBMIT_STEP]):
            return _Fault(f"the submit command's result {gap}", ErrorType.JOB_STATUS_UNKNOWN)
        return None if self._batch.jobs else _Fault("the submit command submitted no job with `sbatch`")

    def _fail(self, fault: _Fault) -> None:
        context, live = self._context, self._live
        error = live.abort.error or make_error("submit", fault.type, fault.message, evidence=SUBMIT_LOG)
        if live.abort.error is None:
            context.perform(Log([Aborted(context.state.attempt, [(live.shard.id, live.number)], error)]))
        if self._batch.jobs is None:
            context.tell(Faulted(live, error))

    def _read_calls(self, named: Sequence[JobStatus]) -> None:
        host = self._context.host
        stems = {name.partition(".")[0] for name in host.names(self._folder) if name.startswith(CALL_PREFIX)}
        unread = sorted(stem for stem in stems if stem not in self._calls or self._calls[stem].said is None)
        notes = host.read_whole(
            f"{self._folder}/{stem}.{kind}" for stem in unread for kind in ("json", "reply")
        )
        for stem, call, reply in zip(unread, notes[::2], notes[1::2], strict=True):
            try:
                made = self._calls.get(stem) or _Made(Call(**json.loads(call or b"")))  # type: ignore[typeddict-item]
                made.said = None if reply is None else read_sbatch(**json.loads(reply))
                withheld = made.call["withheld"]
            except (ValueError, TypeError, KeyError):
                self._unreadable.add(stem)
                continue
            self._unreadable.discard(stem)
            self._calls[stem] = made
            if made.said and made.said.answer is Answer.ACCEPTED:
                made.job = made.said.job
            if withheld:
                self._warn(withheld_warning(withheld))
        self._calls = dict(sorted(self._calls.items()))
        for row in named:  # Where the reply was lost. A refusal can leave a job record too.
            if (lost := self._calls.get(_stem(row))) and lost.job is None and not lost.was_refused:
                lost.job = row.job.parent

    def _jobs(self, named: Sequence[JobStatus]) -> list[JobRef]:
        """Those of the calls, and those that sbatch gave our name when it was called by its path."""
        recorded = {made.job.id: made.job for made in self._calls.values() if made.job}
        others = [row for row in named if not ((made := self._calls.get(_stem(row))) and made.was_refused)]
        for row in others:
            if (
                self._batch.records_calls
                and not _stem(row).startswith(CALL_PREFIX)
                and row.job.parent.id not in recorded
            ):
                self._warn(
                    f"job {row.job.parent.id} was submitted past the sbatch that slurmgate puts on PATH, "
                    "so its environment went to Slurm as it was"
                )
        jobs = [*(self._batch.jobs or ()), *recorded.values(), *(row.job.parent for row in others)]
        return list({job.id: job for job in reversed(jobs)}.values())[::-1]

    def _forgotten(self, jobs: Sequence[JobRef]) -> list[JobRef]:
        """Jobs with our name that came and went while no driver was looking."""
        context, batch = self._context, self._batch
        if self._older is not None or not context.slurm:
            return []
        rows = context.slurm.account_by_name(batch.name, time.monotonic() - batch.at) or []
        has_refusals = any(made.was_refused for made in self._calls.values())
        found = {row.job.parent for row in rows if row.nodes or not has_refusals}
        return sorted(found.difference(jobs), key=lambda job: job.id)

    def _only_announced(self, jobs: Sequence[JobRef], listed: Sequence[JobStatus]) -> list[JobRef]:
        """Jobs that the command's output names, that are as young as it is, and that nothing else shows."""
        context = self._context
        [output] = context.host.read_whole([f"{context.places.try_folder(self._live)}/{SUBMIT_LOG}"])
        ours = {job.id for job in (*jobs, *(self._older or ()))}
        text = (output or b"").decode(errors="replace")
        unknown = {job.id: job for job in announced_jobs(text, every=True) if job.id not in ours}
        rows = [row for row in listed if row.job.parent.id in unknown]
        if unknown and self._older is None:
            rows += context.scheduler.account(list(unknown.values())[-100:]) or []
        began = int(self._result["started_at"] if self._result else context.state.epoch + self._batch.at)
        young = {row.job.parent.id for row in rows if (row.submitted_at or 0) >= began and not name_of(row)}
        return [job for job in unknown.values() if job.id in young]

    def _adopt(self, jobs: Sequence[JobRef], listed: Sequence[JobStatus]) -> None:
        context, batch = self._context, self._batch
        made = {one.job.id: one.call for one in self._calls.values() if one.job}
        ids, names = {job.id for job in jobs}, dict(batch.job_names)
        for row in (row for row in listed if row.job.parent.id in ids):
            job = row.job.parent.id
            if self._older is not None or job not in made or _stem(row) in self._calls:
                names.setdefault(job, row.name)
        if self._older is None:  # An id from long ago may be a stranger's by now.
            names = {job: call["name"] for job, call in made.items()} | names
        owed = batch.owed | {job: call["endings"] for job, call in made.items() if call["endings"]}
        entry = Confirmed(batch.name, list(jobs), names, owed)
        context.perform(Log([entry]))
        # For a driver that comes without this ledger.
        context.host.touch([f"{self._folder}/{JOBS_NAME}"], json.dumps(entry.as_json()).encode())

    def _warn(self, text: str) -> None:
        if text not in self._live.notes.warnings:
            self._live.notes.warnings.append(text)


def _stem(row: JobStatus) -> str:
    return PurePosixPath(row.script).stem
