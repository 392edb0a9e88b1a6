"""When to ask the controller. Jobs announce their own start and end, so mostly: not yet."""

from collections.abc import Sequence
from random import Random

from slurmgate.driver.core.tries import LiveTry

IDLE_S = 31.0
_JITTER_S = 4.0  # so that the drivers of a CI matrix do not ask in step
_SETTLE_S = 0.03  # Slurm hears of a job's end a moment after the job's last word


class Polling:
    def __init__(self, cheap: bool, now: float, jitter: Random) -> None:
        self._cheap = cheap
        self._jitter = jitter
        self._began = now
        self._asked_at: float | None = None
        self._idle_s = IDLE_S

    def asking(self) -> None:
        """A query that a lost connection ends half way is made again."""
        self._asked_at = None

    def asked(self, now: float) -> None:
        self._asked_at = now
        self._idle_s = IDLE_S + self._jitter.uniform(0, _JITTER_S)

    def is_due(
        self,
        now: float,
        live: Sequence[LiveTry],
        *,
        outage_s: float | None,
        holding_up: bool,
        leftovers: bool,
    ) -> bool:
        """`holding_up` says that ended jobs take the room that waiting shards need."""
        if self._asked_at is None:
            return True
        since = now - self._asked_at
        if outage_s is not None:
            return since > _between(0.5, outage_s / 4, 15)
        ending = [one.changed_at for one in live if one.awaits_slurm]
        if self._cheap:
            return since > (0.005 if ending else 0.1 if leftovers else 0.25)
        if ending and (holding_up or all(one.shows_an_end for one in live)):
            quiet = now - max(ending)
            if quiet > _SETTLE_S and (max(ending) > self._asked_at or since > _between(0.05, quiet / 2, 5)):
                return True
        elif ending and since > _between(2, (now - self._began) / 2, 10):
            return True
        if leftovers and since > _between(0.25, (now - self._began) / 4, 10):
            return True
        return any(since > self._interval(now, one, self._asked_at) for one in live)

    def _interval(self, now: float, live: LiveTry, asked_at: float) -> float:
        age = now - live.batch.since
        if live.batch.jobs is None or live.slurm.more_may_come:
            return 0 if max(live.batch.since, live.changed_at) > asked_at else _between(1, age / 4, 10)
        if not live.has_agent or live.agent.requeues_itself:  # Nothing else tells of its end.
            return _between(0.5, age / 10, self._idle_s)
        if live.started or (live.turns and live.turns.has_begun):
            return self._idle_s
        return _between(1.5, age / 2, self._idle_s) if age > 1 else self._idle_s


def _between(least: float, value: float, most: float) -> float:
    return max(least, min(value, most))
