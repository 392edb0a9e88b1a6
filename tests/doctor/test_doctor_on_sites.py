"""Site settings that change what a job gets, on real Slurm."""

import json

from support.doctor import Doctor


def with_jobs(folder, jobs, **pool):
    jobs = {name: {"run": "true", "pool": "p", **keys} for name, keys in jobs.items()}
    (folder / "slurmgate.yaml").write_text(json.dumps({"jobs": jobs}))
    return Doctor(folder, {"lease": "1h", **pool})


def test_jobs_that_fit_no_partition_fail_and_the_node_is_still_seen(cluster, tmp_path):
    jobs = {"long": {"time": "3h"}, "wide": {"nodes": 5}, "fine": {"nodes": 4, "time": "2h", "gpus": 8}}
    found = with_jobs(tmp_path, jobs, partition="main,urgent")()
    assert (found.code, found.topics("FAILED"), found.topics("warning")) == (1, ["suite", "suite"], [])
    said = found.text("FAILED", "suite")
    assert "job long asks for 1 node for 180 min; main has TotalNodes=4 MaxTime=02:00:00" in said
    assert "job wide asks for 5 nodes" in said
    assert "1 GPU gets 2 CPUs" in found.text("ok", "gpu share")
    assert "nothing holds a job" in found.text("ok", "confinement")
    assert "python" in found.topics("ok")


def test_a_limit_that_a_qos_may_lift_is_only_a_warning(cluster, tmp_path):
    cluster.run("sacctmgr", "-i", "add", "qos", "lifting", "Flags=PartitionTimeLimit")
    try:
        found = with_jobs(tmp_path, {"long": {"time": "3h"}})()
    finally:
        cluster.run("sacctmgr", "-i", "delete", "qos", "lifting")
    assert (found.code, found.topics("warning")) == (0, ["suite"])


def test_a_shard_that_cannot_run_is_not_hidden_by_one_that_gets_less(cluster, tmp_path):
    cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxTRESPerUser=cpu=8")
    found = with_jobs(tmp_path, {"sweep": {"matrix": {"n": [1, 5]}, "nodes": "${n}", "gpus": 8}})()
    assert "job sweep asks for 5 nodes" in found.only_failure("suite")


def test_a_limit_that_cuts_the_share_is_a_warning(cluster, tmp_path):
    cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxTRESPerUser=cpu=8")
    found = Doctor(tmp_path, {"lease": "1h"})()
    assert (found.code, found.topics("warning")) == (0, ["gpu share"])
    assert "8 GPUs gets 8 CPUs" in found.text("warning", "gpu share")


def test_a_suite_that_cannot_be_planned_here_still_has_its_pool_checked(cluster, tmp_path):
    found = with_jobs(tmp_path, {"j": {"nodes": "${NOT_SET_HERE}"}})()
    assert (found.code, found.topics("not checked")) == (0, ["suite"])
    assert "python" in found.topics("ok")


def test_a_node_of_another_kind_that_lacks_module(cluster, tmp_path):
    doctor = Doctor(tmp_path, {"lease": "1h"})
    doctor.wrap("uname", '[ -z "$SLURM_JOB_ID" ] && exec $real "$@"; echo riscv64')
    (tmp_path / ".bash_profile").write_text("module() { :; }")
    doctor.environ["HOME"] = str(tmp_path)
    found = doctor()
    assert (found.code, found.topics("warning")) == (0, ["architecture", "module"])
    assert "n1 is riscv64" in found.text("warning", "architecture")

    doctor.environ["BASH_FUNC_module%%"] = "() { :; }"
    assert "module" in doctor().topics("ok")
