import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.agent import Try, pattern, step

from slurmgate.agent.logs.matching import Pattern
from slurmgate.agent.logs.tailing import Tail
from slurmgate.agent.logs.windows import CHUNK_BYTES, Window

EXPLOSIVE = pattern("(a+)+$")
EXPLODE = "echo aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab"


def matches(tail, regex, final=False):
    found = []
    for window in tail.windows(final):
        offset = Pattern(regex).find(window)
        found += (
            []
            if offset is None
            else [(window.line_number_at(offset), "".join(window.line_at(offset)).encode())]
        )
    return found


@pytest.mark.parametrize(
    ("data", "regex", "expected"),
    [
        (b"ok\nloss=nan\n", r"^loss=nan$", (2, b"loss=nan")),
        (b"ok\r\nloss=nan\r\n", r"nan$", (2, b"loss=nan")),
        (b"ok\n10%\r20% NaN\r30%\r", r"(?i)^20% nan", (2, b"20% NaN")),
        (b"\x1b[31mfatal\x1b[0m: no\n", r"fatal: no", (1, b"fatal: no")),
        (b"\xff\xfe\n\xc3\xa9chec\n", r"^\wchec", (2, "échec".encode())),
        (b"a\nTraceback\n x\nError\n", r"(?s)Traceback.*Error", (2, b"Traceback")),
        (b"a\n\nError\n", r"\s+Error", (3, b"Error")),
        pytest.param(b"x" * 90000 + b"\nthe end\n", r".*end", (2, b"the end"), id="long"),
        pytest.param(
            b"y\n" * (CHUNK_BYTES // 2 - 1) + b"a\nb\n", r"a\nb", (CHUNK_BYTES // 2, b"a"), id="chunks"
        ),
    ],
)
def test_what_matches_and_where(tmp_path, data, regex, expected):
    (tmp_path / "log").write_bytes(data)
    assert matches(Tail(str(tmp_path / "log")), regex) == [expected]


def test_a_windows_start_is_not_a_lines(tmp_path):
    (tmp_path / "log").write_bytes(b"-" + b"x" * 2 * CHUNK_BYTES)
    assert matches(Tail(str(tmp_path / "log")), "^x", final=True) == []


def test_an_unfinished_line_gets_one_look_to_finish(tmp_path):
    path, tail = tmp_path / "log", Tail(str(tmp_path / "log"))
    path.write_text("errors: 1")
    assert matches(tail, "errors: 1$") == []
    path.write_text("errors: 10\nerrors: 1")
    assert matches(tail, "errors: 1$") == []
    assert matches(tail, "errors: 1$") == [(2, b"errors: 1")]


ATOMS = st.sampled_from(
    ["a", "b", "ab", "B", ".", ".*", "b?", "a+", "(a|bb)", "(?i:A)", "(ab|)", "|", "^", "\\n"]
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.sampled_from(["", "(?i)", "(?s)"]),
    st.lists(ATOMS, min_size=1, max_size=4),
    st.text("abAB\n", max_size=8),
)
def test_shortcuts_never_change_the_answer(flags, atoms, text):
    regex = flags + "".join(atoms)
    found = Pattern(regex).find(Window(text.encode(), 0, None, int))
    match = re.search(regex, text, re.MULTILINE)
    after_the_last_line = match and match.start() == len(text) and text[-1:] in "\n"
    assert (found is not None) == bool(match and not after_the_last_line)


@pytest.mark.parametrize("ending", ["sleep 300", "exit 0", "exit 3"])
def test_a_match_fails_the_job_however_the_step_ends(tmp_path, ending):
    steps = step(f"echo fine; printf 'data was truncated'; {ending}", "a"), step("true", "b")
    job = Try(tmp_path, *steps, fail_on=[pattern("never"), pattern("was trunc", blame="infra")]).run()
    assert job.statuses == ["failed", "skipped"]
    expected = {
        "kind": "pattern",
        "log": "a.log",
        "line": "data was truncated",
        "line_number": 2,
        "blame": "infra",
    }
    assert expected.items() <= job.failure.items()


@pytest.mark.parametrize("blame", ["infra", None])
def test_a_match_that_blames_the_user_outranks_an_earlier_one(tmp_path, blame):
    rules = [pattern("flap", blame=blame), pattern("NaN", blame="user")]
    assert Try(tmp_path, "printf 'flap\\nNaN\\n'; sleep 300", fail_on=rules).run().failure["line"] == "NaN"


def test_a_match_ends_the_job_though_none_outranks_it(tmp_path):
    rules = [pattern("flap", blame="infra"), pattern("NaN", blame="user")]
    assert Try(tmp_path, "echo flap; sleep 300", fail_on=rules).run().failure["blame"] == "infra"


@pytest.mark.parametrize(
    ("file", "log"),
    [("run.log", "run.log"), ("*.log", "run.log")]
    + [(file, "out/a/b/w") for file in ("a/", "a", "out/a/*/w", "$SLURMGATE_OUT/a/b/w")],
)
def test_a_file_is_a_log_or_a_folder_too(tmp_path, file, log):
    script = 'mkdir -p "$SLURMGATE_OUT/a/b"; echo FATAL | tee "$SLURMGATE_OUT/a/b/w"'
    assert Try(tmp_path, script, fail_on=[pattern("FATAL", file)]).run().failure["log"] == log


def test_a_file_that_never_comes_is_warned_of(tmp_path):
    rules = [pattern("FATAL", "late.txt"), pattern("FATAL", "never.txt"), pattern("absent", "run.log")]
    job = Try(tmp_path, "echo FATAL; touch late.txt", fail_on=rules).run()
    assert job.code == 0
    assert job.result["warnings"] == ["fail_on 'FATAL' watched nothing: no log or file matched 'never.txt'"]


def test_a_command_is_not_its_own_output(tmp_path):
    assert Try(tmp_path, "true || echo FATAL", fail_on=[pattern("FATAL")]).run().code == 0


@pytest.mark.parametrize(("folder", "log"), [('"$SLURMGATE_OUT"', "out/logs/w.log"), (".", None)])
def test_files_that_the_workload_writes(tmp_path, folder, log):
    script = f'mkdir {folder}/logs; echo "FATAL $S" >{folder}/logs/w.log; sleep 300'
    job = Try(tmp_path, script, fail_on=[pattern("FATAL", "**/*.log")], secrets={"S": "hunter2"}).run()
    assert (job.failure["log"], job.failure["line"]) == (log or "run.log", "FATAL ***")
    assert "logs/w.log" in job.failure["message"]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("echo FATAL >other.txt", 0),
        ("echo fine >>old.log", 0),
        ("mkdir -p o/attempt-1/try-1; echo FATAL >o/attempt-1/try-1/other.log", 0),
        ("echo FATAL >>old.log", 1),
        ("echo FATAL >old.log", 1),
        ("echo 'FATAL again' >old.log", 1),
    ],
)
def test_only_this_jobs_writing_counts(tmp_path, script, code):
    job = Try(tmp_path, script, fail_on=[pattern("FATAL", "**/*.log")])
    (job.cwd / "old.log").write_text("FATAL\n")
    assert job.run().code == code


def test_a_pattern_that_cannot_be_finished_is_no_pass(tmp_path):
    job = Try(tmp_path, EXPLODE, fail_on=[EXPLOSIVE]).run()
    assert (job.failure["kind"], job.failure["blame"]) == ("pattern", "user")
    assert "could not be finished" in job.failure["message"]


def test_a_slow_pattern_holds_up_no_other(tmp_path):
    job = Try(tmp_path, f"{EXPLODE}; echo FATAL; sleep 300", fail_on=[EXPLOSIVE, pattern("FATAL")]).run()
    assert job.failure["line"] == "FATAL"


def test_a_slow_pattern_holds_up_neither_limit_nor_cancellation(tmp_path):
    limited = Try(tmp_path / "a", f"{EXPLODE}; sleep 300", fail_on=[EXPLOSIVE], time_s=1).run()
    assert limited.failure["kind"] == "time_limit"
    cancelled = Try(tmp_path / "b", f"{EXPLODE}; sleep 0.8; echo on; sleep 300", fail_on=[EXPLOSIVE]).start()
    cancelled.await_text("on").process.terminate()
    assert cancelled.finish().failure["kind"] == "signal"
