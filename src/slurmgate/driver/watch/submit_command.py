"""Follows a submit command by the sbatch calls recorded for it, and looks for jobs that none explains."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import PurePosixPath

from slurmgate.agent.protocol import AgentResult
from slurmgate.agent.submit.recorder import CALL_PREFIX, UNRECORDED, Call
from slurmgate.agent.submit.stand_ins import THE_COMMAND
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.actions import Log
from slurmgate.driver.core.events import CommandSeen
from slurmgate.driver.core.tries import Batch
from slurmgate.driver.launch.launcher import withheld_warning
from slurmgate.driver.launch.submitter import JOBS_NAME
from slurmgate.driver.names import name_of
from slurmgate.driver.watch.results import read_result
from slurmgate.driver.watch.sessions import Sessions
from slurmgate.driver.watch.unconfirmed import trace
from slurmgate.model.entries import Confirmed
from slurmgate.model.job_ref import JobRef
from slurmgate.model.states import Phase
from slurmgate.schedulers.base import Answer, JobStatus, Submitted
from slurmgate.schedulers.slurm.replies import announced_jobs, read_sbatch
from slurmgate.verdict.submit_command import SUBMIT_LOG, EndedCommand, SbatchCall, call_faults

_UNANSWERED = Submitted(Answer.UNINTELLIGIBLE, message="it was ended before it answered", certain=False)
_CLOCKS_DIFFER_S = 60  # the login host's and the controller's


@dataclass
class _Made:
    call: Call
    said: Submitted | None = None
    job: JobRef | None = None
    unrecorded: str = ""  # the errno's name

    @property
    def was_refused(self) -> bool:
        return self.job is None and self.said is not None and self.said.certain

    def as_evidence(self) -> SbatchCall:
        call, said = self.call, self.said or _UNANSWERED
        message = f"it could not be recorded ({self.unrecorded})" if self.unrecorded else said.message
        facts = bool(self.job), bool(call["by_job"]), message, self.was_refused
        is_away = said.answer is Answer.CONTROLLER_AWAY
        return SbatchCall(call["script"], call["likeness"], *facts, is_away, self.unrecorded)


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
        self._strays: list[JobRef] = []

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
        elif (self._began or self._batch.jobs) and not is_running:  # Killed, or on another login host.
            self._silent_since = self._silent_since or context.state.watched_s
            self._ended = context.state.watched_s - self._silent_since > context.pool["file_wait_s"]

    def follow(self, named: Sequence[JobStatus], listed: Sequence[JobStatus], sessions: Sessions) -> None:
        """`named` are the jobs that bear the batch's name or run from its folder, of all those `listed`."""
        batch = self._batch
        if not self._began and not self._ended and batch.jobs is None:
            trace(self._context, batch, named)
            return
        if self._ended:  # Its jobs may submit more, from other hosts.
            self._context.host.refresh([self._folder])
        known, notes = set(batch.jobs or ()), self._context.host.names(self._folder)
        self._read_calls(notes, named)
        jobs = self._jobs(named)
        if self._ended and not self._was_reviewed:
            jobs += self._forgotten(jobs)
            announced = self._only_announced(jobs, listed)
            if batch.records_calls:
                self._strays += announced
            elif not known:  # Begun by a slurmgate that had nothing else to go by.
                jobs += announced
            self._was_reviewed = True
        if not known.issuperset(jobs):
            self._adopt(jobs, listed)
        parents = {job.id for job in jobs}
        rows = [row for row in listed if row.job.parent.id in parents]
        others = [row for row in listed if row.job.parent.id not in parents and not name_of(row)]
        if others := [row for row in others if row.job.parent not in (self._older or ())]:
            self._strays += set(sessions.made_in(notes, self._times(rows), others)).difference(self._strays)
        unlisted = set(jobs) - known - {row.job.parent for row in rows}
        made = list(self._calls.values())
        calls = [one.as_evidence() for one in made]
        batch.depends_on = {one.job.id: one.call.get("depends_on", []) for one in made if one.job}
        batch.failed_calls = {
            job: error for at, error in call_faults(calls).items() if (job := made[at].call["by_job"])
        }
        command = EndedCommand(
            self._result,
            calls,
            has_jobs=bool(batch.jobs),
            is_quiet=not unlisted and all(row.phase in (Phase.ENDING, Phase.FINAL) for row in rows),
            damaged=sorted(self._unreadable),
            strays=[job.id for job in self._strays if job.id not in parents],
        )
        failed = any(row.phase is Phase.FINAL and row.state != "COMPLETED" for row in rows)
        self._context.tell(CommandSeen(self._live, command if self._ended else None, bool(unlisted), failed))

    @property
    def _began_at(self) -> float:
        return self._result["started_at"] if self._result else self._context.state.epoch + self._batch.at

    def _times(self, rows: Sequence[JobStatus]) -> dict[str, tuple[float, float]]:
        """From when to when the command and each of its jobs can have submitted one."""
        end = self._began_at + self._result["duration_s"] if self._result else inf
        times = {THE_COMMAND: (self._began_at - _CLOCKS_DIFFER_S, end + _CLOCKS_DIFFER_S)}
        for row in (row for row in rows if row.nodes and row.submitted_at):
            start = (row.submitted_at or 0) + (row.queue_wait_s or 0)
            end = start + (row.run_s or 0) if row.phase is Phase.FINAL else inf
            times[row.job.id.removesuffix("+0")] = start, end
        return times

    def _read_calls(self, names: Sequence[str], named: Sequence[JobStatus]) -> None:
        host = self._context.host
        stems = {name.partition(".")[0] for name in names if name.startswith(CALL_PREFIX)}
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
                self._live.notes.warn(withheld_warning(withheld))
        for stem, _, facts in (name.partition(UNRECORDED) for name in names if UNRECORDED in name):
            code, likeness, job = facts.split(".", 2)
            blank = Call(likeness=likeness, script="sbatch", name="", endings=None, by_job=job, withheld=[])
            self._calls.setdefault(stem, _Made(blank)).unrecorded = code
            self._unreadable.discard(stem)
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
                self._live.notes.warn(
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
        began = int(self._began_at)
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
        context.host.touch(
            [f"{self._folder}/{JOBS_NAME}"], json.dumps(entry.masked(context.run.masker.mask_text)).encode()
        )


def _stem(row: JobStatus) -> str:
    return PurePosixPath(row.script).stem
