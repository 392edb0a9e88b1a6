"""Turns waiting shards into submissions, each written into the ledger before it is made."""

import json
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.submit_limit import SubmitLimit
from slurmgate.driver.core.tries import Batch, LiveTry, Shard
from slurmgate.driver.launch.bad_nodes import BadNodes
from slurmgate.driver.launch.launcher import Launcher
from slurmgate.driver.names import batch_name
from slurmgate.errors import InputError, NoVerdictError
from slurmgate.files import write_atomically
from slurmgate.hosts.host import Unreachable
from slurmgate.model.record import ErrorType, make_error
from slurmgate.outdir.layout import try_name
from slurmgate.schedulers.base import Answer, JobRef, Submitted

INTENT_NAME = "intent.json"
JOBS_NAME = "jobs.json"
SUBMIT_LOG = "submit.log"
_SBATCH = "sbatch"
_MOST_UNINTELLIGIBLE = 3
_LONGEST_TURN_S = 1.0
_EARLIER_ATTEMPT_S = 180.0


class Submitter:
    def __init__(self, site: PoolContext, shards: Iterable[Shard], bad_nodes: BadNodes) -> None:
        self._site = site
        self._bad_nodes = bad_nodes
        self._unintelligible = 0
        self._began = time.monotonic()
        self._out_of_patience = False
        self.allowance = SubmitLimit(site.pool)
        self.waiting = deque(shard for shard in shards if not shard.closed and shard.live is None)

    def has_room(self) -> bool:
        due = any(shard.not_before <= time.time() for shard in self.waiting)
        return due and self.allowance.room(len(self._site.live), len(self.waiting)) > 0

    def submit_some(self, launcher: Launcher) -> None:
        site, turn_ends = self._site, time.monotonic() + _LONGEST_TURN_S
        while self.waiting and time.monotonic() < turn_ends and not site.run.interrupt.requested:
            if any(
                batch.jobs is None and batch.mode is not LaunchMode.COMMAND for batch in site.batches.values()
            ):
                return
            group = self._next_group()
            if not group:
                return
            self._submit(group, launcher)

    def check_patience(self, *, in_the_way: bool) -> None:
        """Waiting to submit is bounded, as waiting in the queue is."""
        pool, now = self._site.pool, time.monotonic()
        if in_the_way and now - self._began > max(pool["outage_timeout_s"], _EARLIER_ATTEMPT_S):
            raise NoVerdictError(
                f"pool {pool['name']}: a job of an earlier attempt does not end when cancelled"
            )
        since, limit = self.allowance.blocked_since, pool["queue_timeout_s"]
        self._out_of_patience = bool(since and limit and now - since > limit)

    def hear(self, batch: Batch, said: Submitted) -> None:
        """Acts on an answer that is certain, by now if not at first."""
        site = self._site
        if said.answer is not Answer.CONTROLLER_AWAY:
            site.outages.end(_SBATCH)
        self._unintelligible = self._unintelligible + 1 if said.answer is Answer.UNINTELLIGIBLE else 0
        if said.answer is Answer.ACCEPTED and said.job:
            return self.adopt(batch, [said.job])
        if said.answer is Answer.REJECTED and batch.excluded:
            self._bad_nodes.stop_excluding([live.shard for live in batch.tries])
        elif said.answer is Answer.ARRAY_TOO_LARGE and batch.size > 1 and site.slurm:
            self.allowance.array_refused(batch.size, site.slurm.largest_array())
        elif said.answer is Answer.LIMIT_REACHED and self._out_of_patience:
            self.allowance.give_up()
            message = f"a submit limit was still in the way after queue_timeout: {said.message}"
            return self.reject(batch, message, said.message, ErrorType.QUEUE_TIMEOUT)
        elif said.answer is Answer.LIMIT_REACHED:
            if self.allowance.reason is None:
                site.say(f"waiting for a submit limit: {said.message}")
            self.allowance.limit_reached(batch.size, len(site.live) - batch.size, said.message)
        elif said.answer is Answer.CONTROLLER_AWAY:
            site.outages.begin(_SBATCH, Unreachable(said.message))
            self.allowance.pause()
        elif said.answer is not Answer.UNINTELLIGIBLE or self._unintelligible >= _MOST_UNINTELLIGIBLE:
            return self.reject(batch, f"sbatch refused the job: {said.message}", said.message)
        return self.void(batch)

    def adopt(self, batch: Batch, jobs: Sequence[JobRef]) -> None:
        site = self._site
        facts = {"jobs": jobs, "job_names": batch.job_names, "owed": batch.owed}
        site.run.ledger.append("submitted", name=batch.name, **facts)
        note_jobs(site, batch, jobs)
        for live in batch.tries:
            live.stages["submit"] = time.time() - batch.at
        self.allowance.accepted()
        site.outages.end(_SBATCH)
        if batch.mode is LaunchMode.COMMAND:  # For a driver that comes without this ledger.
            site.host.touch([f"{site.places.batch(batch.name)}/{JOBS_NAME}"], json.dumps(facts).encode())

    def reject(
        self, batch: Batch, message: str, output: str | None = None, type: str = ErrorType.SUBMIT_REJECTED
    ) -> None:
        batch.jobs = []
        for live in batch.tries:
            if output is not None:
                write_atomically(live.folder / SUBMIT_LOG, self._site.run.masker.mask_text(output) + "\n")
            live.imposed = make_error("submit", type, message, evidence=SUBMIT_LOG)
            live.stages["submit"] = time.time() - batch.at

    def void(self, batch: Batch) -> None:
        """Without its folder, a job that turns up after all has nothing to run."""
        site = self._site
        site.host.remove([site.places.batch(batch.name)])
        site.run.ledger.append("void", name=batch.name)
        site.retire(batch)
        for live in reversed(batch.tries):
            live.shard.live = None
            self.waiting.appendleft(live.shard)

    def _next_group(self) -> list[Shard]:
        """The first shard that is due, and those of its priority that can share an array with it."""
        site, live = self._site, self._site.live
        most = min(self.allowance.room(len(live), len(self.waiting)), self.allowance.array_size)
        now = time.time()
        due = (shard for shard in self.waiting if shard.not_before <= now)
        first = next(due, None) if most else None
        if first is None:
            return []
        in_use = (other.shard.assigned.resolved.config["workload"]["resources"] for other in live)
        if not site.scheduler.has_room(first.assigned.resolved.config["workload"]["resources"], in_use):
            return []
        group, kind = [first], likeness(first)
        for _, shard in zip(range(4 * most), due, strict=False):
            if len(group) == most or shard.planned["priority"] != first.planned["priority"]:
                break
            if kind is not None and likeness(shard) == kind:
                group.append(shard)
        return group

    def _submit(self, group: list[Shard], launcher: Launcher) -> None:
        site, began = self._site, time.monotonic()
        assignment = group[0].assigned
        batch = plan_batch(
            site.run.caller.prefix(site.run.prefix), group, self._bad_nodes.excluded_for(group[0])
        )
        env = self._write_files(batch, launcher)
        batch.at = time.time()
        site.run.ledger.append_all([intent_entry(site, batch)])
        site.batches[batch.name] = batch
        for live in batch.tries:
            self.waiting.remove(live.shard)
            live.shard.live = live
            live.stages["prepare"] = time.monotonic() - began
        submission = launcher.submission(batch, env)
        if assignment.watched:
            self.adopt(batch, [assignment.watched])
        elif batch.mode is LaunchMode.COMMAND:
            site.host.submit(["/bin/sh", submission.script], env, submission.cwd, submission.folder)
        else:
            batch.said = site.scheduler.submit(submission)
            if batch.said.certain:
                self.hear(batch, batch.said)

    def _write_files(self, batch: Batch, launcher: Launcher) -> dict[str, str]:
        """Returns what the job's environment needs."""
        site, places = self._site, launcher.places
        if claimed := site.host.existing(f"{places.try_folder(live)}/claim" for live in batch.tries):
            raise InputError(
                f"{claimed[0]}: this try has run before, "
                f"and the ledger in {site.run.out.path} does not know it. "
                "Use the output folder that started it, "
                "or --attempt with a higher number, or `slurmgate recover`."
            )
        # Secrets that a job does not name stay on this side of SSH, where fetched text is masked again.
        env, sealed = launcher.sealed(batch, () if site.pool["ssh"] else site.run.secret_values)
        head = {**site.run.manifest, "shards": [live.shard.planned for live in batch.tries]}
        intent = json.dumps({"intent": intent_entry(site, batch), "manifest": head}).encode()
        own = {**launcher.batch_files(batch), **sealed, INTENT_NAME: intent}
        files = {f"{places.batch(batch.name)}/{name}": content for name, content in own.items()}
        for live in batch.tries:
            live.folder.mkdir(parents=True, exist_ok=True)
            for name, content in launcher.try_files(live, _cases_left(live.shard)).items():
                if not places.in_place:
                    files[f"{places.try_folder(live)}/{name}"] = content
                (live.folder / name).write_bytes(content)
        site.host.remove(f"{places.try_folder(live)}/stop" for live in batch.tries)  # from a void submission
        site.host.write(files)
        return env


def plan_batch(prefix: str, group: Sequence[Shard], excluded: list[str], unique: str = "") -> Batch:
    number = len(group[0].tries) + 1
    name = batch_name(prefix, [shard.id for shard in group], group[0].attempt, number, unique)
    batch = Batch(name, group[0].assigned.mode, time.time(), excluded, len(group))
    batch.tries = [LiveTry(shard, batch, index, number) for index, shard in enumerate(group)]
    if batch.mode is LaunchMode.BARE_SCRIPT and (script := group[0].assigned.script):
        batch.endings = script.request.endings()
    batch.records_calls = batch.tries[0].slurm.more_may_come = batch.mode is LaunchMode.COMMAND
    return batch


def note_jobs(site: PoolContext, batch: Batch, jobs: Sequence[JobRef]) -> None:
    batch.jobs, batch.since = list(jobs), time.monotonic()
    site.scheduler.clusters.update(job.cluster for job in jobs if job.cluster)
    if not batch.mode.has_agent:
        witnesses = batch.tries[0].slurm
        witnesses.expect(jobs)
        for job in jobs:
            witnesses.owe(job.id, batch.owed.get(job.id) or batch.endings or ())


def note_owed(site: PoolContext, batch: Batch, job: JobRef, endings: list[str]) -> None:
    site.run.ledger.append("owed", name=batch.name, job=job.id, endings=endings)
    batch.owed[job.id] = endings
    batch.tries[0].slurm.owe(job.id, endings)


def intent_entry(site: PoolContext, batch: Batch) -> dict[str, Any]:
    return {
        "kind": "intent",
        "name": batch.name,
        "pool": site.pool["name"],
        "attempt": site.attempt,
        "style": batch.mode.value,
        "tries": [[live.shard.id, live.number] for live in batch.tries],
        "at": batch.at,
        "excluded": batch.excluded,
        "endings": batch.endings,
        "records_calls": batch.records_calls,
    }


def likeness(shard: Shard) -> object:
    """Equal for shards that can share an array, and None for one that cannot."""
    assignment = shard.assigned
    if assignment.mode is not LaunchMode.SUITE:
        return None
    config = assignment.resolved.config
    return config["workload"]["resources"], config["sbatch"], len(shard.tries), shard.avoid


def _cases_left(shard: Shard) -> list[dict[str, Any]] | None:
    cases = shard.assigned.resolved.cases
    last_error = shard.tries[-1]["error"] if shard.tries else None
    if cases is None or last_error is None or last_error["type"] == ErrorType.CHECK_FAILED:
        return cases
    from slurmgate.metrics.cases import unanswered

    return unanswered([shard.folder / try_name(number + 1) for number in range(len(shard.tries))], cases)
