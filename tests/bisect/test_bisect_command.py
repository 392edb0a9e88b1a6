"""Whole bisections, each probe a real `slurmgate run`."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support.commits import commit, git
from support.containers import OPTIONS, Registry, needs_apptainer

SUITE = """\
jobs:
  search:
    run: bash bench.sh
    metrics:
      - {regex: 'steps=(?P<steps>\\d+)'}
    checks:
      - {metric: steps, regression: 5%, better: lower}
"""
# Every start is noted. While the file `hold` exists, commits that have a file `waits` wait.
BENCH = """\
echo "$(cat step)" >> "$SCRATCH/starts"
while [ -e waits ] && [ -e "$SCRATCH/hold" ]; do echo $$ > "$SCRATCH/waiting"; sleep 0.05; done
"""


class Project:
    def __init__(self, scratch):
        self.scratch = scratch
        self.folder = scratch / "project"
        self.commits = []
        self.processes = []

    def add(self, ending, **files):
        step = str(len(self.commits))
        files = {"slurmgate.yaml": SUITE, "bench.sh": f"{BENCH}{ending}\n", "step": step, **files}
        self.commits.append(commit(self.folder, f"Step {step}", files))

    def start(self, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", "slurmgate", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"SCRATCH": str(self.scratch)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def start_bisect(self, *arguments):
        return self.start(
            "bisect", "--git", f"{self.commits[0]}..", "--out", self.scratch / "out", *arguments
        )

    def bisect(self, *arguments, code=0):
        process = self.start_bisect(*arguments)
        note, progress = process.communicate()
        assert process.returncode == code, progress
        return note or progress

    def starts(self):
        return sorted((self.scratch / "starts").read_text().split())

    def await_waiting_job(self, bisection):
        waiting = self.scratch / "waiting"
        while not (waiting.exists() and (pid := waiting.read_text().strip())):
            assert bisection.poll() is None, bisection.communicate()
            time.sleep(0.02)
        return int(pid)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    (tmp_path / "hold").unlink(missing_ok=True)
    for process in project.processes:
        if process.poll() is None:
            process.terminate()
            process.communicate()


@pytest.fixture
def held(project):
    """Good, then bad and waiting, then bad."""
    project.add("echo steps=1")
    project.add("exit 3", waits="")
    (project.folder / "waits").unlink()
    project.add("exit 3")
    (project.scratch / "hold").touch()
    return project


def test_a_planted_slowdown_is_found_on_slurm(project, cluster):
    for steps in (100, 100, 101, 130, 130):
        project.add(f"echo steps={steps}")
    (project.folder / "bench.sh").write_text("work in progress")
    note = project.bisect("--pool", "slurm", "--repeat", "1")
    assert note.startswith(f"# First bad commit: {project.commits[3][:12]}\n")
    assert "went from 101 to 130 (+28.7%)" in note
    assert (project.scratch / "out/triage.md").read_text() == note
    assert git(project.folder, "status", "--porcelain") == "M bench.sh"
    assert cluster.live_jobs() == []

    assert project.bisect("--pool", "slurm", "--repeat", "1") == note
    assert project.starts() == ["0", "1", "2", "3", "4"]


@needs_apptainer
def test_the_first_bad_image_is_found(project):
    pool = {"scheduler": "local", "container": {"runtime": "apptainer", "options": OPTIONS}}
    job = {"image": "to-be-replaced.sif", "run": 'test "$(cat /version)" -lt 2'}
    commit(
        project.folder, "Start", {"slurmgate.yaml": json.dumps({"pools": {"p": pool}, "jobs": {"j": job}})}
    )
    with Registry() as registry:
        images = [f"{registry.address}/team/app@{registry.push(str(version))}" for version in range(4)]
        bisection = project.start("bisect", "--images", ",".join(images))
        note, progress = bisection.communicate()
    assert note.startswith(f"# First bad image: `{images[2]}`\n"), progress


def test_a_commit_that_cannot_be_probed_widens_the_answer(project):
    project.add("echo steps=1")
    project.add("exit 3", **{"slurmgate.yaml": "jobs: ["})
    project.add("exit 3")
    failed = project.start(
        "run", "--out", project.scratch / "failed", "--history", project.scratch / "history"
    )
    assert (failed.communicate(), failed.returncode)[1] == 1
    note = project.bisect("--from", project.scratch / "failed", code=75)
    assert note.startswith("# The first bad commit is one of 2\n")
    assert "the shard cannot be planned" in note
    assert "differs in its keep-suite" in project.bisect("--keep-suite", code=2)


def test_on_github_a_probe_leaves_no_secret_and_no_summary(project, monkeypatch):
    summary = project.scratch / "summary"
    for name, value in [
        ("GITHUB_ACTIONS", "true"),
        ("GITHUB_STEP_SUMMARY", summary),
        ("HF_TOKEN", "hf-made-up-value"),
    ]:
        monkeypatch.setenv(name, str(value))
    for ending in ("echo steps=1", 'echo "denied: $HF_TOKEN"; exit 3'):
        project.add(ending, **{"slurmgate.yaml": SUITE + "    secrets: [HF_TOKEN]\n"})
    assert "JobFailed" in project.bisect()
    left = [path for path in (project.scratch / "out").rglob("*") if path.is_file()]
    assert [path for path in left if b"hf-made-up-value" in path.read_bytes()] == []
    assert not summary.exists()


def test_a_signal_cancels_the_probes_and_the_same_command_goes_on(held):
    bisection = held.start_bisect()
    job = held.await_waiting_job(bisection)
    bisection.send_signal(signal.SIGTERM)
    bisection.communicate()
    assert bisection.returncode == 128 + signal.SIGTERM
    assert not os.path.exists(f"/proc/{job}/cwd")

    (held.scratch / "hold").unlink()
    assert held.commits[1][:12] in held.bisect().splitlines()[0]
    assert held.starts() == ["0", "1", "1", "2"]


def test_a_probe_that_outlives_a_killed_bisection_is_not_run_again(held):
    first = held.start_bisect()
    held.await_waiting_job(first)
    assert "another bisection is running" in held.bisect(code=2)
    first.kill()
    first.communicate()

    second = held.start_bisect()
    next(line for line in second.stderr if line.startswith("probing"))
    (held.scratch / "hold").unlink()
    assert held.commits[1][:12] in second.communicate()[0].splitlines()[0]
    assert held.starts() == ["0", "1", "2"]
    assert len(json.loads((held.scratch / "out/bisect.json").read_text())["probes"]) == 3
