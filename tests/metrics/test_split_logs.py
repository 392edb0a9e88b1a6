"""A result counts the same wherever it was printed, and whatever came before it."""

import json
import random

import pytest
from support.metrics import check, config, judge, source, write

from slurmgate.metrics.evaluate import evaluate

GOOD = ['{"op": "a", "dtype": "fp8", "tps": 20}', '{"op": "b", "dtype": "bf16", "tps": 30}']
HARMLESS = ["loading {a, b}", '{"batch": 8}', '{"note": "warm"}']
BAD = [
    '{"op": "c", "dtype": "fp8", "tps": 2}',
    '{"op": "c", "status": "failed", "error": "out of memory"}',
    '{"op": "c", "dtype": "fp8", "tps": "OOM", "tries": 3}',
    '{"op": "c", "dtype": "fp8"}',
    '{"op": "c", "dtype": "fp8", "tps": 2',
    'INFO:root:{"op": "c", "dtype": "fp8", "tps": 2}',
    '{"status": "Timed out"}',
    '{"status": {"state": "FAILED"}}',
]
FP8 = [check("tps", min=10, where={"dtype": "fp8"})]


def judged(folder, *logs, checks=FP8):
    shard = config(steps=tuple("abcdefg"[: len(logs)]), metrics=[source(format="json")], checks=checks)
    return judge(folder, shard, {f"{name}.log": log for name, log in zip("abcdefg", logs, strict=False)})


@pytest.mark.parametrize("bad", [None, *BAD])
def test_rows_may_be_split_over_the_steps_in_any_way(tmp_path, bad):
    chance = random.Random(1)
    for round in range(25):
        logs = [""] * chance.randint(1, 7)
        for line in filter(None, [*GOOD, *HARMLESS, bad]):
            logs[chance.randrange(len(logs))] += line + "\n"
        assert bool(judged(tmp_path / str(round), *logs).error) == bool(bad), logs


@pytest.mark.parametrize(
    ("logs", "fails"),
    [
        (['{"error": "model is loading"}', GOOD[0]], False),
        (['{"level": "warning", "error": "retrying"}', GOOD[0]], False),
        ([GOOD[0], '{"level": "error", "error": "out of memory"}'], True),
    ],
)
def test_a_remark_counts_only_as_the_last_word(tmp_path, logs, fails):
    assert bool(judged(tmp_path, *logs).error) == fails


@pytest.mark.parametrize(("checks", "labels"), [(FP8, {"dtype": "fp8"}), ([check("tps", min=10)], {})])
def test_a_lone_object_has_the_labels_that_a_check_asks_for(tmp_path, checks, labels):
    shard = config(metrics=[source(format="json", file="r.json")], checks=checks)
    found = judge(tmp_path, shard, {"out/r.json": GOOD[0]})
    assert (found.error, found.metrics[0]["labels"]) == (None, labels)


@pytest.mark.parametrize(
    ("name", "text", "stands"),
    [
        ("out/r.csv", "op,tps,status\na,,failed\n", True),
        ("out/r.csv", "op,tps,status\na,20,ok\n", False),
        ("run.log", '{"op": "a", "status": "failed"}\n', True),
        ("run.log", GOOD[0] + '\n{"status": "failed"}\n', True),
        ("run.log", '{"error": "model is loading"}\n', False),
        ("run.log", GOOD[0] + '\n{"level": "error", "error": "got SIGTERM"}\n', False),
    ],
)
def test_a_failed_row_stands_against_a_retry_even_as_the_first(tmp_path, name, text, stands):
    read = source(format="csv", file="r.csv") if name.endswith(".csv") else source(format="json")
    shard = config(metrics=[read], checks=[check("tps", min=10)])
    assert bool(judge(tmp_path, shard, {name: text}, failure={"kind": "signal"}).admissions) == stands


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("tps\n20\n\n21\n", 3),
        ("tps\n\n20\n21\n", 2),
        ("\ntps\n20\n21\n\n\n", None),
        ("tps\r\r\n20\r\r\n21\r\r\n", None),
        ("tps\n20\n\ntps\n21\n", None),
    ],
)
def test_a_blank_line_inside_a_table_of_one_column_is_a_blank_cell(tmp_path, text, line):
    shard = config(metrics=[source(format="csv", file="r.csv")], checks=[check("tps", min=10)])
    error = judge(tmp_path, shard, {"out/r.csv": text}).error
    assert (error and error["line_number"]) == line


ROW = {"op": "a", "tps": 20}
LIST = json.dumps([ROW, ROW], indent=2)


@pytest.mark.parametrize(
    ("log", "fails"),
    [
        (LIST, False),
        (f"Results: {LIST}\ndone", False),
        (f"[\n{GOOD[0]},\n{GOOD[1]}]", False),
        (f"int main() {{\n  return 0;\n{GOOD[0]}", False),
        ("Results: " + json.dumps({"status": "ok", "sizes": [1, 2], "rows": [ROW]}, indent=2), False),
        (json.dumps([ROW, None, ROW], indent=2), True),
        (LIST[: LIST.rindex("{")], True),
        ("Results: " + json.dumps({"status": "failed", "rows": [ROW]}, indent=2), True),
        ("Results: " + json.dumps({"rows": [ROW], "status": "failed"}, indent=4), True),
        ("Results: " + json.dumps({"rows": [ROW, None]}, indent=2), True),
        (json.dumps({**ROW, "status": "Status.FAILED"}), True),
        (json.dumps({**ROW, "status": "\N{CROSS MARK} FAILED"}), True),
        (json.dumps({**ROW, "failed": [{"op": "b"}]}), True),
        (json.dumps({**ROW, "failed": []}), False),
    ],
)
def test_what_lies_around_the_rows_counts(tmp_path, log, fails):
    assert bool(judged(tmp_path, log + "\n", checks=[check("tps", min=10)]).error) == fails


@pytest.mark.parametrize(
    ("name", "metric"), [("run.log", "tps"), ("out/r.json", "tps"), ("out/r.json", "rows.tps")]
)
@pytest.mark.parametrize("first", [2, 20])
def test_a_whole_row_is_judged_wherever_the_next_is_cut(tmp_path, name, metric, first):
    rows = [{"op": "a", "tps": first}, {"op": "b", "tps": 250}]
    text = json.dumps(rows if metric == "tps" else {"rows": rows})
    text = "\n".join(map(json.dumps, rows)) if name == "run.log" else text
    read = source(format="json", file=name.removeprefix("out/"))
    shard = config(metrics=[read], checks=[check(metric, min=10)])
    for end in range(text.index("}") + 1, len(text)):
        found = judge(tmp_path, shard, {name: text[:end]}, failure={"kind": "signal"})
        assert (bool(found.settled_check), found.admissions) == (first == 2, []), text[:end]


@pytest.mark.parametrize(("log", "stands"), [("tps=20\ntps=N/A\ntps=2\n", True), ("tps=20\ntps=1e", False)])
def test_text_for_a_number_stands_against_a_retry_if_its_line_is_whole(tmp_path, log, stands):
    shard = config(metrics=[source(regex=r"tps=(?P<tps>\S+)")], checks=[check("tps", min=10)])
    assert bool(judge(tmp_path, shard, {"run.log": log}, failure={"kind": "signal"}).admissions) == stands


@pytest.mark.parametrize(("file", "stands"), [("a.log", True), (None, False)])
@pytest.mark.parametrize("asked", [{"count": 2}, {"where": {"op": "b"}}])
def test_a_missing_value_stands_once_its_only_log_is_finished(tmp_path, file, stands, asked):
    read = source(regex=r"tps=(?P<tps>\S+)", file=file)
    shard = config(steps=("a", "b"), metrics=[read], checks=[check("tps", **asked)])
    steps = [{"name": "a", "status": "passed"}]
    result = {"duration_s": 2.0, "failure": {"kind": "signal"}, "steps": steps, "nodes": ["n1"]}
    found = evaluate(shard, [write(tmp_path, {"a.log": "tps=20\n"})], result, suite_folder=None, gate=None)
    assert bool(found.settled_check) == stands


@pytest.mark.parametrize(
    ("read", "name", "text", "is_bad"),
    [
        ({"regex": r"tps=(?P<tps>\S+)"}, "a.log", "nothing\n", True),
        ({"regex": r"tps=(?P<tps>\S+)"}, "a.log", "tps=20\ntps=21\n", False),
        ({"format": "json"}, "a.log", '{"op": "a", "tps": 20}\n{"op": "b", "tps": 21}\n', False),
        ({"format": "json"}, "a.log", '{"op": "a", "tps": 20}\n{"op": "b", "tps": 21}\n{"op": "c"}\n', True),
        ({"format": "json"}, "a.log", '{"op": "a", "tps": 20}\n{"op": "b", "tps": 21}\n{"op": \n', True),
        ({"format": "csv"}, "out/r.csv", "op,tps\na,20\nb,21\nc,\n", True),
        ({"format": "csv"}, "out/r.csv", "", False),
    ],
)
@pytest.mark.parametrize("status", ["passed", "failed"])
def test_what_a_passed_step_left_invalid_stands_against_a_retry(tmp_path, read, name, text, is_bad, status):
    metrics = [source(**read, file=name.removeprefix("out/"))]
    shard = config(steps=("a", "b"), metrics=metrics, checks=[check("tps", count=2)])
    result = {"duration_s": 2.0, "failure": {"kind": "signal"}, "steps": [{"name": "a", "status": status}]}
    result |= {"nodes": ["n1"], "finished_files": ["out/r.csv"] if status == "passed" else []}
    found = evaluate(shard, [write(tmp_path, {name: text})], result, suite_folder=None, gate=None)
    assert bool(found.admissions or found.settled_check) == (is_bad and status == "passed")


@pytest.mark.parametrize(
    "files",
    [
        {"results/run-0.jsonl/mine.jsonl": '{"status": "failed"}\n'},
        {"results/run-0.jsonl": '{"status": "skipped", "metrics": {"tps": 20}}\n'},
    ],
)
def test_result_lines_that_were_misplaced_or_skipped_are_invalid(tmp_path, files):
    assert judge(tmp_path, config(checks=[check("tps")]), files).error["type"] == "ResultInvalid"
