"""What the history shows beside one run: each checked metric over time, bad nodes and flaky jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmgate.model.config import Better, Scalar
from slurmgate.model.manifest import Manifest
from slurmgate.model.record import Record


@dataclass(frozen=True)
class TrendPoint:
    run_id: str
    source_sha: str | None
    time: str  # ISO 8601, UTC
    value: float
    failed: bool  # its check or its job failed, so it is no part of the baseline
    current: bool  # the run being reported


@dataclass(frozen=True)
class Shift:
    index: int  # of the first point at the new level
    run_id: str
    source_sha: str | None
    previous_sha: str | None  # of the last point at the old level
    before: float
    after: float
    worse: bool | None  # None where no direction is known


@dataclass(frozen=True)
class Trend:
    shard: str
    job: str
    point: dict[str, Scalar]
    pool: str
    metric: str
    labels: dict[str, Scalar]
    unit: str | None
    better: Better | None
    passed: bool | None  # in this run
    points: list[TrendPoint]  # oldest first
    level: float | None  # what the check expected
    low: float | None  # the band; a one-sided `min` or `max` leaves the other edge None
    high: float | None
    shift: Shift | None  # the latest


@dataclass(frozen=True)
class NodeFailures:
    pool: str
    node: str
    failures: int  # tries that failed on it for a reason that was not the workload's
    tries: int
    causes: dict[str, int]  # most frequent first


@dataclass(frozen=True)
class FlakyJob:
    job: str
    point: dict[str, Scalar]
    pool: str
    flakes: int  # runs in which it failed, and passed in another try or run of the same commit
    runs: int


@dataclass(frozen=True)
class Trends:
    runs: int  # how many runs this covers, the current one included
    series: list[Trend]  # failed first, then shifted
    omitted: int  # checked series beyond those
    nodes: list[NodeFailures]  # most failures first
    flaky: list[FlakyJob]  # most flakes first


def load_trends(folder: Path, manifest: Manifest, records: Sequence[Record]) -> Trends:
    return Trends(runs=0, series=[], omitted=0, nodes=[], flaky=[])
