"""Holding shards back, letting them go, and giving up on them, as the pool's `Order` says."""

from collections import deque

from slurmgate.driver.core.actions import Action, Skip
from slurmgate.driver.core.events import Unfinished, Unsupplied
from slurmgate.driver.core.order import Unrun, Verdict
from slurmgate.driver.core.pool import PoolState
from slurmgate.model.manifest import PlannedShard

_MOST_PER_TURN = 1000  # records, so that jobs are still watched meanwhile


def begin(state: PoolState) -> None:
    """After the ledger has been heard. Within a priority, what others wait for goes first."""
    order = state.order
    free = order.admit(shard for shard in dict.fromkeys(state.waiting) if not (shard.live or shard.closed))
    state.waiting = deque(free)
    _take_released(state, is_first=True)


def hear(state: PoolState, verdict: Verdict) -> None:
    if verdict.shard in state.order.driven:
        state.order.hear(verdict)
        _take_released(state)


def unfinished(state: PoolState, event: Unfinished, now: float) -> None:
    for shard in event.shards:
        hear(state, Verdict(shard, event.error, is_final=False))


def unsupplied(state: PoolState, event: Unsupplied, now: float) -> None:
    shards = [shard for shard in state.waiting if shard.planned["job"] == event.job]
    state.waiting = deque(shard for shard in state.waiting if shard.planned["job"] != event.job)
    state.order.unrun.append((shards, Unrun(event.error, is_final=False)))


def skip_next(state: PoolState, now: float) -> list[Action]:
    order = state.order
    if state.stopping:
        return []
    if order.halt and (state.waiting or order.holds):
        order.unrun.append(([*state.waiting, *order.drop_holds()], order.halt))
        state.waiting.clear()
    actions: list[Action] = []
    room = _MOST_PER_TURN
    while order.unrun and room:
        shards, why = order.unrun[-1]
        actions.append(Skip(taken := shards[-room:], *why))
        del shards[-room:]
        room -= len(taken)
        if not shards:
            order.unrun.pop()
    return actions


def _take_released(state: PoolState, *, is_first: bool = False) -> None:
    order, waiting = state.order, state.waiting
    released, order.released = order.released, []
    if not released and not is_first:
        return
    ranks = [_rank(state, shard.planned) for shard in (*([waiting[-1]] if waiting else ()), *released)]
    waiting.extend(released)
    state.is_gathered = False
    if is_first or ranks != sorted(ranks):
        state.waiting = deque(sorted(waiting, key=lambda shard: _rank(state, shard.planned)))


def _rank(state: PoolState, shard: PlannedShard) -> tuple[int, bool]:
    return -shard["priority"], not state.order.is_awaited(shard)
