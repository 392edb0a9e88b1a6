"""The operators example on real Slurm. It is heavy, so it runs only where BENCH_PYTHON names a PyTorch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[2] / "examples/operators/slurmgate.yaml"


def slurmgate(*arguments, **env):
    argv = [sys.executable, "-m", "slurmgate", *arguments]
    done = subprocess.run(argv, env={**os.environ, **env}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_plan_has_a_shard_for_each_back_end_testlist_and_world_size(tmp_path):
    shards = json.loads(slurmgate("plan", SUITE, "--manifest", tmp_path / "manifest.json"))["include"]
    assert sorted(shard["nodes"] for shard in shards) == [1] * 8 + [2]


@pytest.mark.skipif("BENCH_PYTHON" not in os.environ, reason="BENCH_PYTHON names no Python with PyTorch")
def test_every_case_is_answered(cluster, tmp_path):
    slurmgate("run", SUITE, "--out", tmp_path, GLOO_SOCKET_IFNAME="lo", **cluster.env)
    counts = [json.loads(path.read_text())["cases"] for path in tmp_path.glob("shards/*/*/job_event.json")]
    totals = {key: sum(count[key] for count in counts) for key in counts[0]}
    assert totals == {"requested": 43, "ok": 32, "unsupported": 11, "error": 0, "missing": 0}
