"""Shards that take turns in one job: which go together, and what becomes of those whose turn never came."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

from slurmgate.agent.protocol import Resources
from slurmgate.driver.core.actions import Action, ClearSignal, Log, LookForClaims
from slurmgate.driver.core.events import Claimed
from slurmgate.driver.core.pool import PoolState
from slurmgate.driver.core.tries import LiveTry, Shard
from slurmgate.model.entries import Returned
from slurmgate.model.record import ErrorType
from slurmgate.schedulers.slurm.replies import is_too_long


def gathered(shards: Iterable[Shard]) -> deque[Shard]:
    """Those that can share stand together, in the place of the first. A retry leads its group."""
    groups: dict[object, list[Shard]] = {}
    for shard in shards:
        groups.setdefault(_group_of(shard), []).append(shard)
    return deque(
        shard
        for group in groups.values()
        for shard in sorted(group, key=lambda one: (not one.tries, one.position))
    )


def jobs_of(shards: Iterable[Shard]) -> Iterator[list[Shard]]:
    """The shards of each job, from those that are `gathered`."""
    for _, group in groupby(shards, _group_of):
        for first in group:
            yield [first, *islice(group, _most(first) - 1)]  # noqa: B031


def is_due(job: Sequence[Shard], now: float) -> bool:
    """A retry waits for the rest of its allocation, so that one start serves all that run again."""
    return all(shard.not_before <= now and not (shard.behind and shard.behind.current) for shard in job)


def resources_of(job: Sequence[Shard]) -> Resources:
    workload = job[0].assigned.config["workload"]
    if "share" not in workload:
        return workload["resources"]
    times = [shard.assigned.config["workload"]["resources"]["time_s"] or 0 for shard in job]
    start_s = workload["share"]["start_s"] or 0
    # A lone shard asks for no more than it would without `share`, which may be all that the partition allows.
    time_s = start_s + sum(times) if len(job) > 1 else max(start_s, *times)
    return {**workload["resources"], "time_s": time_s if all(times) else None}


def shorten(tries: Sequence[LiveTry], refusal: str) -> bool:
    """Halves the jobs that Slurm finds too long. Returns whether there was one."""
    long = [(live, live.turns.size) for live in tries if live.turns and live.turns.size > 1]
    if not (long and is_too_long(refusal)):
        return False
    for live, size in long:
        live.shard.most_turns = (size + 1) // 2
    return True


def was_left_waiting(live: LiveTry) -> bool:
    """As far as its signals show. In a job that has not begun, every try fares like the first."""
    return bool(live.turns and 0 < live.turns.reached <= live.place)


def is_result_late(live: LiveTry) -> bool:
    """It may say that the try had ended long before whatever befell the job."""
    # The watchdog announces the end of an agent that was killed, which leaves none.
    has_ended = live.agent.announced_end and not (live.final and live.final.state == "FAILED")
    return bool(live.turns and not live.agent.result and (has_ended or live.was_followed))


def settle(state: PoolState, ripe: Sequence[LiveTry]) -> tuple[list[LiveTry], list[Action]]:
    """Those that are to be judged, and what is to be done about the rest."""
    judged, unseen, returned = (list[LiveTry]() for _ in range(3))
    for live in ripe:
        if live.turns is None or live.started or live.was_followed:
            judged.append(live)
        elif not live.is_unclaimed:
            unseen.append(live)
        elif live.turns.has_begun or live.turns.current[0].is_unclaimed:  # Else the first may have begun.
            (returned if _waits_again(live) else judged).append(live)
    actions: list[Action] = [LookForClaims(unseen)] if unseen else []
    actions += [ClearSignal(f"{live.signal}.done") for live in returned if live.agent.announced_end]
    if returned:
        actions.append(Log([Returned(state.attempt, [(live.shard.id, live.number) for live in returned])]))
    return judged, actions


def claimed(state: PoolState, event: Claimed, now: float) -> None:
    for live in event.unclaimed:
        live.is_unclaimed = True
    for live in event.claimed:
        live.started, live.waited_s = True, 0.0
        live.advance()


def _waits_again(live: LiveTry) -> bool:
    """Only behind a try that has begun, or a job that cannot start would be submitted for ever."""
    assert live.turns
    error, final = live.abort.error, live.final
    if error and error["type"] == ErrorType.SUBMIT_REJECTED:
        return shorten([live], error["message"])
    is_cancelled = error["type"] != ErrorType.JOB_LOST if error else final and final.state == "CANCELLED"
    return live.turns.has_begun and not is_cancelled


def _group_of(shard: Shard) -> object:
    sharing = shard.assignment and shard.assignment.sharing
    return sharing.group if sharing else shard


def _most(shard: Shard) -> int:
    sharing = shard.assignment and shard.assignment.sharing
    return (shard.most_turns or sharing.most) if sharing else 1
