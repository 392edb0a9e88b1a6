"""Each job's metrics against each of its axes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from slurmgate.model.config import Scalar
from slurmgate.reports import wording
from slurmgate.reports.html.chart import (
    COLOURS,
    SMALL,
    Chart,
    Scale,
    category_scale,
    drawable,
    sweep_scale,
    thinned,
    value_scale,
)
from slurmgate.reports.text import joined, number, one_line, pairs, scalar
from slurmgate.reports.view import RunView, ShardView

MAX_DOTS = 16_000  # on the page
MAX_CHART_DOTS = 400
CHART_COST = 30  # a chart's frame weighs about as much as this many dots
MAX_JOBS = 40
MAX_METRICS = 30  # per job
MAX_LABEL_AXES = 6
MAX_CATEGORIES = 24  # a label with more values names its measurement, as a case's id does


class Sample(NamedTuple):
    value: float
    unit: str | None
    place: dict[str, Scalar]  # the pool, the point and the metric's labels
    failed: bool


@dataclass
class Sweep:
    job: str
    panels: dict[str, list[Chart]] = field(default_factory=dict)  # by axis
    omitted: list[str] = field(default_factory=list)  # metrics


def sweeps(view: RunView) -> list[Sweep]:
    jobs = [job for job in view.jobs.items() if len(job[1]) > 1 or len(job[1][0].record["metrics"]) > 1]
    drawn = [_sweep(name, shards, MAX_DOTS // min(len(jobs), MAX_JOBS)) for name, shards in jobs[:MAX_JOBS]]
    return [sweep for sweep in drawn if sweep.panels]


def _sweep(job: str, shards: list[ShardView], budget: int) -> Sweep:
    """Metric by metric, the most telling first, for as long as the budget of dots lasts."""
    sweep = Sweep(job)
    matrix = {"pool", *(name for shard in shards for name in shard.planned["point"])}
    for index, name in enumerate(wording.metric_names(shard.record for shard in shards)):
        if budget <= 0 or index >= MAX_METRICS:
            sweep.omitted.append(name)
            continue
        samples = _samples(shards, name)
        varying = _varying(samples)
        axes = _axes(varying, matrix)
        limit = min(MAX_CHART_DOTS, max(budget // max(len(axes), 1), 50))
        for axis in axes:
            chart = _chart(name, samples, axis, list(varying), limit)
            sweep.panels.setdefault(axis, []).append(chart)
            budget -= len(chart.dots) + CHART_COST
    return sweep


def _samples(shards: list[ShardView], name: str) -> list[Sample]:
    return [
        Sample(
            cast(float, metric["value"]),
            metric["unit"],
            {"pool": shard.planned["pool"], **shard.planned["point"], **metric["labels"]},
            shard.status != "success",
        )
        for shard in shards
        for metric in shard.record["metrics"]
        if metric["name"] == name and drawable(metric["value"])
    ]


def _varying(samples: list[Sample]) -> dict[str, set[Scalar]]:
    values: defaultdict[str, set[Scalar]] = defaultdict(set)
    for sample in samples:
        for name, value in sample.place.items():
            values[name].add(value)
    return {name: seen for name, seen in values.items() if len(seen) > 1}


def _axes(varying: dict[str, set[Scalar]], matrix: set[str]) -> list[str]:
    """Numbers before names, and long axes before short ones: the first is the one that the page opens on."""
    numeric = {name for name, seen in varying.items() if all(map(drawable, seen))}
    ranked = sorted(varying, key=lambda name: (name not in numeric, -len(varying[name])))
    labels = [
        name
        for name in ranked
        if name not in matrix and (name in numeric or len(varying[name]) <= MAX_CATEGORIES)
    ]
    return [name for name in ranked if name in matrix or name in labels[:MAX_LABEL_AXES]]


def _chart(metric: str, everything: list[Sample], axis: str, varying: list[str], limit: int) -> Chart:
    placed = [sample for sample in everything if axis in sample.place]
    x, position = _x_scale([sample.place[axis] for sample in placed])
    placed.sort(key=lambda sample: position[sample.place[axis]])
    series = _series(placed, axis, varying)
    shown = {name: thinned(own, max(limit // len(series), 2)) for name, own in series.items()}
    y = value_scale([sample.value for sample in placed], SMALL.bottom, SMALL.top)
    count = sum(map(len, shown.values()))
    note = joined([placed[0].unit, f"{count:,} of {len(placed):,} values" if count < len(placed) else None])
    chart = Chart(metric, note, axis, x, y)
    is_numeric = all(map(drawable, position))
    for index, (name, samples) in enumerate(shown.items()):
        style = f"c{index}"
        # Series stand side by side within a category, and are joined by a line along a number.
        nudge = 0 if is_numeric else (index - (len(shown) - 1) / 2) * 0.5 / max(len(shown), 4)
        medians = _medians([(position[sample.place[axis]], sample.value) for sample in series[name]])
        if is_numeric:
            chart.line(thinned(medians, limit), f"line {style}")
        crowded = " faint" if len(medians) < len(series[name]) or len(samples) > 60 else ""
        for sample in samples:
            where = pairs({key: sample.place[key] for key in varying if key in sample.place})
            title = one_line(f"{number(sample.value)} at {where}{' (failed)' * sample.failed}", 160)
            mark = style + crowded + " hollow" * sample.failed
            chart.dot(position[sample.place[axis]] + nudge, sample.value, mark, title)
        if name:
            chart.legend.append((style, name))
    return chart


def _x_scale(values: Sequence[Scalar]) -> tuple[Scale, dict[Scalar, float]]:
    distinct = list(dict.fromkeys(values))
    if all(map(drawable, distinct)):
        numbers = {value: float(value) for value in distinct}
        return sweep_scale(list(numbers.values()), SMALL.left, SMALL.right), numbers
    scale = category_scale([scalar(value) for value in distinct], SMALL.left, SMALL.right)
    return scale, {value: index for index, value in enumerate(distinct)}


def _series(samples: list[Sample], axis: str, varying: list[str]) -> dict[str, list[Sample]]:
    """Split by as many of the other axes as there are colours for, leaving out those that add nothing."""
    keys: list[str] = []
    count = 1
    points = len({sample.place[axis] for sample in samples})
    for name in varying:
        if (
            name == axis
            or len({(sample.place[axis], sample.place.get(name)) for sample in samples}) == points
        ):
            continue
        split = len({tuple(map(sample.place.get, (*keys, name))) for sample in samples})
        if count < split <= COLOURS:
            keys.append(name)
            count = split
    groups: defaultdict[tuple[Scalar | None, ...], list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[tuple(map(sample.place.get, keys))].append(sample)
    return {pairs(dict(zip(keys, values, strict=True))): group for values, group in groups.items()}


def _medians(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    columns: defaultdict[float, list[float]] = defaultdict(list)
    for x, y in points:
        columns[x].append(y)
    for column in columns.values():
        column.sort()
    return [(x, (ys[len(ys) // 2] + ys[~(len(ys) // 2)]) / 2) for x, ys in columns.items()]
