"""A result counts the same wherever it was printed, and whatever came before it."""

import random

import pytest
from support.metrics import check, config, judge, source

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
