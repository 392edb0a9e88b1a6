import os
import signal

import pytest
from support.containers import needs_apptainer
from support.doctor import Doctor, finish

ON_NODES = ["work folder", "python"]


def over_ssh(cluster, folder):
    ssh = {"ssh": ["login", "login2"], "ssh_options": ["-F", str(cluster.ssh_config)]}
    return Doctor(folder, {**ssh, "workdir": str(folder / "shared work" / "ci")})


@pytest.fixture(params=["here", "ssh"])
def doctor(request, cluster, tmp_path):
    """Whatever a test breaks, no job and no file of the doctor's may be left."""
    yield over_ssh(cluster, tmp_path) if request.param == "ssh" else Doctor(tmp_path, {"lease": "1h"})
    assert cluster.live_jobs() == []
    assert {path.name for path in tmp_path.iterdir()} <= {"pools.yaml", "bin", "moved"}


only_here = pytest.mark.parametrize("doctor", ["here"], indirect=True)
only_over_ssh = pytest.mark.parametrize("doctor", ["ssh"], indirect=True)


def await_job(cluster):
    cluster.wait_until(cluster.live_jobs, "the doctor's job", "slurmctld")
    return cluster.live_jobs()[0]


def test_a_healthy_pool_passes_every_check(doctor):
    found = doctor(partition="main", account="ci", qos="normal", gpus_per_node=8)
    assert found.code == 0
    assert {"slurm", "accounting", "partition", "account", "qos", "job", *ON_NODES} <= {*found.topics("ok")}
    assert found.topics("ok").count("ssh") == len(doctor.pool.get("ssh", ()))
    assert "0 failed, 0 not checked, 0 warnings" in found.out


@pytest.mark.parametrize(
    ("settings", "topic", "said"),
    [
        ({"partition": "main,nope"}, "partition", "one of: main, urgent"),
        ({"sbatch": ["--partition=nope"]}, "partition", "no partition nope"),
        ({"gpus_per_node": 16}, "partition", "at most 8"),
        ({"account": "nope"}, "account", "one of: ci"),
        ({"qos": "nope"}, "qos", "one of: normal"),
        ({"sbatch": ["--constraint=nope"]}, "job", "Invalid feature"),
        ({"workdir": "/dev/null/ci"}, "work folder", "Not a directory"),
    ],
    ids=str,
)
def test_a_wrong_setting_is_named_and_the_nodes_stay_unchecked(doctor, settings, topic, said):
    found = doctor(**settings)
    assert said in found.only_failure(topic)
    assert "python" in found.topics("not checked")


def test_a_partition_that_is_down(doctor, cluster):
    cluster.run("scontrol", "update", "partitionname=main", "state=down")
    assert "main is down" in doctor().only_failure("partition")


@pytest.mark.parametrize("state", ["down", "inactive"])
def test_one_partition_of_a_list_will_do(doctor, cluster, state):
    cluster.run("scontrol", "update", "partitionname=urgent", f"state={state}")
    found = doctor(partition="urgent,main")
    assert found.code == 0 and "python" in found.topics("ok")
    assert "which leaves main" in found.text("warning", "partition")
    cluster.run("scontrol", "update", "partitionname=main", "state=down")
    assert doctor(partition="urgent,main").topics("FAILED") == ["partition"] * 2


def test_a_partition_without_a_node_in_service(doctor, cluster):
    cluster.run("scontrol", "update", "nodename=n[1-4]", "state=drain", "reason=test")
    assert "no node of main" in doctor().only_failure("partition")


@only_over_ssh
def test_a_controller_that_is_away(doctor, cluster):
    cluster.stop("slurmctld")
    found = doctor()
    cluster.reset()
    assert "Unable to contact" in found.only_failure("controller")
    assert {"partition", *ON_NODES} <= {*found.topics("not checked")}


def test_accounting_that_is_away_does_not_stop_the_other_checks(doctor, cluster):
    cluster.stop("slurmdbd")
    found = doctor(account="ci")
    assert "slurmdbd" in found.only_failure("accounting")
    assert found.topics("not checked") == ["account"]
    assert "python" in found.topics("ok")


def test_a_cluster_without_accounting_is_a_warning(new_cluster, tmp_path):
    found = over_ssh(new_cluster(accounting=False), tmp_path)()
    assert (found.code, found.topics("warning")) == (0, ["accounting"])


def test_nodes_that_do_not_see_the_work_folder(doctor, cluster, tmp_path):
    process = doctor.start(sbatch=["--hold"], file_wait="1s")
    job = await_job(cluster)
    [top] = [path for path in tmp_path.iterdir() if path.is_dir()]
    top.rename(tmp_path / "moved")
    cluster.run("scontrol", "release", job)
    found = finish(process)
    assert found.code == 1
    assert f"n1 does not see {top}" in found.text("FAILED", "work folder")
    assert "python" in found.topics("ok")
    if "ssh" in doctor.pool:
        assert "login2 does not see" in found.text("FAILED", "work folder")


def test_a_python_that_only_the_login_host_has(doctor, tmp_path):
    doctor.wrap("python-here", f'[ -z "$SLURM_JOB_ID" ] && exec {os.path.realpath("/proc/self/exe")} "$@"')
    assert "does not run on n1" in doctor(python=str(tmp_path / "bin/python-here")).only_failure("python")


def test_a_missing_container_runtime(doctor):
    assert "n1 has no pyxis" in doctor(container="pyxis").only_failure("container")


@needs_apptainer
@only_here
def test_apptainer_is_found(doctor):
    assert "apptainer version" in doctor(container="apptainer").text("ok", "container")


def test_a_busy_queue_is_not_checked_and_not_passed(doctor, cluster):
    blocker = cluster.run("sbatch", "--parsable", "-N4", "--exclusive", "-o/dev/null", "--wrap=sleep 300")
    found = doctor("--wait=1")
    assert cluster.live_jobs() == [blocker.strip()]
    cluster.reset()
    assert (found.code, found.topics("not checked")) == (0, ["job", *ON_NODES])
    assert not {*ON_NODES} & {*found.topics("ok")}


def test_a_submit_limit_is_not_checked(doctor, cluster):
    cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=0")
    found = doctor()
    assert found.code == 0
    assert "MaxSubmitJob" in found.text("not checked", "job")


@pytest.fixture
def insist_on(cluster):
    def set_minimum(resources):
        cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", f"MinTRESPerJob={resources}")

    yield set_minimum
    set_minimum("cpu=-1,gres/gpu=-1")


@only_here
def test_a_site_that_insists_on_a_gpu_gets_one(doctor, insist_on):
    insist_on("gres/gpu=1")
    assert "on n1" in doctor().text("ok", "python")


def test_a_job_that_can_never_start(doctor, insist_on):
    insist_on("cpu=2")
    assert "QOSMinCpu" in doctor().only_failure("job")


@only_here
def test_the_job_stays_small_whatever_the_pool_asks_for(doctor):
    assert "on n1" in doctor(sbatch=["--time=121", "--nodes=5"]).text("ok", "python")


def test_a_job_that_someone_cancels_is_no_pass(doctor, cluster):
    process = doctor.start(sbatch=["--hold"])
    cluster.run("scancel", await_job(cluster))
    found = finish(process)
    assert "CANCELLED" in found.only_failure("job")
    assert found.topics("not checked") == ON_NODES


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_the_job(doctor, cluster, number):
    process = doctor.start(sbatch=["--hold"])
    await_job(cluster)
    process.send_signal(number)
    assert finish(process).code == 128 + number


@only_here
def test_a_job_whose_id_was_never_heard_is_cancelled(doctor):
    doctor.wrap("sbatch", '[ "$1" = --version ] && exec $real "$@"; $real "$@" > /dev/null')
    assert "named no job" in doctor(sbatch=["--hold"]).only_failure("job")


@only_here
def test_a_controller_that_leaves_while_the_job_waits_is_no_pass(doctor):
    doctor.wrap("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    found = doctor(sbatch=["--hold"])
    assert "Unable to contact" in found.only_failure("connection")
    assert "scancel --name=slurmgate-doctor-" in found.text("warning", "clean-up")


@only_here
def test_a_slurm_that_is_too_old(doctor):
    doctor.wrap("sbatch", "echo slurm 21.08.8")
    assert "22.05 or newer" in doctor().only_failure("slurm")


@only_over_ssh
def test_one_login_host_that_is_away_fails_though_the_other_serves(doctor, cluster):
    cluster.stop("sshd")
    found = doctor()
    assert "login: " in found.only_failure("ssh")
    assert "login2" in found.text("ok", "ssh")
    assert "python" in found.topics("ok")


@only_over_ssh
@pytest.mark.parametrize(
    ("option", "python", "remedy"),
    [
        ("PubkeyAuthentication=no", "python3", "a key that the host accepts"),
        ("HostKeyAlias=another", "python3", "known_hosts"),
        ("Compression=no", "/no/python", "the pool's `python`"),
    ],
)
def test_each_ssh_failure_has_its_own_remedy(doctor, option, python, remedy):
    found = doctor(ssh=["login"], ssh_options=["-o", option, *doctor.pool["ssh_options"]], python=python)
    assert remedy in found.only_failure("ssh")
    assert found.topics("ok") == []


@only_over_ssh
def test_a_refused_login_names_the_master_that_is_not_open(doctor):
    options = [
        "-oPubkeyAuthentication=no",
        "-oControlPath=/tmp/slurmgate-no-master",
        *doctor.pool["ssh_options"],
    ]
    remedy = doctor(ssh=["login"], ssh_options=options).only_failure("ssh")
    assert "ControlPath /tmp/slurmgate-no-master" in remedy and "-fNM login" in remedy
