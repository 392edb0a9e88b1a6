"""Drives the driver's core alone: no clock, file or cluster."""

from pathlib import Path
from random import Random

from support.runs import one_try, planned

from slurmgate.driver.core.actions import Log
from slurmgate.driver.core.events import Accounted, Listed, Queried, ResultRead, Signalled
from slurmgate.driver.core.machine import handle, resume
from slurmgate.driver.core.pool import PoolState
from slurmgate.driver.core.tries import Shard
from slurmgate.driver.names import batch_name
from slurmgate.model.assignment import Assignment, LaunchMode
from slurmgate.model.config import default_pool
from slurmgate.model.entries import Confirmed, Intended, Recorded
from slurmgate.model.job_ref import JobRef
from slurmgate.schedulers.base import JobStatus

CONFIG = {"workload": {"resources": {}}, "sbatch": [], "retry": {"max": 1, "wait_s": 30}}


class Core:
    def __init__(self, shards="a", mode=LaunchMode.SUITE, past=(), order=None, **pool):
        """`shards` are names, or planned shards."""
        self.now, self.mode, self.ledger = 1000.0, mode, list(past)
        assignment = Assignment(CONFIG, mode=mode)
        shards = [planned(one) if isinstance(one, str) else one for one in shards]
        every = {one["id"]: Shard(one, 1, Path(one["id"]), assignment) for one in shards}
        self.state = PoolState(default_pool("p", "slurm") | pool, 1, every, self.now, 0, Random(1), order)
        resume(self.state, past, self.now)

    @property
    def live(self):
        return self.state.live[0]

    def tell(self, event):
        """Returns the actions, less the logging, which it does."""
        actions = []
        for action in handle(self.state, event, self.now):
            if isinstance(action, Log):
                self.log(*action.entries)
            else:
                actions.append(action)
        return actions

    def log(self, *entries):
        self.ledger += entries
        for entry in entries:
            self.tell(entry)

    def intend(self, shards="a", excluded=(), endings=None, tasks=None):
        tries = [(name, len(self.state.shards[name].tries) + 1) for name in shards]
        name = batch_name("sg-0123456789ab", shards, 1, tries[0][1])
        self.log(
            Intended(name, "p", 1, self.mode.value, tries, self.now, list(excluded), endings, tasks=tasks)
        )
        return self.state.batches[name]

    def submit(self, shards="a", job="7", **keywords):
        batch = self.intend(shards, **keywords)
        self.log(Confirmed(batch.name, [(job, None)]))
        return batch

    def record(self, live, error=None, retry_at=None):
        self.log(Recorded(live.shard.id, 1, one_try(error), {}, retry_at, 0, []))

    def row(self, state, job="7", **fields):
        return JobStatus(JobRef(job), state, self.live.batch.name, **fields)

    def query(self, *rows, accounted=(), has_accounting=True):
        actions = self.tell(Listed(rows))
        over = [live for live in self.state.live if live.slurm.over_at is not None]
        return actions + self.tell(Accounted(over, accounted, has_accounting)) + self.tell(Queried())

    def signal(self, *events):
        self.tell(Signalled({f"{self.live.signal}.{event}" for event in events}))

    def result(self, kind=None, files=(), nodes=("n1",)):
        result = {"job_id": None, "failure": kind and {"kind": kind}, "files": dict.fromkeys(files, 0)}
        return self.tell(ResultRead(self.live, {**result, "nodes": nodes}))

    def wait(self, seconds):
        """While it looks at the jobs' files once a second."""
        for _ in range(seconds):
            self.now += 1
            self.tell(Signalled(()))
