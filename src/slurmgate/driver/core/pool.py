"""All that a driver knows of one pool. Anyone may read it; only `machine.handle` changes it."""

from collections import deque
from collections.abc import Mapping
from random import Random

from slurmgate.driver.core.events import Queried, Stopping
from slurmgate.driver.core.order import Order
from slurmgate.driver.core.outages import Outages, Party
from slurmgate.driver.core.polling import Polling
from slurmgate.driver.core.submit_limit import SubmitLimit
from slurmgate.driver.core.tries import Batch, LiveTry, Shard
from slurmgate.model.config import Pool

_MOST_UNRECORDED = 200


class PoolState:
    def __init__(
        self,
        pool: Pool,
        attempt: int,
        shards: Mapping[str, Shard],
        now: float,
        epoch: float,
        jitter: Random,
        order: Order | None = None,
    ) -> None:
        """`now + epoch` is the time of day. It is read once, so a wall clock that jumps moves no deadline."""
        self.pool = pool
        self.attempt = attempt
        self.shards = shards
        for position, shard in enumerate(shards.values()):
            shard.position = position
        self.began = now
        self.epoch = epoch
        self.is_slurm = pool["scheduler"] == "slurm"
        self.is_resuming = False  # it is hearing what earlier drivers did
        self.order = order or Order()
        self.waiting = deque(shards.values())  # less those that the order holds back
        self.shares = any(shard.assignment and shard.assignment.sharing for shard in shards.values())
        self.is_gathered = False  # those of them that can share a job stand together
        self.batches: dict[str, Batch] = {}  # those with a live try
        self.past_batches: set[str] = set()  # all others of these shards and this attempt
        self.shared_batches: set[str] = set()  # those of them whose folders others' tasks still need
        self.superseded: set[str] = set()
        self.stopping: Stopping | None = None
        self.may_cancel = False  # not before a look: jobs may have finished while nobody watched
        self.last_query: Queried | None = None
        self.looked_at = now  # at the jobs' files
        self.watched_s = 0.0  # a clock that stands still while they cannot be looked at
        self.lingering = False  # a job was judged before Slurm had confirmed its release
        self.has_accounting = self.is_slurm
        self.memory_s: float | None = None
        self.unintelligible_answers = 0  # in a row
        self.outages = Outages()
        self.limit = SubmitLimit(pool)
        self.polling = Polling(not self.is_slurm, now, jitter)

    @property
    def live(self) -> list[LiveTry]:
        """A copy, since other threads read it too."""
        return [live for batch in list(self.batches.values()) for live in batch.current]

    @property
    def open_tasks(self) -> int:
        return sum(batch.open_tasks for batch in self.batches.values())

    @property
    def has_work(self) -> bool:
        return bool(self.batches or self.waiting or self.order.holds or self.order.unrun)

    @property
    def is_behind(self) -> bool:
        """Shards that take turns end faster than they are recorded. More jobs would only fill the memory."""
        return self.shares and sum(live.has_handed_on for live in self.live) > _MOST_UNRECORDED

    @property
    def is_held_up(self) -> bool:
        return bool(self.last_query and self.last_query.in_the_way)

    def pause_s(self, now: float) -> float:
        """Between two looks at the jobs' files."""
        if (away_s := self.outages.length(Party.HOST, now)) is not None:
            return min(0.2 + away_s / 4, 15)
        if self.order.unrun and not self.stopping:
            return 0.01
        if self.is_behind:
            return 0.01
        tries = self.live
        has_ending = any(live.shows_an_end for live in tries)
        if not self.is_slurm:
            may_free_a_core = not tries or not all(live.turns and live.turns.later for live in tries)
            return 0.01 if has_ending or (self.waiting and may_free_a_core) else 0.05
        if has_ending:
            return 0.02 if len(self.shards) < 50 else 0.05
        return 0.15 if self.pool["ssh"] else 0.05

    @property
    def waiting_reason(self) -> str | None:
        return "an earlier attempt is ending" if self.is_held_up else self.limit.reason
