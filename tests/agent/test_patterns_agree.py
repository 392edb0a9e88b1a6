"""A pattern means the same in `fail_on`, readiness, signatures and `metrics`."""

import random

import pytest
from support import patterns as uses

from slurmgate.agent.logs import tailing, windows
from slurmgate.agent.logs.dialect import Expression
from slurmgate.agent.logs.terminal import plain_bytes, plain_text
from slurmgate.agent.node import probes
from slurmgate.metrics.reading import patterns as metric_patterns
from slurmgate.metrics.reading import text
from slurmgate.reports.text import one_line
from slurmgate.verdict import custom
from slurmgate.verdict.excerpt import excerpt
from slurmgate.verdict.explain import explain_log

pytestmark = pytest.mark.filterwarnings("error")
MB = windows.CHUNK_BYTES


@pytest.fixture
def read_by(monkeypatch):
    def set_sizes(size, longest_match):
        for module, name in ((tailing, "CHUNK_BYTES"), (custom, "CHUNK_BYTES"), (text, "BLOCK")):
            monkeypatch.setattr(module, name, size)
        monkeypatch.setattr(windows, "LONGEST_MATCH", longest_match)
        monkeypatch.setattr(windows, "LONGEST_LOOKBEHIND", 8)

    return set_sizes


@pytest.mark.parametrize("seed", range(3))
def test_the_four_uses_agree_on_random_patterns_and_logs(tmp_path, read_by, seed):
    rng, path, matched = random.Random(seed), tmp_path / "log", 0
    for _ in range(200):
        pattern = uses.random_pattern(rng)
        data, seen = uses.random_log(rng, rng.choice([1, 3, 30]))
        path.write_bytes(data)
        whole = seen.replace("\r", "\n")
        expression = Expression(pattern)
        last = len(whole.removesuffix("\n")) if whole else -1
        expected = [match for match in expression.regex.finditer(whole) if match.start() <= last]
        unbounded = "*" in pattern or "+" in pattern
        read_by(rng.choice([1, 7, 50, MB]), len(data) + 1 if unbounded else 100)
        case = (pattern, data, tailing.CHUNK_BYTES)

        line = uses.line_in_one_search(pattern, seen)
        matched += line is not None
        assert (line is not None) == bool(expected), case
        assert uses.line_for_fail_on(pattern, path) == line, case
        assert uses.line_for_signature(pattern, path) == line, case
        # The first look is at whole lines, and cannot know what follows them.
        early = uses.line_in_one_search(pattern, seen[: whole.rfind("\n") + 1])
        assert uses.is_ready(pattern, path) in (line is not None, bool(line or early)), case
        found = uses.found_for_metrics(pattern, path)
        if metric_patterns._spans_lines(expression) or not any("\n" in match[0] for match in expected):
            assert found == [(seen.count("\n", 0, m.start()) + 1, m[0]) for m in expected], case
        else:
            assert not any("\n" in piece.strip() for _, piece in found), case
            assert found or "\n" in expected[0][0].strip(), case
    assert 50 < matched < 150


@pytest.mark.parametrize(
    ("pattern", "data", "line"),
    [
        ("mismatches [[:digit:]]+", b"mismatches d]\nmismatches 12\n", 2),
        ("^[[:upper:]][[:alpha:]]+[[:blank:]][[:punct:]]$", "échec !\nÉchec\t!\n".encode(), 2),
        ("^[^[:graph:]][[:print:]][[:^alnum:]]", b"abc\n a1\n a-\n", 3),
        ("[[:lower:]-]{3}[[:cntrl:]]", b"A-b\t\na-b\t\n", 2),
        ("x{e}", b"y\nx{e}\n", 2),
        ("[[(]x[|&&~~]", b"ok\n[x&\n", 2),
        ("a++a|b", b"aaa\nb\n", 2),
        (r"(?>a|ab)(c)\1", b"abcc\nacc\n", 2),
        (r"(a)*+(b)(?(2)c|d)\2", b"abdb\nabcb\n", 2),
        ("^(?i)fatal", b"not fatal\nFATAL\n", 2),
        ("(?x) a \\  b  # [not a set\n c", b"abc\na bc\n", 2),
        ("(?i)kiss", "ok\n\u212a\u0130\u017fs\n".encode(), 2),
        (r"^\w+$", "e\u0301\né²\n".encode(), 2),
        (r"nan\s", b"nano\nloss nan\nok\n", 2),
        (r"\Wnan", b"banana\nnan\n", 2),
        ("^50%$", b"go\n10%\r50%\r90%\n", 2),
        (r"a\r?\nb$", b"x\r\na\r\x1b[K\nb\r\n", 2),
        (r"Traceback[\s\S]*Error", b"ok\nTraceback\n x\nError\n", 2),
        ("^FATAL", b"\xef\xbb\xbfFATAL", 1),
        ("^FATAL", b"0: FATAL\n12:00:00 FATAL\n", None),
        ("^a.b$", b"a\xff\xffb\na\xe2\x82b\n", 2),
        ("FATAL", b"\x1b]0;FATAL\x07\n\x1b]never ended FATAL", 2),
        pytest.param(r"\Ax", b"y\n" + b"x\n" * MB, None, id="only a file has a start"),
        pytest.param("^x|x$", b"-" + b"x" * 2 * MB + b"-", None, id="a cut is no line break"),
        pytest.param("(?<!no )error", b"no error " * (MB // 4), None, id="lookbehind at a cut"),
        pytest.param(r"error\n(?!ok)", b"x" * (MB - 6) + b"error\nok\n", None, id="lookahead at a cut"),
        pytest.param(r"a\n.*\nb", b"\n" * (MB - 9) + b"a\n" + b"x" * 99_000 + b"\nb", MB - 8, id="long"),
        pytest.param("ab", b" " * (MB - 4) + b"a\x1b]8;;" + b"x " * 9000 + b"\x1b\\b", 1, id="cut code"),
    ],
)
def test_where_a_pattern_matches(tmp_path, pattern, data, line):
    path = tmp_path / "log"
    path.write_bytes(data)
    assert uses.line_for_fail_on(pattern, path) == line
    assert uses.line_for_signature(pattern, path) == line
    assert uses.is_ready(pattern, path) == (line is not None)
    found = uses.found_for_metrics(pattern, path)
    assert [number + piece.startswith("\n") for number, piece in found] == ([line] if line else [])


@pytest.mark.parametrize(
    ("pattern", "log", "expected"),
    [
        (r"t:\s*(?P<t>\d+)", "t:\n2\nt: 3\n", [(3, {})]),
        (r"t=(?P<t>\d+)\s", "t=1\nt=2 s\nt=3", [(1, {}), (2, {})]),
        (r"t=(?P<t>[^,]+)", "t=1\nt=2,\n", [(1, {}), (2, {})]),
        (r"(?P<label_op>[^:]+): (?P<t>\d++)", "a: 1 \nnoise\nb: 2\n", [(1, {"op": "a"}), (2, {"op": "b"})]),
        (r"(?P<t>\d+)\n\Z", "1\n2\n", [(2, {})]),
    ],
)
def test_a_value_comes_from_one_line(tmp_path, pattern, log, expected):
    (tmp_path / "log").write_text(log)
    metrics = metric_patterns.read_pattern(pattern, tmp_path / "log")
    assert [(metric["value"], metric["labels"]) for metric in metrics] == expected


@pytest.mark.parametrize("code", uses.CODES, ids=ascii)
def test_every_reader_ignores_every_code(tmp_path, code):
    line, path = f"{code}CUDA {code}out of memory{code}", tmp_path / "log"
    path.write_text(line + "\n")
    assert {
        plain_text(line),
        plain_bytes(line.encode()).decode(),
        probes.clean_output(line),
        one_line(line),
        next(text.lines(path)).text,
        excerpt(path, 1)[0][1],
        explain_log(path).line,
    } == {"CUDA out of memory"}


def test_a_log_that_grows_by_the_byte_reads_as_a_whole_one(tmp_path):
    data, seen = uses.random_log(random.Random(0), 40)
    path, tail = tmp_path / "log", tailing.Tail(str(tmp_path / "log"))
    with path.open("wb", buffering=0) as file:
        for byte in data:
            file.write(bytes([byte]))
            last = list(tail.windows(final=True))[-1]
    assert last.text == seen.replace("\r", "\n")


@pytest.mark.parametrize(
    ("harmless", "cause"),
    [(r"^ +probe: .*memory $", None), ("^ +probe: .*memory$", "gpu_oom"), (r"memory\s\s", None)],
)
def test_a_harmless_signature_sees_the_line_as_any_other_does(tmp_path, harmless, cause):
    (tmp_path / "log").write_text(f"  probe: {'x' * 3000} CUDA out of \x1b(Bmemory \r\n")
    finding = explain_log(tmp_path / "log", [{"regex": harmless, "cause": None, "blame": None}])
    assert (finding and finding.cause) == cause


def test_a_leading_repeat_has_its_say_in_the_node(tmp_path):
    (tmp_path / "log").write_text("link from n1 to n2 is down\n")
    signature = {"regex": r".*(?P<node>n\d).* down", "cause": None, "blame": "infra"}
    assert explain_log(tmp_path / "log", [signature]).node == "n2"
