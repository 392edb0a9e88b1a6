from hypothesis import given, settings
from hypothesis import strategies as st
from support.runs import manifest_of, metric, one_try, planned, record_of, store

from slurmgate.model.record import make_error
from slurmgate.reports.cost import run_cost
from slurmgate.reports.gather import gather
from slurmgate.reports.html.chart import linear_scale, sweep_scale, value_scale
from slurmgate.reports.html.pareto import pareto_charts
from slurmgate.reports.html.sweeps import sweeps
from slurmgate.reports.html.timeline import timeline

NODE_FAILED = make_error("run", "JobNodeFail", "the node failed", cause="node_failure")
FAILED = make_error("run", "JobFailed", "exit 6")


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.floats(-1e99, 1e99) | st.integers(-5, 70_000), min_size=1, max_size=15))
def test_every_value_lands_inside_its_scale(values):
    for make in (linear_scale, value_scale, sweep_scale):
        scale = make(values, 0, 300)
        assert all(-1 <= scale(value) <= 301 for value in values)
        assert 2 <= len(scale.ticks) <= 40


def test_the_pareto_front_pairs_by_label_and_leaves_out_failed_shards(tmp_path):
    manifest = manifest_of(planned("good"), planned("bad"))
    points = {"good": [(100, 10), (50, 40), (40, 30), (10, 90)], "bad": [(200, 200)]}
    for shard, error in zip(manifest["shards"], (None, FAILED), strict=True):
        own = list(enumerate(points[shard["id"]]))
        metrics = [metric("interactivity", x, c=c) for c, (x, _) in own]
        metrics += [metric("output_throughput_per_gpu", y, c=c) for c, (_, y) in reversed(own)]
        store(tmp_path, record_of(manifest, shard, error, metrics=metrics))
    (chart,) = pareto_charts(gather(manifest, tmp_path))
    assert [dot.title.split(":")[0] for dot in chart.dots if "best" in dot.style] == [
        "10 per GPU, 100 per user",
        "40 per GPU, 50 per user",
        "90 per GPU, 10 per user",
    ]
    assert len(chart.dots) == 5


def test_metrics_are_drawn_against_every_axis_and_label(tmp_path):
    points = [{"engine": engine, "tp": tp, "same": 1} for engine in ("a", "b") for tp in (1, 2, 4)]
    manifest = manifest_of(*(planned(f"s-{index}", point=point) for index, point in enumerate(points)))
    for shard in manifest["shards"]:
        store(tmp_path, record_of(manifest, shard, metrics=[metric("speed", n, users=n) for n in (8, 16)]))
    (sweep,) = sweeps(gather(manifest, tmp_path))
    assert list(sweep.panels) == ["tp", "users", "engine"]
    (chart,) = sweep.panels["tp"]
    assert [tick.text for tick in chart.x_ticks] == ["1", "2", "4"]
    assert (len(chart.dots), len(chart.legend)) == (12, 4)


def test_a_long_series_is_thinned_and_keeps_its_spike(tmp_path):
    manifest = manifest_of(planned("a"))
    metrics = [metric("loss", 99 if step == 4321 else 2, step=step) for step in range(9000)]
    store(tmp_path, record_of(manifest, manifest["shards"][0], metrics=metrics))
    (chart,) = sweeps(gather(manifest, tmp_path))[0].panels["step"]
    assert len(chart.dots) < 1100
    assert chart.note.endswith("of 9,000 values")
    assert "99 at step=4321" in [dot.title for dot in chart.dots]


def test_time_and_cost_follow_each_try(tmp_path):
    manifest = manifest_of(shard := planned("a", nodes=2, gpus=4))
    store(tmp_path, record_of(manifest, shard, FAILED, tries=[one_try(FAILED, run=3600)]))
    tries = [one_try(NODE_FAILED, wait=900, run=900), one_try(at=1800, wait=0, run=1800)]
    store(tmp_path, record_of(manifest, shard, attempt=2, tries=tries))
    view = gather(manifest, tmp_path)
    bars = [bar[:3] for bar in timeline(view).rows[0].bars]
    assert bars == [(0, 25, "queued"), (25, 25, "warn"), (50, 50, "good")]
    cost = run_cost(view)
    assert (cost.unit, cost.spent) == ("GPU-hours", 14)
    assert [(loss.cause, loss.hours) for loss in cost.losses] == [("JobFailed", 8), ("node_failure", 2)]
