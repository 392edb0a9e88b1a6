"""The shared cluster is real, and `reset` undoes what a test may do to it."""

import os
import signal

from slurmgate.lab.configure import BANNER


def submit(cluster, *flags, script="sleep 600"):
    return cluster.run("sbatch", "--parsable", *flags, "--wrap", script).strip()


def await_state(cluster, job, state):
    def reached():
        return cluster.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").strip() == state

    cluster.wait_until(reached, f"job {job} to be {state}", "slurmctld")


def test_a_job_spans_nodes_sees_gpus_and_reaches_accounting(cluster, tmp_path):
    log = tmp_path / "log"
    script = "srun sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES'; exit 6"
    job = submit(cluster, "-N2", "-w", "n1,n4", "--gres=gpu:2", "-o", log, script=script)
    await_state(cluster, job, "FAILED")

    assert sorted(log.read_text().splitlines()) == ["n1 0,1", "n4 0,1"]
    cluster.wait_until(
        lambda: cluster.run("sacct", "-nPX", "-j", job, "-o", "State,ExitCode") == "FAILED|6:0\n",
        "accounting",
        "slurmdbd",
    )
    cluster.wait_until(lambda: script in cluster.run("sacct", "-j", job, "-B"), "the script", "slurmdbd")


def test_an_urgent_job_preempts(cluster):
    victim = submit(cluster, "-w", "n1", "--exclusive", "--no-requeue")
    await_state(cluster, victim, "RUNNING")
    submit(cluster, "-p", "urgent", "-w", "n1", "--exclusive", script="true")
    await_state(cluster, victim, "PREEMPTED")


def test_login_hosts_greet_reach_slurm_and_stop_separately(cluster):
    def ssh(host):
        return cluster.run("sh", "-c", f"ssh -F {cluster.ssh_config} {host} sinfo -ho %R 2>&1; echo $?")

    assert ssh("login").splitlines() == [BANNER, "main", "urgent", "0"]
    cluster.stop("sshd")
    assert ssh("login").splitlines()[-1] == "255"
    assert ssh("login2").splitlines() == [BANNER, "main", "urgent", "0"]


def test_reset_undoes_outages_limits_and_jobs(cluster):
    await_state(cluster, submit(cluster, "-w", "n3"), "RUNNING")
    submit(cluster, "--hold", "--array=0-3")
    cluster.run(
        "sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=1", "MaxTRESPerUser=cpu=1"
    )
    cluster.run("scontrol", "update", "nodename=n1", "state=drain", "reason=test")
    cluster.run("scontrol", "update", "nodename=n2", "state=down", "reason=test")
    cluster.run("scontrol", "update", "partitionname=urgent", "state=down")
    cluster.kill("n3")
    cluster.stop("slurmdbd")
    os.kill(cluster.pid("slurmctld"), signal.SIGSTOP)

    cluster.reset()

    assert cluster.live_jobs() == []
    for job in [submit(cluster, "-N4", "-p", "urgent", script="true") for _ in range(2)]:
        await_state(cluster, job, "COMPLETED")


def test_the_controller_remembers_jobs_across_a_restart(cluster):
    job = submit(cluster, "--hold")
    cluster.stop("slurmctld")
    cluster.start("slurmctld")
    assert cluster.live_jobs() == [job]
