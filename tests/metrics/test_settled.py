"""What stands against a retry is what the try would have failed, less what more output could mend."""

import json
import random

import pytest
from support.healthy_results import HEALTHY
from support.metrics import check, config, json_lines, percent, serving_block, source, values, write

from slurmgate.metrics.bounds import outcome
from slurmgate.metrics.evaluate import evaluate

HEADER = "schema_version,time_s,node,gpu,watts,error\n"
STEADY = HEADER + "".join(f"1,{second},n1,0,100,\n" for second in range(7))
LOST = HEADER + "1,0,n1,0,,the GPU is lost\n"


def step(name, status, start_s=None, duration_s=None):
    return {"name": name, "status": status, "start_s": start_s, "duration_s": duration_s}


LATER = [step("a", "passed", 1, 4), step("b", "failed", 6, 100)]
AT_ITS_END = [step("a", "passed", 1, 4), step("b", "skipped")]
WITHIN = [step("a", "failed", 1, 4), step("b", "skipped")]


def struck(folder, shard, files, steps=LATER, *, gate=None, unfetched=(), **result):
    result = {"duration_s": 106, "failure": {"kind": "exit"}, "steps": steps, "nodes": ["n1"], **result}
    return evaluate(
        shard, [write(folder, files)], result, suite_folder=None, gate=gate, unfetched=dict(unfetched)
    )


def stands(found):
    return bool(found.settled_check or found.admissions or found.unread)


def metered(*checks, required=False):
    return config(steps="ab", checks=checks, power={"step": "a", "required": required})


@pytest.mark.parametrize(
    ("shard", "samples", "steps", "expected"),
    [
        (metered(check("energy_j", max=300)), STEADY, LATER, True),
        (metered(check("energy_j", max=300)), STEADY, AT_ITS_END, True),
        (metered(check("energy_j", max=300)), STEADY, WITHIN, False),
        (metered(check("energy_j", max=500), required=True), STEADY, LATER, False),
        (metered(check("joules_per_output_token", max=1)), STEADY, LATER, False),
        (metered(check("energy_j", max=500)), HEADER, LATER, True),
        (metered(required=True), HEADER, LATER, True),
        (metered(required=True), HEADER, AT_ITS_END, False),
        (metered(required=True), HEADER, WITHIN, False),
        (metered(check("energy_j", max=500), required=True), LOST, LATER, False),
        (metered(), HEADER, LATER, False),
    ],
)
def test_power_stands_once_its_step_is_over(tmp_path, shard, samples, steps, expected):
    assert stands(struck(tmp_path, shard, {"power.csv": samples}, steps)) == expected


@pytest.mark.parametrize(("size", "expected"), [(7, True), (3, False)])
def test_without_a_result_the_agents_note_says_which_files_are_finished(tmp_path, size, expected):
    mean = source(regex=r"loss=(?P<loss>\d+)", reduce="mean")
    shard = config(steps="ab", metrics=[mean], checks=[check("loss", max=1)])
    note = json.dumps({"nodes": ["n1"], "steps": AT_ITS_END, "files": {"a.log": size}})
    folder = write(tmp_path, {"a.log": "loss=5\n", "progress.json": note})
    assert stands(evaluate(shard, [folder], None, suite_folder=None, gate=None)) == expected


def test_a_lost_gpu_excuses_only_the_power_of_a_job_that_got_to_its_end(tmp_path):
    steps = [step("a", "passed", 1, 4), step("b", "passed", 6, 1)]
    for checks, expected in (([check("energy_j")], False), ([check("loss")], True)):
        found = struck(tmp_path, metered(*checks, required=True), {"power.csv": LOST}, steps, failure=None)
        assert (found.error["cause"], stands(found)) == ("gpu_hardware", expected)


def regresses_above(limit):
    def gate(_, metric, __, better):
        result = outcome(metric, metric["value"] <= limit, "regressed")
        return {**result, "kind": "regression", "better": better, "bound": limit}

    return gate


UPPER_BOUNDS = [
    lambda limit: {"max": limit},
    lambda limit: {"expect": limit, "within": percent(1), "better": "lower"},
    lambda limit: {"regression": 0.03, "better": "lower"},
]


@pytest.mark.parametrize("bound", UPPER_BOUNDS)
@pytest.mark.parametrize(("limit", "expected"), [(3, True), (10, False)])
def test_what_can_only_grow_stands_once_it_is_too_high(tmp_path, bound, limit, expected):
    peak = source(regex=r"peak=(?P<peak>\d+)", reduce="max")
    for metric in ("duration_s", "peak"):
        shard = config(steps="ab", metrics=[peak], checks=[check(metric, **bound(limit))])
        assert stands(struck(tmp_path, shard, {"b.log": "peak=5\n"}, gate=regresses_above(limit))) == expected


@pytest.mark.parametrize(
    ("files", "unfetched", "expected"),
    [
        ({"out/r.csv": ""}, {"out/r.csv": "too large"}, True),
        ({"out/r.csv": ""}, {}, False),
        ({"out/t.xml": ""}, {"out/t.xml": "too large"}, True),
        ({"out/model.bin": ""}, {"out/model.bin": "too large"}, False),
        ({"aliases.json": '{"files": {"out/r.csv": "out/r.csv"}}'}, {}, True),  # a link that leads out
        ({"aliases.json": '{"files": {"out/r.csv": "out/unwritten"}}'}, {}, False),
        ({"aliases.json": '{"files": {"out/closed/": ""}}'}, {}, True),
        ({"results/b-0.jsonl": "\0\0\0\n" + json_lines({"metrics": {"loss": 5}})}, {}, True),
        ({"results/b-0.jsonl": json_lines({"metrics": {"loss": 0}}) + "\0\0\0\n"}, {}, False),
    ],
)
def test_what_was_not_read_stands(tmp_path, files, unfetched, expected):
    shard = config(steps="ab", metrics=[source(format="csv", file="r.csv")], checks=[check("loss", max=1)])
    assert bool(struck(tmp_path, shard, files, unfetched=unfetched).unread) == expected


@pytest.mark.parametrize(
    ("name", "last", "expected"),
    [
        ("r.csv", "b,\n", True),
        ("r.csv", "b,1,2\n", True),
        ("r.csv", "b,\nc", True),
        ("r.csv", "b,1\n", False),
        ("r.csv", "b,", False),
        ("r.csv", "b\0\0\n", False),
        ("r.csv", "bTraceback (most recent call last):\n", False),
        ("r.jsonl", '{"op": "b"}', True),
        ("r.jsonl", '{"op": "b", "loss": }\n', True),
        ("r.jsonl", '{"op": "b"}\n{"op', True),
        ("r.jsonl", '{"op": "b", "lo', False),
        ("b.log", '{"op": "b"}\nTerminated\n', True),
        ("b.log", '{"op": "b", "loss": 1}\nTerminated\n', False),
        ("b.log", '{"op": "b", Terminated\n', False),
    ],
)
def test_an_invalid_last_row_stands_unless_it_is_torn(tmp_path, name, last, expected):
    format, first = ("csv", "op,loss\na,1\n") if name == "r.csv" else ("json", '{"op": "a", "loss": 1}\n')
    shard = config(steps="ab", metrics=[source(format=format, file=name)], checks=[check("loss", max=1)])
    assert (
        stands(struck(tmp_path, shard, {name if name == "b.log" else f"out/{name}": first + last}))
        == expected
    )


@pytest.mark.parametrize("example", HEALTHY)
def test_a_file_that_was_only_cut_off_counts_as_read(tmp_path, example):
    healthy, chance = HEALTHY[example], random.Random(example)
    for name, content in healthy.files.items():
        ends = [at + 1 for at, byte in enumerate(content) if byte == ord("\n")]
        for at in [*chance.sample(range(len(content)), min(8, len(content))), *ends[-4:]]:
            files = {**healthy.files, name: content[:at]}
            assert struck(tmp_path, healthy.config(counted=False), files, []).unread is None, content[:at]


@pytest.mark.parametrize(("first", "expected"), [(10, True), (100, False)])
def test_a_valid_serving_run_stands_although_the_next_lost_its_server(tmp_path, first, expected):
    shard = config(
        steps="ab", metrics=[source(format="serving")], checks=[check("output_throughput", min=50)]
    )
    log = serving_block(1, first, failed=0) + serving_block(2, 5, failed=100)
    assert bool(struck(tmp_path, shard, {"b.log": log}).settled_check) == expected


def test_throughput_is_shared_among_the_gpus_that_the_job_held(tmp_path):
    shard = config(metrics=[source(format="serving")], resources={"nodes": 1, "gpus": 2})
    found = struck(tmp_path, shard, {"run.log": serving_block(throughput=100)}, resources={"gpus": 4})
    assert values(found.metrics, "output_throughput_per_gpu") == [25]


@pytest.mark.parametrize(("flags", "is_valid"), [(["--gpus=h100:2"], False), (["-G", "1"], True)])
def test_every_gpu_that_a_flag_asks_for_owes_its_power(tmp_path, flags, is_valid):
    found = struck(tmp_path, {**metered(), "sbatch": flags}, {"power.csv": STEADY})
    assert values(found.metrics, "energy_j") == [400] * is_valid
