"""What a driver holds in memory: shards, their live tries, and the submissions that carry those."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from slurmgate.agent.protocol import AgentResult
from slurmgate.driver.assignment import Assignment, LaunchMode
from slurmgate.driver.core.slurm_view import SlurmView
from slurmgate.driver.names import caller_in
from slurmgate.model.manifest import PlannedShard
from slurmgate.model.record import Error, Try
from slurmgate.outdir.layout import attempt_path, try_name
from slurmgate.schedulers.base import JobRef, JobStatus, Submitted


@dataclass(eq=False)
class Shard:
    planned: PlannedShard
    attempt: int
    folder: Path
    assignment: Assignment | None  # None where the driver only ends what is live
    tries: list[Try] = field(default_factory=list)
    stages: dict[str, float] = field(default_factory=dict)
    retries_spent: int = 0
    avoid: list[str] = field(default_factory=list)
    not_before: float = 0.0
    live: LiveTry | None = None
    closed: bool = False
    error: Error | None = None

    @property
    def id(self) -> str:
        return self.planned["id"]

    @property
    def assigned(self) -> Assignment:
        assert self.assignment, "only a driver that has the suite submits anything"
        return self.assignment


@dataclass(eq=False)
class Batch:
    """One submission: a job, or an array with a task for each try."""

    name: str
    mode: LaunchMode
    at: float  # by the wall clock, as it outlasts the driver
    excluded: list[str]
    size: int
    tries: list[LiveTry] = field(default_factory=list)  # those that have not ended
    jobs: list[JobRef] | None = None  # None while it is in doubt
    job_names: dict[str, str] = field(default_factory=dict)  # ids are reused, so names must match too
    endings: list[str] | None = None  # of the ids of a script's tasks or parts, such as _3 and +1
    owed: dict[str, list[str]] = field(default_factory=dict)  # the same for each job, once it has an id
    records_calls: bool = False  # a submit command's calls of sbatch, which older versions did not
    shared: bool = False  # some of its tasks are other drivers'
    lingers: bool = False  # a task was judged before Slurm had confirmed its release
    known: bool = False  # Slurm knows the array, if not each of its tasks
    said: Submitted | None = None
    missing_since: float | None = None
    since: float = field(default_factory=lambda: time.monotonic())


@dataclass(eq=False)
class LiveTry:
    shard: Shard
    batch: Batch
    index: int
    number: int
    slurm: SlurmView = field(default_factory=SlurmView)
    stages: dict[str, float] = field(default_factory=dict)
    started: bool = False
    started_at: float | None = None  # by the wall clock, if this driver saw it happen
    announced_end: bool = False
    result: AgentResult | None = None
    imposed: Error | None = None  # why the driver ends it
    requeued: bool = False  # by Slurm or a person
    requeues_itself: bool = False
    awaits_accounting: bool = False  # it looks like a pass, and only accounting knows how its steps ended
    told_to_stop: bool = False  # by its stop file
    logs: list[str] = field(default_factory=list)  # of a job without an agent, on the host
    warnings: list[str] = field(default_factory=list)
    # By the monotonic clock:
    changed_at: float = field(default_factory=lambda: time.monotonic())
    result_at: float | None = None
    heard_at: float = 0.0  # when Slurm last answered
    over_at: float | None = None  # when it was first seen to have left the queue
    strange_at: float | None = None  # when it was first seen in a state that we do not know
    cancelled_at: float | None = None
    collecting_at: float | None = None
    collect_after: float = 0.0

    @property
    def path(self) -> str:
        """Relative to the output folder, and to the work folder."""
        return f"{attempt_path(self.shard.id, self.shard.attempt)}/{try_name(self.number)}"

    @property
    def folder(self) -> Path:
        return self.shard.folder / try_name(self.number)

    @property
    def signal(self) -> str:
        return f"{self.shard.id}.a{self.shard.attempt}.t{self.number}.{caller_in(self.batch.name)}".rstrip(
            "."
        )

    @property
    def has_agent(self) -> bool:
        return self.batch.mode.has_agent

    @property
    def is_ours(self) -> bool:
        """To cancel. A job that is only watched is left to itself."""
        return self.batch.mode is not LaunchMode.WATCHED

    @property
    def jobs(self) -> list[JobRef]:
        jobs = self.batch.jobs or []
        if jobs and self.result and self.result["job_id"]:  # Slurm may have made two jobs of one submission.
            return [JobRef(self.result["job_id"], jobs[0].cluster)]
        return (
            jobs if self.batch.size == 1 else [JobRef(f"{job.id}_{self.index}", job.cluster) for job in jobs]
        )

    @property
    def was_multiplied(self) -> bool:
        """Slurm made an array, or several parts, of a job that the agent runs once."""
        if self.batch.size > 1 or not self.has_agent:
            return False
        ids = [*self.slurm.jobs, (self.result and self.result["job_id"]) or ""]
        return any(one[:1].isdigit() and JobRef(one).parent.id != one for one in ids)

    @property
    def final(self) -> JobStatus | None:
        return self.slurm.verdict(may_requeue=not self.has_agent)

    @property
    def awaits_slurm(self) -> bool:
        """It is ending, and another query could add to what is known."""
        known = self.slurm.released and self.final and not self.awaits_accounting
        return self.is_ending and self.collecting_at is None and not known

    @property
    def is_ending(self) -> bool:
        announced = self.announced_end and self.has_agent
        return bool(announced or self.result or self.imposed or self.over_at or self.requeued)


def read_result(content: bytes | None) -> AgentResult | None:
    try:
        result: AgentResult = json.loads(content or b"")
    except ValueError:
        return None
    return result if isinstance(result, dict) and result.keys() >= AgentResult.__required_keys__ else None
