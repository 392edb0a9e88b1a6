"""Whole logs: which of several signs decides."""

import io
import json
import os
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.verdict import lines
from slurmgate.verdict.excerpt import excerpt
from slurmgate.verdict.explain import explain_log
from slurmgate.verdict.scan import scan
from slurmgate.verdict.tracebacks import traceback_at

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
STALE = "OSError: [Errno 116] Stale file handle"
PORT = "OSError: [Errno 98] Address already in use"
BUSY = "requests.exceptions.HTTPError: 503 Server Error: Unavailable for url: https://huggingface.co/a"
FABRIC = "n1:7:9 [2] NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4> with error 12"
WATCHDOG = "[rank0]:[E101 ProcessGroupNCCL.cpp:6] Watchdog caught collective operation timeout"
CHILD = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
TIME = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 1 DUE TO TIME LIMIT ***"
CHAIN = ["", "The above exception was the direct cause of the following exception:", ""]
STEPS = [f"step {number} loss 2.5" for number in range(3)]


def traceback(exception, prefix="", source="main()"):
    frames = ["Traceback (most recent call last):", '  File "a.py", line 1, in <module>', f"    {source}"]
    return [prefix + line for line in (*frames, exception)]


def interleaved(*logs):
    return [line for group in zip(*logs, strict=True) for line in group]


@pytest.fixture
def write(tmp_path):
    def write(log):
        path = tmp_path / "job.log"
        path.write_bytes(log if isinstance(log, bytes) else "\n".join(log).encode() + b"\n")
        return path

    return write


# The log, the cause, and how the deciding line ends.
LOGS = {
    "the last line of a traceback": (traceback("KeyError: 'a'"), "user_code", "'a'"),
    "an exception of any name": (traceback("a.BadShape: 3"), "user_code", "3"),
    "an unknown prefix": (traceback("KeyError: 1", "<a> ", "raise E(GPU is lost)"), "user_code", "Error: 1"),
    "quoted source": (traceback("KeyError: 1", source="fail(GPU is lost)"), "user_code", "KeyError: 1"),
    "an exception after a busy port": ([PORT, "on port 2", *traceback("ValueError: 3")], "user_code", "3"),
    "a server without its port": ([PORT, *traceback("RuntimeError: no server")], "port_in_use", PORT),
    "the end of a chain": (
        [*traceback("KeyError: 1"), *CHAIN, *traceback("ValueError: 2")],
        "user_code",
        "2",
    ),
    "a cause early in a chain": ([*traceback(BUSY), *CHAIN, *traceback("OSError: no")], "download", BUSY),
    "a cause late in a chain": ([*traceback("KeyError: 1"), *CHAIN, *traceback(STALE)], "filesystem", STALE),
    "a cause in the message": (
        [*traceback("RuntimeError: import failed because of:"), "[Errno 5] Input/output error"],
        "filesystem",
        "output error",
    ),
    "before its consequences": ([*traceback(ECC), WATCHDOG, *traceback(CHILD), TIME], "gpu_hardware", ECC),
    "after its consequences": ([WATCHDOG, *traceback(CHILD), *traceback(ECC)], "gpu_hardware", ECC),
    "a dead rank upsets the fabric": (
        [*traceback("ValueError: 1", "[rank1]: "), *STEPS, FABRIC],
        "user_code",
        "ValueError: 1",
    ),
    "cleanup fails too": ([*traceback("AssertionError"), *STEPS, STALE], "user_code", "AssertionError"),
    "interleaved ranks": (
        interleaved(traceback("RuntimeError: Connection closed by peer", "0: "), traceback(ECC, "1: ")),
        "gpu_hardware",
        ECC,
    ),
    "a retried download": ([BUSY, "Retrying in 2s", *traceback("KeyError: 1")], "user_code", "1"),
    "a download that mended": ([*traceback(BUSY), "Download complete", "KeyError: 1"], "user_code", "1"),
    "a complaint, then an assertion": (
        ["HTTP Error 503 from https://huggingface.co/a", *traceback("AssertionError: low")],
        "user_code",
        "low",
    ),
    "retries run out": ([BUSY, "Retrying in 2s", *traceback(BUSY + "/b")], "download", "/b"),
    "pip gives up": (
        [
            "WARNING: Retrying after 'ResponseError('too many 503 error responses')': /simple/a/",
            "ERROR: Could not find a version that satisfies the requirement a (from versions: none)",
            "ERROR: No matching distribution found for a",
        ],
        "download",
        "/simple/a/",
    ),
    "no address is left": (
        ["[W a.cpp:1] (errno: 98 - Address already in use)", "[E a.cpp:2] failed to listen on any address"],
        "port_in_use",
        "use)",
    ),
    "a flood of warnings": ([f"{STALE}, retrying"] * 300 + [STALE], "filesystem", "handle"),
    "a survived fault": ([*traceback(STALE), *STEPS, *traceback("KeyError: 1")], "user_code", "1"),
    "a survived exception": ([*traceback("ImportError: a"), *STEPS, ECC], "gpu_hardware", ECC),
    "a long survived exception": ([*traceback("ImportError: a"), *["load"] * 200, TIME], "time_limit", "***"),
    "a killed worker": (
        [
            *traceback("_queue.Empty"),
            *CHAIN,
            *traceback("RuntimeError: DataLoader worker (pid 7) exited unexpectedly"),
            "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0",
        ],
        "host_oom",
        "7.0",
    ),
    "pyxis explains last": (
        [
            "slurmstepd: error: pyxis: failed to import docker image",
            "slurmstepd: error: pyxis:     [ERROR] URL https://nvcr.io/v2/a returned error code: 502",
        ],
        "container",
        "502",
    ),
    "only consequences": ([WATCHDOG, *traceback(CHILD)], None, "timeout"),
}


@pytest.mark.parametrize("name", LOGS)
def test_the_first_cause_decides(write, name):
    log, cause, ending = LOGS[name]
    finding = explain_log(write(log))
    assert finding.cause == cause
    assert finding.line.endswith(ending)
    assert finding.line == log[finding.line_number - 1]


@pytest.mark.parametrize(
    "log",
    [
        [],
        [BUSY, "Retrying in 2s", *STEPS],
        ["upload: No space left on device", *STEPS],
        [*traceback(STALE), *STEPS, "Training complete"],
        ["Exception ignored in: <function A.__del__>", *traceback(STALE)],
        traceback(STALE, "WARNING 01-01 00:00:00 [a.py:1] "),
        [BUSY, "Retrying in 2s", *["load"] * 9, "the probe failed after 3 s, as it should"],
    ],
)
def test_a_job_that_went_on_has_no_finding(write, log):
    assert explain_log(write(log)) is None


@pytest.mark.parametrize(
    ("log", "node"),
    [
        (["*** JOB 7 ON n1 CANCELLED AT 1 DUE TO NODE FAILURE ***", "srun: error: Node failure on n2"], "n2"),
        (["slurmstepd-n1: error: *** JOB 7 ON n1 CANCELLED AT 1 DUE TO NODE FAILURE ***"], None),
        (["Jan  1 00:00:00 gpu-07 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1"], "gpu-07"),
        ([FABRIC], "n1"),
        ([f"node01: {ECC}"], "node01"),
        ([f"9: {ECC}", "srun: error: n1: tasks 0-7: Aborted", "srun: error: n2: tasks 8-15: Aborted"], "n2"),
        (["srun: error: n1: task 0: Out Of Memory"], None),
    ],
)
def test_the_implicated_node(write, log, node):
    assert explain_log(write(log)).node == node


@pytest.mark.parametrize("offset", [-30, -10, 0, 700])
def test_an_endless_line_is_searched_throughout(write, offset):
    before = b"x" * (2 * lines.BLOCK_SIZE + offset)
    finding = explain_log(write(b"\xff\xfe\x00\n" + before + b" GPU has fallen off the bus " + before))
    assert (finding.cause, finding.line_number) == ("gpu_hardware", 2)
    assert "fallen off the bus" in finding.line
    assert len(finding.line) <= lines.LONGEST_SHOWN


@pytest.mark.parametrize("unit", [b"x", b"step 1 of a run that goes well, at its usual speed\n"])
def test_memory_does_not_grow_with_the_log(write, unit):
    path = write(unit * (8_000_000 // len(unit)))
    tracemalloc.start()
    try:
        assert explain_log(path) is None
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


PIECES = st.sampled_from([line.encode() for log, _, _ in LOGS.values() for line in log if line != "load"])


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(PIECES | st.binary(max_size=20), max_size=25), st.integers(1, 400))
def test_where_a_block_ends_changes_nothing(pieces, shift):
    log = b"\n".join(pieces)
    padding = b"\0" * (lines.BLOCK_SIZE - shift)
    assert scan(io.BytesIO(padding + b"\n" + log)) == scan(io.BytesIO(b"\n" + log))


def signature(regex, cause=None, blame=None):
    return {"regex": regex, "cause": cause, "blame": blame}


def test_a_flood_of_warnings_hides_no_failure(write):
    count = 3 * lines.BLOCK_SIZE // 40
    flood = [f"WARNING: ValueError: sample {number} is too long" for number in range(count)]
    finding = explain_log(write([*flood, "ValueError: sample 7 is too long"]))
    assert (finding.cause, finding.line_number) == ("user_code", count + 1)


def test_a_custom_signature_outranks_the_table(write):
    log = write(["+ echo licence down on a", "KeyError: 1", "0: \x1b[31mlicence down on n3\r"])
    finding = explain_log(log, [signature(r"licence down on (?P<node>\w+)$", "download", "infra")])
    assert (finding.cause, finding.retriable, finding.line_number, finding.node) == (
        "download",
        True,
        3,
        "n3",
    )


def test_a_custom_signature_can_call_a_line_harmless(write):
    assert explain_log(write([STALE, TIME]), [signature("Errno 116")]).cause == "time_limit"


def test_a_runaway_pattern_is_left_out_and_named(write, caplog):
    custom = [signature("(a+)+$", "download", "infra"), signature("full", "filesystem", "infra")]
    assert explain_log(write(["a" * 80 + "!", "full"]), custom).cause == "filesystem"
    assert "(a+)+$" in caplog.text


def test_a_missing_log_says_nothing(tmp_path):
    assert explain_log(tmp_path / "none") is None
    assert excerpt(tmp_path / "none", 1) == []


@pytest.mark.parametrize(
    ("target", "first"), [(None, 99_993), (1, 1), (50_000, 49_995), (100_000, 99_993), (10**6, 99_993)]
)
def test_an_excerpt_lies_around_its_line(write, target, first):
    path = write([f"line {number}" for number in range(1, 100_001)])
    assert excerpt(path, target, 8) == [(number, f"line {number}") for number in range(first, first + 8)]


def test_an_excerpt_is_clean(write):
    path = write(b"\xef\xbb\xbf\x1b[1ma\x1b[0m\r\n\n1%\r99%\n\xff\x07\n" + b"x" * 1_000_000 + b"\nend")
    assert excerpt(path, 4) == [(1, "a"), (3, "99%"), (4, "\ufffd"), (5, "x" * 497 + "..."), (6, "end")]


def run(*arguments, log="", **environ):
    argv = [sys.executable, "-m", "slurmgate", "explain", *arguments]
    return subprocess.run(argv, input=log, capture_output=True, text=True, env=os.environ | environ)


def test_the_command_prints_json():
    facts = {
        "cause": None,
        "blame": None,
        "retriable": False,
        "line": None,
        "line_number": None,
        "node": None,
    }
    assert json.loads(run("-", "--json", log="fine").stdout) == facts
    facts |= {"cause": "gpu_hardware", "blame": "infra", "retriable": True, "line": ECC, "line_number": 1}
    assert json.loads(run("-", "--json", log=ECC).stdout) == facts


def test_the_command_speaks_in_words_without_secrets(write):
    said = run(write(["token hf_abcdefgh", FABRIC]), HF_TOKEN="hf_abcdefgh").stdout
    assert "failed on n1 (interconnect).\nBlame: infra." in said
    assert f"       1  token ***\n>      2  {FABRIC}" in said


def test_the_command_takes_signatures_from_a_suite(tmp_path):
    suite = tmp_path / "suite.yaml"
    suite.write_text("name: a\nsignatures: [{regex: no licence, blame: infra}]\njobs: {a: {run: 'true'}}\n")
    assert json.loads(run("-", "--json", "--suite", suite, log="no licence").stdout)["blame"] == "infra"


def test_the_command_refuses_a_missing_log(tmp_path):
    done = run(tmp_path / "none")
    assert (done.returncode, "does not exist" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("cause", "given", "blame"),
    [
        ("gpu_hardware", None, "infra"),
        ("gpu_hardware", "user", "user"),
        ("download", None, "user"),
        ("mine", None, "user"),
    ],
)
def test_a_signatures_cause_brings_its_blame(write, cause, given, blame):
    assert explain_log(write(["too hot"]), [{"regex": "hot", "cause": cause, "blame": given}]).blame == blame


def test_a_traceback_is_its_own_lines_and_its_chain(write):
    chain = [*traceback("KeyError: 1", "0: "), f"0: {CHAIN[1]}", *traceback(STALE, "0: ")]
    log = write([*traceback("ValueError: 2", "0: "), "0:   diverged", chain[0], "1: other", *chain[1:]])
    assert traceback_at(log, 1).splitlines() == traceback("ValueError: 2", "0: ")
    assert traceback_at(log, 5) == ""
    assert traceback_at(log, 6).splitlines() == traceback_at(log, 15).splitlines() == chain


def test_utf_16_in_a_log_is_not_made_plain(tmp_path):
    (tmp_path / "run.log").write_bytes(
        b"start\n" + "token zq81hfk20dkw77\n".encode("utf-16-le") + b"\0\0end\n"
    )
    assert excerpt(tmp_path / "run.log", None) == [(1, "start"), (3, "end")]
