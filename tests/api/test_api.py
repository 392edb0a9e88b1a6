import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slurmgate import api
from slurmgate.cli.main import exit_code_of

SUITE = """\
jobs:
  good:
    matrix: {size: [1, 2]}
    run: |
      echo "$size" >> ran
      echo '{"metrics": {"speed": '"${size%%,*}"'}, "labels": {"phase": "warm"}}' >> "$SLURMGATE_RESULTS"
  bad:
    run: 'echo "RuntimeError: shapes differ, ${A_TOKEN:-}"; exit 3'
    secrets: [A_TOKEN]
"""
SECRET = {"A_TOKEN": "hunter2-hunter2"}


@pytest.fixture(autouse=True)
def _suite_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("slurmgate.yaml").write_text(SUITE)


def ran():
    return sorted(Path("ran").read_text().split())


def test_a_run_gives_records_values_and_reports_and_leaves_the_process_as_it_was(capfd):
    before = dict(os.environ), signal.getsignal(signal.SIGINT)
    result = api.run(select="good", env={"EXTRA": "1"})
    result.assert_passed()
    assert result and result.passed and result.exit_code == 0
    assert result.values("speed", job="good", phase="warm") == [1, 2]
    assert result.values("speed", size=2) == [2]
    with pytest.raises(LookupError, match="the run has duration_s, speed"):
        result.values("speed", size=3)
    assert (result.out / "report.html").exists()
    assert sorted(record["shard"] for record in api.events(result.out)) == sorted(
        record["shard"] for record in result.records
    )
    assert (dict(os.environ), signal.getsignal(signal.SIGINT)) == before
    assert capfd.readouterr() == ("", "")


def test_a_failure_is_false_and_explains_itself():
    result = api.run(env=SECRET)
    assert not result and result.exit_code == api.ExitCode.WORKLOAD_FAILED
    assert "1 of 3 failed; bad-" in repr(result)
    with pytest.raises(AssertionError) as raised:
        result.assert_passed()
    assert all(part in str(raised.value) for part in ("JobFailed", "shapes differ, ***", "blame", "run.log"))
    assert "hunter2" not in str(raised.value)


def test_the_same_out_resumes_and_the_next_attempt_repeats_only_the_failure():
    for attempt in (None, None, "next"):
        assert api.run(out="out", env=SECRET, attempt=attempt).exit_code == 1
    assert ran() == ["1", "2"]
    assert (len(api.events("out")), len(api.events("out", latest=True))) == (4, 3)


@pytest.mark.parametrize("env", [{}, {"GITHUB_RUN_ID": "7", "GITHUB_ACTIONS": "true"}], ids=["desk", "ci"])
def test_calls_from_threads_keep_apart(cluster, env):
    def run(size):
        return api.run(select=["good"], matrix={"size": [size, size + 10]}, pool="slurm", env=env)

    with ThreadPoolExecutor() as threads:
        results = list(threads.map(run, [3, 4]))
    assert [result.values("speed") for result in results if result] == [[3, 13], [4, 14]]
    assert ran() == ["13", "14", "3", "4"]


def test_a_plan_is_the_command_s():
    planned = api.plan(matrix={"size": ["1,5", 2.5, True]}, manifest="api.json", run_id="r")
    sizes = [shard["point"]["size"] for shard in planned["shards"] if shard["job"] == "good"]
    assert list(map(str, sizes))[:2] == ["1,5", "2.5"]
    command = ["plan", "--manifest=cli.json", "--run-id=r", r"--set=size=1\,5,2.5,true"]
    subprocess.run([sys.executable, "-m", "slurmgate", *command], check=True)
    assert planned == json.loads(Path("api.json").read_text()) == json.loads(Path("cli.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"suite": "nope.yaml"}, "no such suite"),
        ({"select": "nope"}, "nope"),
        ({"matrix": {"size": []}}, "size has no value"),
        ({"attempt": 0}, "from 1 up"),
        ({"select": "good", "record": True}, "history"),
        ({"select": "good", "pool": "slurm", "env": {"PATH": "/nowhere"}}, "not on PATH"),
    ],
    ids=str,
)
def test_bad_input_raises(arguments, said):
    with pytest.raises(api.InputError, match=said):
        api.run(**arguments)


def test_events_of_a_missing_folder_is_an_error_and_not_an_empty_list():
    with pytest.raises(api.InputError, match="nope"):
        api.events("nope")


def test_importing_the_package_imports_nothing_else():
    code = "import sys, slurmgate; print(*(name for name in sys.modules if name.startswith('slurmgate')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["slurmgate"]


def test_the_example_passes_on_slurm(cluster):
    example = Path(__file__).parents[2] / "examples" / "pytest-api"
    argv = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", example]
    done = subprocess.run(argv, env={**os.environ, "POOL": "slurm"}, capture_output=True, text=True)
    assert "6 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("env", [{"RC": 3}, {"RC": None}, {"RC": "a\0"}, {"A=B": "c"}, {1: "c"}])
def test_a_variable_that_no_process_can_have_is_refused(env):
    for call in (api.run, api.plan):
        with pytest.raises(api.InputError, match="env: "):
            call(select="good", env=env)


@pytest.mark.parametrize(
    ("code", "kind"), [(errno.ENOSPC, api.NoVerdictError), (errno.EACCES, api.InputError)]
)
def test_a_full_disk_is_no_bad_usage(monkeypatch, code, kind):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("slurmgate.plan.manifest.write_json", refuse)
    with pytest.raises(kind, match=r"manifest\.json: cannot be written"):
        api.run(select="good")
    assert exit_code_of(["run", "--select", "good"]) == kind.exit_code


def test_a_replayed_verdict_says_that_nothing_ran():
    said = [api.run(select="good", out="out").summary for _ in range(2)]
    assert ["Nothing ran" in summary for summary in said] == [False, True]
