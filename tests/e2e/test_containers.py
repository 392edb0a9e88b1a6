"""Apptainer through `slurmgate run`, on real Slurm, with an image from a registry on loopback."""

import json
import os
import subprocess
import sys

import pytest
from support.containers import OPTIONS, PASSWORD, USER, Registry, needs_apptainer

pytestmark = needs_apptainer

POOLS = """\
pools:
  lab:
    scheduler: ${SCHEDULER}
    container:
      runtime: apptainer
      options: %s
      cache: ${CACHE}
      registry: {user: REGISTRY_USER, password: REGISTRY_PASSWORD}
    mounts: ['${MODELS}:/models:ro']
"""


@pytest.fixture
def registry():
    with Registry(private=True) as registry:
        registry.digest = registry.push("one")
        yield registry


@pytest.fixture
def run(tmp_path, cluster, registry):
    def run(jobs, *, expect=0, scheduler="slurm"):
        for name in ("suite", "models", "node"):
            (tmp_path / name).mkdir()
        (tmp_path / "models/weights").write_text("42")
        (tmp_path / "suite/slurmgate.yaml").write_text(POOLS % json.dumps(OPTIONS) + jobs)
        env = {
            **os.environ,
            **cluster.env,
            "SCHEDULER": scheduler,
            "IMAGE": registry.image,
            "CACHE": str(tmp_path / "cache"),
            "MODELS": str(tmp_path / "models"),
            "APPTAINER_TMPDIR": str(tmp_path / "node"),
            "REGISTRY_USER": USER,
            "REGISTRY_PASSWORD": PASSWORD,
            "HF_TOKEN": "hf_only_for_the_job",
        }
        argv = [sys.executable, "-m", "slurmgate", "run", "--out", tmp_path / "out"]
        done = subprocess.run(argv, cwd=tmp_path / "suite", env=env, capture_output=True, text=True)
        assert done.returncode == expect, done.stdout + done.stderr
        written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        for secret in (PASSWORD, env["HF_TOKEN"]):
            assert not any(
                secret.encode() in data for data in [*written, (done.stdout + done.stderr).encode()]
            )
        return [json.loads(path.read_text()) for path in tmp_path.glob("out/shards/*/*/job_event.json")]

    return run


def logs(tmp_path, name):
    return [path.read_text() for path in tmp_path.glob(f"out/shards/*/*/try-*/{name}.log")]


@pytest.mark.parametrize("scheduler", ["slurm", "local"])
def test_jobs_race_for_one_image_and_run_in_it(run, registry, tmp_path, scheduler):
    jobs = """\
jobs:
  serve:
    matrix: {size: ['a,b', '$(c)']}
    image: ${IMAGE}
    env: {MODE: ours}
    secrets: [HF_TOKEN]
    probes: {version: cat /version, broken: no-such-command}
    run: echo "$size $MODE $KEPT $(cat /models/weights) $HF_TOKEN"
"""
    records = run(jobs, scheduler=scheduler)
    assert sorted(logs(tmp_path, "run")) == [f"{size} ours from-image 42 ***\n" for size in ("$(c)", "a,b")]
    assert sum("imported as" in log for log in logs(tmp_path, "image")) == 1
    for record in records:
        (facts,) = record["environment"].values()
        assert (facts["version"], facts["broken"]) == ("one", "unknown")
        assert facts["image"] == f"{registry.image}@{registry.digest}"


def test_steps_share_a_container_on_each_node_until_the_job_ends(run, tmp_path):
    jobs = """\
jobs:
  train:
    image: ${IMAGE}
    nodes: 2
    steps:
      install: {tasks: 1, run: 'echo "$RANK" >/installed'}
      train: {tasks: 2, run: 'echo "rank $RANK of $WORLD_SIZE sees $(cat /installed)"'}
"""
    run(jobs)
    (log,) = logs(tmp_path, "train")
    assert sorted(log.splitlines()) == [f"rank {rank} of 4 sees {rank // 2}" for rank in range(4)]
    assert not list((tmp_path / "node").iterdir())


@pytest.mark.parametrize(("status", "code", "blame", "tries"), [(404, 1, "user", 1), (429, 75, "infra", 2)])
def test_only_the_registrys_own_failure_is_retried(run, registry, status, code, blame, tries):
    registry.status = status
    (record,) = run("jobs:\n  a: {image: '${IMAGE}', run: 'true', retry: {wait: 0s}}\n", expect=code)
    error = record["error"]
    assert (error["type"], error["cause"], error["blame"]) == ("ImageError", "container", blame)
    assert error["evidence"] == f"try-{tries}/image.log"


def test_a_container_reads_the_outputs_that_it_needs_and_cannot_change_them(run):
    jobs = """\
jobs:
  a: {run: 'echo 7 > "$SLURMGATE_OUT/n"'}
  b:
    needs: a
    image: ${IMAGE}
    run: cd "$SLURMGATE_NEEDS/a"; [ "$(cat n)" = 7 ] && ! echo 8 > n
"""
    assert len(run(jobs)) == 2


def test_shards_take_turns_in_a_container_that_setup_has_prepared(run, tmp_path):
    jobs = """\
jobs:
  serve:
    matrix: {conc: [1, 2]}
    share: [conc]
    image: ${IMAGE}
    setup: {install: echo engine >/installed}
    services:
      server: {run: 'echo "$(cat /installed) $$ $RANDOM" >"$SLURMGATE_OUT/up"; cat "$SLURMGATE_OUT/up"; sleep 300', ready: {log: engine}}
    run: cat /installed "$SLURMGATE_SHARED/up" "$SLURMGATE_OUT/up"; echo "$conc" >"$SLURMGATE_OUT/own"
"""  # noqa: E501
    assert len(run(jobs)) == 2
    [up] = set(logs(tmp_path, "server"))
    assert logs(tmp_path, "run") == [f"engine\n{up}{up}"] * 2
    assert sorted(path.read_text() for path in tmp_path.glob("out/shards/*/*/try-1/out/own")) == [
        "1\n",
        "2\n",
    ]
    assert not list((tmp_path / "node").glob("*_slurmgate-*"))
