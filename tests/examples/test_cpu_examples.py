"""The disaggregated and training examples, on real Slurm."""

import json
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
TRAINING = EXAMPLES / "training/slurmgate.yaml"


def by_label(record, name, label):
    return {each["labels"][label]: each["value"] for each in record["metrics"] if each["name"] == name}


def test_disaggregated_serving_is_staged_over_ssh_and_uses_every_worker(user, cluster):
    options = ["-F", str(cluster.ssh_config)]
    pool = {"ssh": "login", "ssh_options": options, "workdir": str(user.workdir), "gpus_per_node": 8}
    pools = user.write("pools.yaml", json.dumps({"cluster": pool}))
    user.run(EXAMPLES / "disaggregated/slurmgate.yaml", "--pools", pools, "--set", "decoders=2").expect(0)

    record = user.record
    assert (record["gpus"], len(record["environment"])) == (24, 3)
    assert by_label(record, "completed", "concurrency") == {1: 16, 4: 16, 8: 16}
    total, each = (by_label(record, f"output_throughput{per}", "concurrency") for per in ("", "_per_gpu"))
    assert each == pytest.approx({concurrency: value / 16 for concurrency, value in total.items()})
    logs = [user.beside_record(f"try-1/{name}.log") for name in ("prefill", "decode-0", "decode-1")]
    assert [log.read_text().count("POST") for log in logs] == [64, 32, 32]


def test_a_cache_that_is_damaged_between_the_workers_fails_the_accuracy_check(user, cluster):
    shutil.copytree(EXAMPLES / "disaggregated", user.folder, dirs_exist_ok=True)
    server = user.folder / "server.py"
    handover = '    yield {"token": token, "cache": cache}'
    server.write_text(server.read_text().replace(handover, f'    cache["values"].reverse()\n{handover}'))
    user.run("--set", "decoders=1").expect(1)
    assert user.error["type"] == "CheckFailed"
    assert [check["metric"] for check in user.record["checks"] if not check["passed"]] == ["exact_match"]


def test_training_follows_the_committed_baseline_in_each_layout(user, cluster):
    user.run(TRAINING).expect(0)
    records = user.records()
    assert [len(record["environment"]) for record in records] == [2, 4]
    for record in records:
        compared = [check["labels"]["step"] for check in record["checks"] if check["kind"] == "baseline"]
        assert compared == [10, 20, 30, 40, 50, 60]


def test_training_that_learns_too_slowly_fails_until_the_baseline_is_updated(user, cluster):
    shutil.copytree(TRAINING.parent, user.folder, dirs_exist_ok=True)
    user.env["LEARNING_RATE"] = "0.05"
    user.run("--set", "nodes=2").expect(1)
    assert (user.error["type"], user.record["job_passed"]) == ("CheckFailed", True)
    assert "loss (step=10)" in user.error["message"]

    user.call("baseline", user.out).expect(0)
    user.call("run", "--set", "nodes=2", env={"SEED": "7"}).expect(0)
