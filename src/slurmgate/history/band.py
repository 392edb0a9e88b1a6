"""The gate's statistics: the level that a series has held, its noise, and the margin around it.

Higher is better throughout; callers negate the other kind. benchmarks/gate_simulation.py measures
the effect of every constant here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist, median, median_low

MIN_RUNS = 5
LEVEL_RUNS = 20
NOISE_RUNS = 60
BLOCK_RUNS = 10
SETBACK_RUNS = 4

_OUTLIER_SIGMAS = 3.5
_ONE_TRY_SIGMAS = (2.55, 4.1)  # of the margin: for noise, and for doubt
_TWO_TRIES_SIGMAS = (2.2, 2.5)
_SHIFT_ALLOWANCE = 1.4
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # a median's standard error, relative to a mean's
_QUARTILE_SIGMAS = NormalDist().inv_cdf(0.875)  # three quarters of normal values lie within this


@dataclass(frozen=True)
class Band:
    level: float
    noise: float  # a standard deviation
    margin: float
    runs: int
    drifted: bool  # the latest runs are worse than the level by more than chance

    @property
    def bound(self) -> float:
        return self.level - self.margin

    def is_worse(self, value: float) -> bool:
        return value < self.bound and not math.isclose(value, self.bound, rel_tol=1e-12)


def estimate(
    eras: Sequence[Sequence[float]],
    tolerance: float,
    setbacks: Sequence[float] = (),
    *,
    confirm: bool = False,
) -> Band | None:
    """None while the history is too short.

    `eras` are a series' fit values, oldest first, split where a person accepted a new level.
    `setbacks` are the values that regressed in its last SETBACK_RUNS runs.
    With `confirm` a second try weeds out the false alarms, so less is allowed for noise.
    """
    sample = _noise_sample(eras)
    if len(sample) < MIN_RUNS:
        return None
    values = eras[-1]
    recent = values[-LEVEL_RUNS:]
    sigma = noise(sample, ordinary=tolerance * abs(median(recent)))
    usual = _centre(recent, sigma)
    level = max(usual, _best_held(values, sigma))
    spread = sigma * math.sqrt(1 + 1 / len(recent))
    noise_sigmas, doubt_sigmas = _TWO_TRIES_SIGMAS if confirm else _ONE_TRY_SIGMAS
    # A short history knows its level and noise poorly. This allowance for that fades as it grows.
    doubt = doubt_sigmas * spread / math.sqrt(len(sample) - 1)
    margin = max(tolerance * abs(level) + doubt, noise_sigmas * spread)
    if len(setbacks) >= 2:
        # A regression stands. A lucky value must not end it, so it has to come at least half the way back.
        margin = min(margin, max(tolerance * abs(level), (level - median(setbacks)) / 2))
    return Band(level, sigma, margin, len(values), drifted=level - usual > margin / 2)


def noise(values: Sequence[float], ordinary: float = 0.0) -> float:
    """A standard deviation that ignores outliers, and that a shift or a drift cannot inflate much.

    A deviation up to `ordinary` is never an outlier: coarse timers repeat one value most of the time.
    """
    if len(values) < 2:
        return 0.0
    centre = median(values)
    kept = _inliers([value - centre for value in values], ordinary)
    mean = math.fsum(kept) / len(kept)
    scatter = math.hypot(*(deviation - mean for deviation in kept)) / math.sqrt(len(kept) - 1)
    steps = _inliers([after - before for before, after in pairwise(values)], ordinary)
    return min(scatter, _SHIFT_ALLOWANCE * math.hypot(*steps) / math.sqrt(2 * len(steps)))


def _inliers(deviations: list[float], ordinary: float) -> list[float]:
    quartile = sorted(map(abs, deviations))[math.ceil(0.75 * len(deviations)) - 1]
    limit = max(_OUTLIER_SIGMAS * quartile / _QUARTILE_SIGMAS, ordinary)
    return [deviation for deviation in deviations if abs(deviation) <= limit]


def _centre(values: Sequence[float], sigma: float) -> float:
    """The mean without the outliers: steadier than the median."""
    middle = median(values)
    near = [value - middle for value in values if abs(value - middle) <= _OUTLIER_SIGMAS * sigma]
    return middle + math.fsum(near) / len(near) if near else middle


def _best_held(values: Sequence[float], sigma: float) -> float:
    """The best stretch, less what luck explains. It anchors the level, so a creep cannot drag it down."""
    starts = range(0, len(values) - BLOCK_RUNS + 1, BLOCK_RUNS)
    blocks = [median(values[start : start + BLOCK_RUNS]) for start in starts]
    error = _MEDIAN_ERROR * sigma
    # The best of n normal values lies about sqrt(2 ln n) standard errors above their mean.
    luck = max(2.0, math.sqrt(2 * math.log(len(blocks) + 1)))
    best_block = max(blocks, default=-math.inf) - luck * error / math.sqrt(BLOCK_RUNS)
    # The two ends count sooner: the level that the series began at, and a fresh improvement.
    # That takes four of the last five: three lucky outliers do occur, and all after them would fail for good.
    latest = sorted(values[-MIN_RUNS:])
    ends = max(median_low(values[:MIN_RUNS]), latest[len(latest) // 4])
    return max(best_block, ends - 3 * error / math.sqrt(min(MIN_RUNS, len(values))))


def _noise_sample(eras: Sequence[Sequence[float]]) -> list[float]:
    """The latest values. Those of earlier eras are moved to today's level, so their noise still counts."""
    sample = list(eras[-1][-NOISE_RUNS:])
    for era in reversed(eras[:-1]):
        older = era[max(0, len(era) - NOISE_RUNS + len(sample)) :]
        if older:
            then, now = median(older), median(sample)
            scale = now / then if then * now > 0 else 1.0
            sample = [now + (value - then) * scale for value in older] + sample
    return sample
