"""Finding where a series last changed its level."""

import math
from collections.abc import Sequence
from statistics import median

from slurmgate.history.band import noise

_SHORTEST_LEVEL = 3
_SIGMAS = 4.5  # high, because the split is the best of many
_TRUSTED_SIGMAS = 2.5  # where the gate has already seen a change
_SMALLEST_CHANGE = 0.01


def latest_shift(values: Sequence[float], *, trust_last: bool = False) -> tuple[int, float, float] | None:
    """The index of the first value at the latest level, the level before it, and that level.

    A level needs three values, so an outlier makes none. `trust_last` lets the last ones make one anyway.
    """
    sigma = noise(values)
    shift, start = None, 0
    while (split := _split(values[start:], sigma, 1 if trust_last else _SHORTEST_LEVEL)) is not None:
        shift = (start + split, median(values[start : start + split]), median(values[start + split :]))
        start += split
    return shift


def _split(values: Sequence[float], sigma: float, shortest_tail: int) -> int | None:
    splits = range(_SHORTEST_LEVEL, len(values) - shortest_tail + 1)
    if not splits:
        return None
    # Of equally good splits the last, so that the shift lands on a value that did change.
    split = min(reversed(splits), key=lambda at: _scatter(values[:at]) + _scatter(values[at:]))
    before, after = median(values[:split]), median(values[split:])
    sigmas = _SIGMAS if shortest_tail > 1 else _TRUSTED_SIGMAS
    chance = sigmas * sigma * math.sqrt(1 / split + 1 / (len(values) - split))
    return split if abs(after - before) > max(chance, _SMALLEST_CHANGE * abs(before)) else None


def _scatter(values: Sequence[float]) -> float:
    centre = median(values)
    return sum(abs(value - centre) for value in values)
