"""Throughput per GPU against interactivity, with the points that nothing beats on both."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from slurmgate.reports.html.chart import COLOURS, LARGE, Chart, drawable, linear_scale, thinned
from slurmgate.reports.text import joined, number, pairs
from slurmgate.reports.view import RunView, ShardView

INTERACTIVITY = "interactivity"
THROUGHPUTS = {
    "total_token_throughput_per_gpu": "Total throughput per GPU",
    "output_throughput_per_gpu": "Output throughput per GPU",
}
MAX_DOTS = 1500
MAX_LINES = 16


class Point(NamedTuple):
    interactivity: float
    throughput: float
    shard: ShardView
    labels: str


def pareto_front(points: Iterable[Point]) -> list[Point]:
    """From the most interactive to the least."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (-point.interactivity, -point.throughput)):
        if not front or point.throughput > front[-1].throughput:
            front.append(point)
    return front


def pareto_charts(view: RunView) -> list[Chart]:
    found = {name: [point for shard in view.shards for point in _points(shard, name)] for name in THROUGHPUTS}
    return [_chart(THROUGHPUTS[name], points) for name, points in found.items() if points]


def _points(shard: ShardView, throughput: str) -> Iterator[Point]:
    """Two values make a point only when their labels are equal."""
    values: defaultdict[str, dict[str, list[float]]] = defaultdict(
        lambda: {INTERACTIVITY: [], throughput: []}
    )
    for metric in shard.record["metrics"]:
        if metric["name"] in (INTERACTIVITY, throughput) and drawable(metric["value"]):
            labels = pairs(dict(sorted(metric["labels"].items())))
            values[labels][metric["name"]].append(cast(float, metric["value"]))
    for labels, named in values.items():
        if len(named[INTERACTIVITY]) == len(named[throughput]):
            for x, y in zip(named[INTERACTIVITY], named[throughput], strict=True):
                yield Point(x, y, shard, labels)


def _chart(title: str, points: list[Point]) -> Chart:
    x = linear_scale([0, *(point.interactivity for point in points)], LARGE.left, LARGE.right)
    y = linear_scale([0, *(point.throughput for point in points)], LARGE.bottom, LARGE.top)
    chart = Chart(title, "tokens/s", "interactivity, tokens/s per user", x, y, LARGE)
    # A failed shard's numbers are shown, but are no setting to choose.
    front = pareto_front(point for point in points if point.shard.status == "success")
    chart.line([(point.interactivity, point.throughput) for point in front], "line front")
    names = _series_names(points)
    styles = {name: f"c{index % COLOURS}" for index, name in enumerate(dict.fromkeys(names.values()))}
    _join_sweeps(chart, points, {shard: styles[name] for shard, name in names.items()})
    on_front = set(map(id, front))
    behind = [point for point in points if id(point) not in on_front]
    for point in (*thinned(behind, MAX_DOTS), *thinned(front, MAX_DOTS)):
        kind = "best" if id(point) in on_front else "faint" if point.shard.status == "success" else "hollow"
        where = joined([_full_name(point.shard), point.labels], " ")
        text = f"{number(point.throughput)} per GPU, {number(point.interactivity)} per user: {where}"
        chart.dot(point.interactivity, point.throughput, f"{styles[names[point.shard.id]]} {kind}", text)
    chart.legend = [(style, name) for name, style in styles.items()][:COLOURS]
    if front:
        chart.legend.append(("front", "Pareto front"))
    return chart


def _join_sweeps(chart: Chart, points: list[Point], styles: dict[str, str]) -> None:
    """A thin line through the points of each shard, unless the lines would be a thicket."""
    if len(styles) <= MAX_LINES:
        for shard, style in styles.items():
            own = sorted(point[:2] for point in points if point.shard.id == shard)
            chart.line(thinned(own, MAX_DOTS // MAX_LINES), f"line faint {style}")


def _full_name(shard: ShardView) -> str:
    return joined([shard.planned["job"], pairs(shard.planned["point"])], " ")


def _series_names(points: list[Point]) -> dict[str, str]:
    """By shard: its point where there are colours enough, else its job."""
    shards = {point.shard.id: point.shard for point in points}
    pools = len({shard.planned["pool"] for shard in shards.values()}) > 1
    return {
        name: joined(
            [
                _full_name(shard) if len(shards) <= COLOURS else shard.planned["job"],
                shard.planned["pool"] if pools else None,
            ],
            " on ",
        )
        for name, shard in shards.items()
    }
