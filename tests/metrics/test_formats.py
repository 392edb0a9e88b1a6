import json
import struct
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.healthy_results import framed
from support.metrics import json_lines, parse, serving_block, values, write

from slurmgate.metrics.formats import BUILT_IN
from slurmgate.metrics.reading import documents

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))

TASKS = """|  Tasks  |Version|  Filter  |n-shot|  Metric   |   |Value |   |Stderr|
|---------|------:|----------|-----:|-----------|---|-----:|---|-----:|
|sums     |      3|flexible  |     5|exact_match|↑  |0.9100|±  |0.0070|
|         |       |strict    |     5|exact_match|↑  |0.8900|±  |0.0080|
|quiz     |      2|none      |      |acc        |↑  |0.5000|±  |0.0040|
| - logic |      1|none      |     0|acc        |↑  |0.4000|±  |   N/A|
|         |       |none      |     0|acc_norm   |↑  |0.4500|±  |0.0400|

|Groups|Version|Filter|n-shot|Metric|   |Value|   |Stderr|
|------|------:|------|------|------|---|----:|---|-----:|
|quiz  |      2|none  |      |acc   |↑  |  0.5|±  |0.0040|
"""


def rows(metrics):
    return [(each["name"], *each["labels"].values(), each["value"]) for each in metrics]


def test_lm_eval_table_twice(tmp_path):
    once = [
        ("exact_match", "sums", "flexible", 0.91),
        ("exact_match", "sums", "strict", 0.89),
        ("acc", "quiz", "none", 0.5),
        ("acc", "logic", "none", 0.4),
        ("acc_norm", "logic", "none", 0.45),
    ]
    interrupted = TASKS.replace(
        "|         |       |strict", "API: 100%|##| 4/4 [00:01]|         |       |strict"
    )
    metrics, invalid = parse(tmp_path, "lm-eval", TASKS + interrupted)
    assert (rows(metrics), invalid) == (once * 2, None)


def test_lm_eval_ignores_other_lines_with_bars(tmp_path):
    log = TASKS.replace("|         |       |strict", "10:00 | INFO | saved\n|         |       |strict")
    metrics, invalid = parse(tmp_path, "lm-eval", log + "|a|b|c|d|e|f|g|1|2|3|\n")
    assert (len(metrics), invalid) == (5, None)


def test_lm_eval_without_arrows_or_filters(tmp_path):
    table = "|Task|Version|Metric|Value|   |Stderr|\n|--|--|--|--|--|--|\n|quiz|0|acc|0.25|±|0.01|\n"
    assert rows(parse(tmp_path, "lm-eval", table)[0]) == [("acc", "quiz", "none", 0.25)]


def test_lm_eval_never_credits_a_row_to_the_task_above_a_torn_one(tmp_path):
    metrics, invalid = parse(
        tmp_path, "lm-eval", TASKS.replace("|     0|acc        |↑  |0.4000|±  |   N/A|", "")
    )
    assert values(metrics, "acc_norm") == []
    assert invalid.startswith("tool.log:6: ")


def test_lm_eval_results_file(tmp_path):
    scores = {"alias": "sums", "sample_len": 4, "em,strict": 0.75, "em_stderr,strict": 0.1, "f1,none": "N/A"}
    metrics, _ = parse(tmp_path, "lm-eval", json.dumps({"results": {"sums": scores}}), "results.json")
    assert rows(metrics) == [("em", "sums", "strict", 0.75), ("f1", "sums", "none", None)]


NCCL = """#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong
node1:7:7 [0] NCCL INFO Launch mode Parallel
   1024   256  float  sum  -1  20.5  0.05  0.09  0  19.5  0.06  0.10  {}
   2048   512  float  sum  -1  21.5  0.10  0.18  0  20.5  0.11  0.19  0
# Out of bounds values : {}
# Avg bus bandwidth    : 0.14
"""


@pytest.mark.parametrize(
    ("wrong", "verdict", "reason"),
    [("N/A", "0 OK", None), ("3", "0 OK", "3 wrong values at size 1024"), ("0", "2 FAILED", "2 are out of")],
)
def test_nccl_tests(tmp_path, wrong, verdict, reason):
    metrics, invalid = parse(tmp_path, "nccl-tests", NCCL.format(wrong, verdict))
    assert [row for row in rows(metrics) if "busbw" in row[0]] == [
        ("busbw", 1024, "out-of-place", 0.09),
        ("busbw", 1024, "in-place", 0.10),
        ("busbw", 2048, "out-of-place", 0.18),
        ("busbw", 2048, "in-place", 0.19),
        ("avg_busbw", 0.14),
    ]
    assert invalid is None if reason is None else reason in invalid


@pytest.mark.parametrize(
    "log",
    [
        "# size count type time algbw busbw error time algbw busbw error\n"
        "8 2 float 30 1 2 2e-07 31 3 4 2e-07\n# Avg bus bandwidth : 3\n",
        "0: 8 2 float sum -1 30 1 2 0 31 3 4 0\n",
        "8 2 float sum 30 1 2 2e-07 31 3 4 2e-07\n",
    ],
)
def test_nccl_tests_of_other_versions(tmp_path, log):
    metrics, invalid = parse(tmp_path, "nccl-tests", log)
    assert (values(metrics, "busbw"), values(metrics, "time_us"), invalid) == ([2, 4], [30, 31], None)


def test_nccl_tests_tells_collectives_apart(tmp_path):
    log = "".join(f"# Collective test starting: {name}\n" + NCCL.format(0, "0 OK") for name in ("a", "b"))
    assert values(parse(tmp_path, "nccl-tests", log)[0], "avg_busbw", collective="b") == [0.14]


LLAMA = [
    {"build_commit": "a", "threads": 1, "n_prompt": 64, "n_gen": 0, "test_time": "1", "avg_ts": 110.5},
    {"build_commit": "a", "threads": 2, "n_prompt": 0, "n_gen": 32, "test_time": "2", "avg_ts": 40.5},
]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("r.json", json.dumps(LLAMA)),
        ("r.log", "loading\n" + json_lines(*LLAMA)),
        ("r.log", json.dumps(LLAMA, indent=2).replace("},\n", "},\nloading\n") + "\n"),
        ("r.csv", ",".join(LLAMA[0]) + '\n"a","1","64","0","1","110.5"\n"a","2","0","32","2","40.5"\n'),
        ("r.log", "|model|threads|test|t/s|\n|-|-:|-|-|\n|m|1|pp 64|110.5 ± 2|\n|m|2|tg32|40.5 ± 1|\n"),
    ],
)
def test_llama_bench_labels_what_varies(tmp_path, name, output):
    metrics, _ = parse(tmp_path, "llama-bench", output, name)
    assert rows(metrics) == [("tokens_per_second", "pp64", 1, 110.5), ("tokens_per_second", "tg32", 2, 40.5)]


# As TensorBoard's own writer stores a loss of 0.1 at step 300.
EVENTS = bytes.fromhex(
    "31000000000000009d8383e90937a2643981cbda4110ac022a230a210a046c6f7373420a080112002a04cdcccc3d"
    "4a0d0a090a077363616c617273200153fd8090"
)


def event(value: bytes) -> bytes:
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    return framed(b"\x10\x07" + field(5, field(1, field(1, b"x") + value)))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"\x15" + struct.pack("<f", 2.5), [2.5]),
        (b"\x15" + struct.pack("<f", float("nan")), [None]),
        (b"\x42\x0c\x08\x02\x22\x08" + struct.pack("<d", 1 / 3), [1 / 3]),
        (b"\x42\x05\x08\x09\x52\x01\x2a", [42]),
        (b"\x42\x09\x08\x0e\x6a\x05\x80\x80\x80\xfe\x03", [1.5]),  # bfloat16, from PyTorch
        (b"\x42\x08\x08\x01\x12\x04\x12\x02\x08\x02", []),  # a vector
        (b"\x42\x02\x08\x07", []),  # text
    ],
)
def test_tensorboard_scalars_and_tensors(tmp_path, value, expected):
    metrics, invalid = parse(tmp_path, "tensorboard", event(value))
    assert (values(metrics, "x", step=7), invalid) == (expected, None)


def test_tensorboard_cut_off_anywhere(tmp_path):
    for tail in [EVENTS[:cut] for cut in range(1, len(EVENTS))] + [bytes(100)]:
        metrics, invalid = parse(tmp_path, "tensorboard", EVENTS + tail)
        assert (rows(metrics), invalid) == (
            [("loss", 300, 0.1)],
            "tool.log: the record at byte 65 is cut off",
        )


def test_tensorboard_damage_is_never_a_number(tmp_path):
    metrics, invalid = parse(tmp_path, "tensorboard", EVENTS.replace(b"\xcd\xcc", b"\xcd\xcd") + EVENTS)
    assert (metrics, invalid) == ([], "tool.log: damaged at byte 0")


def test_json_names_and_labels(tmp_path):
    document = {"host": "n1", "ok": True, "train": {"loss": 1.5}, "runs": [{"op": "add", "step": 2, "us": 3}]}
    metrics, _ = parse(tmp_path, "json", json.dumps(document), "r.json")
    assert rows(metrics) == [("train.loss", 1.5), ("runs.us", 2, "add", 3)]


def test_json_text_in_place_of_a_number_is_a_bad_value(tmp_path):
    content = json_lines({"step": 1, "loss": "n/a"}, {"step": 2, "loss": 1.0}) + '{"step": 3, "lo'
    metrics, invalid = parse(tmp_path, "json", content, "r.jsonl")
    assert rows(metrics) == [("loss", 1, None), ("loss", 2, 1.0)]
    assert invalid == "r.jsonl:3: not valid JSON: it is cut off"


JSON = st.recursive(
    st.none() | st.integers(-(10**6), 10**6) | st.text('a"\\{]', max_size=4),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text("ab", max_size=3), inner, max_size=5),
)


@SEEDED
@given(st.lists(JSON, max_size=3), st.sampled_from([None, 2]))
def test_streamed_json_equals_the_standard_reading(tmp_path, monkeypatch, given, indent):
    monkeypatch.setattr(documents, "WINDOW", 16)
    write(tmp_path, {"r.json": "\n".join(json.dumps(each, indent=indent) for each in given)})
    assert [value for _, value in documents.documents(tmp_path / "r.json")] == given


def test_bulk_does_not_count_towards_the_json_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "WINDOW", 64)
    monkeypatch.setattr(documents, "MAX_KEPT", 200)
    result = json.dumps({"itls": [[0.5] * 50] * 50, "completed": 3})
    assert values(parse(tmp_path, "serving", result, "r.json")[0], "completed") == [3]
    assert "write JSON Lines" in parse(tmp_path, "json", result, "r.json")[1]


@pytest.mark.parametrize(
    "table",
    [
        "step,op,loss\n1,add,1200.5\n2,add,0.125\n",
        '\ufeffstep, op, loss\r\n1, add, "1,200.5"\r\n\r\n2, add, 0.125',
        "Results\nstep;op;loss\n1;add;1.200,5\n2;add;0,125\n",
        "step\top\tloss\tat\n1\tadd\t1200.5\t2025-01-02 10:00\n2\tadd\t0.125\t2025-01-02 10:01\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, table):
    metrics, invalid = parse(tmp_path, "csv", table, "r.csv")
    assert (rows(metrics), invalid) == ([("loss", 1, "add", 1200.5), ("loss", 2, "add", 0.125)], None)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("a,b\n1,2\n1,2,3\n", "r.csv:3: the row has 3 cells"),
        ("a;b\n1;1,234\n", "r.csv:2: 1,234 could be read in two ways"),
        ("a,b,c\n1,2,3\n4,5", "r.csv:3: the row is cut off"),
        ('a,b\n1,"x\n2,y\n', "r.csv:3: a quoted cell is still open"),
        ("a,a\n1,2\n", "r.csv:1: two columns are named a"),
    ],
)
def test_csv_that_would_be_misread(tmp_path, table, reason):
    assert parse(tmp_path, "csv", table, "r.csv")[1].startswith(reason)


def test_csv_text_in_place_of_a_number_is_a_bad_value(tmp_path):
    assert values(parse(tmp_path, "csv", "watts\n250.5 W\nERR!\n", "r.csv")[0], "watts") == [250.5, None]


@settings(SEEDED, max_examples=30)
@given(
    st.lists(
        st.sampled_from((TASKS + NCCL + serving_block(4)).splitlines(True)).map(str.encode) | st.binary()
    )
)
def test_no_parser_stumbles_over_shuffled_output(tmp_path, pieces):
    for name in BUILT_IN.keys() - {"csv"}:
        metrics, invalid = parse(tmp_path, name, b"".join(pieces))
        assert "the parser cannot read" not in (invalid or "")
        json.dumps(metrics, allow_nan=False)


def slurmgate_parse(folder, *arguments, stdin=""):
    command = [sys.executable, "-m", "slurmgate", "parse", *arguments]
    return subprocess.run(command, cwd=folder, input=stdin, text=True, capture_output=True, check=False)


@pytest.mark.parametrize(
    ("format_name", "stdin", "code", "complaint"),
    [
        ("serving", serving_block(4), 0, ""),
        ("serving", serving_block(4, failed=50), 1, "50 of 150 requests failed"),
        ("serving", "hello\n", 1, "found nothing"),
        ("servng", "", 2, "did you mean serving?"),
    ],
)
def test_parse_command(tmp_path, format_name, stdin, code, complaint):
    done = slurmgate_parse(tmp_path, format_name, "-", stdin=stdin)
    assert (done.returncode, complaint in done.stderr) == (code, True)
    printed = [json.loads(line) for line in done.stdout.splitlines()]
    assert values(printed, "interactivity", concurrency=4) == ([50] if "Result" in stdin else [])


def test_a_format_from_another_package(tmp_path):
    package = {
        "mine.py": "def parse(path):\n    yield {'name': 'size', 'value': len(path.read_text())}\n",
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
        "mine-1.dist-info/entry_points.txt": "[slurmgate.formats]\nmine = mine:parse\n",
    }
    done = slurmgate_parse(write(tmp_path, package), "mine", "-", stdin="abc")
    assert json.loads(done.stdout) == {"name": "size", "value": 3, "unit": None, "labels": {}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_tells_the_encoding(tmp_path, encoding):
    assert values(parse(tmp_path, "csv", "\ufeffµs\n2.5\n".encode(encoding), "r.csv")[0], "µs") == [2.5]


def test_a_log_that_begins_with_a_hole_is_still_utf_8(tmp_path):
    metrics, invalid = parse(tmp_path, "json", "\0" * 8 + '\n{"loss": 2.5}\n')
    assert (values(metrics, "loss"), invalid) == ([2.5], None)
