"""The exit code stays true whatever becomes of the standard streams."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def call(tmp_path):
    (tmp_path / "passes.yaml").write_text("jobs: {a: {run: echo fine}}")
    (tmp_path / "fails.yaml").write_text("jobs: {a: {run: exit 4}}")
    reader, no_reader = os.pipe()
    os.close(reader)

    def call(line):
        return subprocess.run(
            ["bash", "-c", f'"$0" -m slurmgate {line.replace("NO_READER", str(no_reader))}', sys.executable],
            cwd=tmp_path,
            env={**os.environ, "PYTHONUNBUFFERED": ""},
            pass_fds=[no_reader],
            capture_output=True,
            text=True,
        )

    yield call
    os.close(no_reader)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--help >&NO_READER", 141),
        ("run passes.yaml --dry-run >&NO_READER", 141),
        ("run passes.yaml 2>&NO_READER", 0),
        ("run fails.yaml 2>&NO_READER", 1),
        ("run missing.yaml 2>&NO_READER", 2),
        ("run --no-such-flag 2>&NO_READER", 2),
        ("run passes.yaml <&- >&- 2>&-", 0),
    ],
)
def test_nobody_reads(call, line, code):
    done = call(line)
    assert (done.returncode, done.stderr) == (code, "")


def test_a_full_disk_is_no_fault_of_slurmgates(call):
    done = call("--version >/dev/full")
    assert done.returncode == 69
    assert done.stderr == "cannot write: No space left on device. Make room, and repeat the command\n"


def test_a_mistyped_command_gets_a_suggestion(call):
    assert "Did you mean 'status'?" in call("staus").stderr
