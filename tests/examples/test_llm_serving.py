"""The llama-server example. The heavy tests download gigabytes, once, into $LLM_SERVING_HOME."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.project import wait_for

EXAMPLE = Path(__file__).parents[2] / "examples/llm-serving"
PATIENCE_S = 1800


@pytest.fixture
def start(user):
    """Starts the example's one command."""
    started = []

    def start(*arguments, **env):
        env = {**os.environ, **user.env, **env}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        argv = [EXAMPLE / "run.sh", "--out", user.out, *arguments]
        started.append(subprocess.Popen(argv, cwd=user.folder, env=env, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()


def server_of(out):
    """The llama-server whose job writes below `out`."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ours = f"SLURMGATE_OUT={out}/".encode() in (process / "environ").read_bytes()
            if is_ours and (process / "comm").read_text() == "llama-server\n":
                return int(process.name)
    raise AssertionError("the server is not running")


def test_each_mode_has_its_own_steps(user):
    plan = user.run(EXAMPLE / "slurmgate.yaml", "--dry-run", env={"LLM_SERVING_HOME": "/tools"}).expect(0)
    steps = {
        re.search(r"mode=(\w+)", shard)[1]: [name for name in ("load", "score") if f"# {name}\n" in shard]
        for shard in plan.stdout.split("-- serve-")[1:]
        if "# the same commands" not in shard
    }
    assert steps == {"performance": ["load"], "evaluation": ["score"], "stress": ["load", "score"]}
    assert "5 shards in 1 shared allocation" in plan.stdout


def test_the_hypothesis_test_counts_the_samples_that_the_task_has():
    questions = list(map(json.loads, (EXAMPLE / "task/capitals.jsonl").read_text().splitlines()))
    assert (
        f"samples: {len({each['country'] for each in questions})}}}"
        in (EXAMPLE / "slurmgate.yaml").read_text()
    )


@pytest.mark.heavy
@pytest.mark.timeout(2 * PATIENCE_S)
def test_one_command_passes_every_mode_on_a_cluster_of_its_own(user, start):
    assert start().wait() == 0
    measured = {
        tuple(record["point"].values()): sorted(
            str(metric["labels"].get("concurrency") or metric["labels"]["task"])
            for metric in record["metrics"]
            if metric["name"] in ("output_throughput", "exact_match")
        )
        for record in user.records()
    }
    load = {("performance", conc): [str(conc)] for conc in (1, 2, 4)}
    assert measured == {**load, ("evaluation",): ["capitals"], ("stress", 4): ["4", "capitals"]}
    results = [json.loads(path.read_text()) for path in user.out.glob("shards/*/*/try-1/result.json")]
    assert [result["turn"]["start"] for result in results] == [1] * 5
    assert all("unknown" not in facts.values() for facts in user.records()[0]["environment"].values())


@pytest.mark.heavy
@pytest.mark.timeout(2 * PATIENCE_S)
def test_killing_the_server_midway_fails_that_point_with_its_log(user, cluster, start):
    run = start("--set", "mode=performance", SLURMGATE_LAB=str(cluster.folder))

    def has_answered():
        assert run.poll() is None
        return any("eval time" in log.read_text() for log in user.out.glob("shards/*/*/try-1/server.log"))

    wait_for(has_answered, "the first answer", PATIENCE_S)
    os.kill(server_of(user.out), signal.SIGKILL)
    assert run.wait() == 1
    first, *others = (record["error"] for record in user.records())
    assert (first["type"], first["evidence"], others) == ("ServiceFailed", "try-1/server.log", [None, None])
    assert not cluster.live_jobs()
