"""Measures the regression gate's detection and false alarm rates on simulated series.

Usage: python benchmarks/gate_simulation.py [TRIALS]. It is seeded, and prints the tables of docs/history.md.
"""

import math
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

from slurmgate.history.band import SETBACK_RUNS, estimate

LEVEL = 100.0
TOLERANCE = 0.03
DROP = 0.08


def gaussian(rng: random.Random) -> float:
    return rng.gauss(0, 1)


def skewed(rng: random.Random) -> float:
    """Log-normal with mean 0, deviation 1 and skewness 1.75, its tail on the slow side."""
    mean = math.exp(0.125)
    return (mean - rng.lognormvariate(0, 0.5)) / (mean * math.sqrt(math.exp(0.25) - 1))


@dataclass(frozen=True)
class Scenario:
    shape: Callable[[random.Random], float] = gaussian
    noise: float = 0.02
    runs: int = 12
    outliers: float = 0.03
    slow_share: float = 0.5  # of the outliers
    outliers_under_test: bool = False

    def draw(self, rng: random.Random, level: float, *, clean: bool = False) -> float:
        value = level * (1 + self.noise * self.shape(rng))
        if clean or rng.random() >= self.outliers:
            return value
        return value * (1 + rng.uniform(0.15, 0.5) * (-1 if rng.random() < self.slow_share else 1))


def rates(scenario: Scenario, trials: int) -> list[float]:
    """Drops caught and false alarms, then the same with --confirm."""
    rng = random.Random(1)
    counts = [0, 0, 0, 0]
    for _ in range(trials):
        history = [[scenario.draw(rng, LEVEL) for _ in range(scenario.runs)]]
        band, narrower = estimate(history, TOLERANCE), estimate(history, TOLERANCE, confirm=True)
        for column, level in enumerate((LEVEL * (1 - DROP), LEVEL)):
            tries = [scenario.draw(rng, level, clean=not scenario.outliers_under_test) for _ in range(2)]
            counts[column] += band.is_worse(tries[0])
            counts[column + 2] += all(map(narrower.is_worse, tries))
    return [count / trials for count in counts]


def nightly(level_at: Callable[[int], float], nights: int, rng: random.Random, confirm: bool) -> list[bool]:
    """Whether each night fails, when every night that passes joins the history.

    With `confirm`, any try can be an outlier.
    """
    scenario = Scenario()
    history = [scenario.draw(rng, LEVEL) for _ in range(scenario.runs)]
    values, failures = [], []
    for night in range(nights):
        value = scenario.draw(rng, level_at(night), clean=not confirm)
        latest = zip(values[-SETBACK_RUNS:], failures[-SETBACK_RUNS:], strict=True)
        band = estimate(
            [history], TOLERANCE, [earlier for earlier, failed in latest if failed], confirm=confirm
        )
        if confirm and band.is_worse(value):
            value = scenario.draw(rng, level_at(night))
        values.append(value)
        failures.append(band.is_worse(value))
        if not failures[-1]:
            history.append(value)
    return failures


def main() -> None:
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    base = Scenario()
    scenarios = {
        "Gaussian noise": base,
        "every outlier slow": replace(base, slow_share=1),
        "the run under test can be an outlier": replace(base, outliers_under_test=True),
        "the same, every outlier slow": replace(base, outliers_under_test=True, slow_share=1),
        "skewed noise": replace(base, shape=skewed),
        "skewed noise, 60 runs": replace(base, shape=skewed, runs=60),
        "5 runs": replace(base, runs=5),
        "60 runs": replace(base, runs=60),
        "0.5% noise": replace(base, noise=0.005),
        "5% noise": replace(base, noise=0.05),
    }
    print("| series | drops caught | false alarms | caught, confirmed | false alarms, confirmed |")
    print("| --- | --- | --- | --- | --- |")
    for name, scenario in scenarios.items():
        print(f"| {name} | " + " | ".join(f"{rate:.2%}" for rate in rates(scenario, trials)) + " |")

    courses = {
        "no change": lambda night: LEVEL,
        "a lasting 8% drop": lambda night: LEVEL * (1 - DROP),
        "a creep of 0.05% a night": lambda night: LEVEL * (1 - 0.0005 * night),
    }
    print("\n| course | nights 1-20 fail | nights 91-110 fail | nights 181-200 fail |")
    print("| --- | --- | --- | --- |")
    for confirm, (name, level_at) in product((False, True), courses.items()):
        rng = random.Random(1)
        series = [nightly(level_at, 200, rng, confirm) for _ in range(trials // 100)]
        shares = [statistics.fmean(sum(one[at : at + 20]) / 20 for one in series) for at in (0, 90, 180)]
        title = f"{name}, confirmed" if confirm else name
        print(f"| {title} | " + " | ".join(f"{share:.1%}" for share in shares) + " |")


if __name__ == "__main__":
    main()
