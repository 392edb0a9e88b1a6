"""What sites do as a matter of course: modules, several partitions, other Pythons, shared SSH connections."""

import json
import shutil
import subprocess

import pytest
from support.project import HOLD, MARK, wait_for

MODULE = {"BASH_FUNC_module%%": '() { export LOADED="$2"\n}'}
REPORT = 'module load {}; echo "$LOADED $PYTHONHOME $PYTHONPATH $LD_LIBRARY_PATH" >> "$MARKS"'


def test_module_and_its_variables_reach_steps_ranks_and_services(both):
    loaded = {"PYTHONHOME": "/home", "PYTHONPATH": "/path"}
    service = {"run": REPORT.format("service") + "; echo up; exec sleep 100", "ready": {"log": "up"}}
    job = {"env": loaded, "tasks": 2, "services": {"s": service}, "run": REPORT.format("rank")}
    both.suite(f"one: {json.dumps(job)}")
    both.run(env={**MODULE, "LD_LIBRARY_PATH": "/libs"}).expect(0)
    assert both.marks == [f"{who} /home /path /libs" for who in ("rank", "rank", "service")]


def test_a_module_that_would_break_python_reaches_only_the_script_that_is_submitted(slurm):
    slurm.write("libs/libm.so.6", "not a library")  # Python needs it, and bash does not.
    slurm.write("job.sh", "#!/bin/bash\n" + REPORT.format("script"))
    loaded = f"PYTHONHOME=/home,PYTHONPATH=/path,LD_LIBRARY_PATH={slurm.folder}/libs"
    env = {**MODULE, "MARKS": str(slurm.marks_file), "MY_TOKEN": "abcdefghij"}
    slurm.call("sbatch", "--", f"--export=ALL,{loaded}", "job.sh", env=env).expect(0)
    assert slurm.marks == [f"script /home /path {slurm.folder}/libs"]


def test_module_comes_from_the_login_shell_over_ssh(ssh):
    home = ssh.write("home/.bash_profile", 'module() { export LOADED="$2"; }; export -f module').parent
    ssh.wrap("ssh", f'exec $REAL "${{@:1:$#-1}}" "HOME={home}; ${{@: -1}}"')
    ssh.job('module load cuda; echo $LOADED >> "$MARKS"')
    ssh.run().expect(0)
    assert ssh.marks == ["cuda"]


@pytest.fixture
def foreign_python(tmp_path):
    """A program whose header names no processor that exists."""
    path = tmp_path / "python"
    shutil.copy(shutil.which("true"), path)
    with path.open("r+b") as program:
        program.seek(18)
        program.write(b"\xff\x7f")
    return str(path)


def test_a_python_for_another_architecture_gives_way(both, foreign_python):
    both.job(MARK, pool={"python": foreign_python})
    both.run().expect(0)
    assert len(both.marks) == 1


def test_a_node_with_no_python_that_runs_says_what_it_needs(local, foreign_python):
    local.job(MARK, pool={"python": foreign_python})
    local.run(env={"PATH": str(local.bin)}).expect(1)
    assert (local.error["type"], local.error["retriable"]) == ("JobLaunchFailed", False)
    assert "Python 3.9" in local.error["message"]


@pytest.fixture
def long_and_short(slurm):
    for settings in ("long Nodes=n1 MaxTime=60", "short Nodes=n2 MaxTime=5"):
        slurm.cluster.run("scontrol", "create", *f"PartitionName={settings}".split())
    yield slurm
    slurm.cluster.reset()
    for name in ("long", "short"):
        slurm.cluster.run("scontrol", "delete", f"PartitionName={name}")


def test_a_job_waits_for_the_one_partition_that_can_run_it(long_and_short):
    project, cluster = long_and_short, long_and_short.cluster
    other = cluster.run("sbatch", "--parsable", "-p", "long", "--exclusive", "--wrap", "sleep 100").strip()
    ahead = cluster.run("sbatch", "--parsable", "-p", "long", "--exclusive", "--wrap", "true").strip()
    seen = project.bin / "seen"
    seen.touch()
    project.wrap("squeue", f'real "$@" | tee -a {seen}')
    project.job('echo $SLURM_JOB_PARTITION >> "$MARKS"', time="30m", pool={"partition": "long,short"})
    running = project.start_run()
    wait_for(lambda: "PartitionTimeLimit" in seen.read_text())
    cluster.run("scancel", ahead, other)
    running.wait().expect(0)
    assert project.marks == ["long"]


def test_a_job_that_no_partition_can_run_is_refused(long_and_short):
    long_and_short.job(MARK, time="90m", pool={"partition": "long,short"})
    long_and_short.run()
    assert long_and_short.error["type"] == "SubmitRejected"
    assert "PartitionTimeLimit" in long_and_short.error["message"]


@pytest.mark.parametrize("persist", ["no", "20"])
def test_a_session_that_shares_the_connection_outlives_the_run(ssh, persist):
    config = ssh.root / "ssh_config"
    sharing = (
        f"ControlMaster auto\nControlPersist {persist}\nControlPath {ssh.cluster.folder}/run/{persist}\n"
    )
    config.write_text(sharing + ssh.cluster.ssh_config.read_text())
    ssh.job(f"{MARK}; {HOLD}", pool={"ssh_options": ["-F", str(config)]})
    running = ssh.start_run()
    ssh.await_marks(1)
    argv = ["ssh", "-F", config, "-o", "ProxyCommand=false", "login", "echo in; cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as theirs:
        assert theirs.stdout.readline() == "in\n"
        ssh.release()
        running.wait().expect(0)
        assert theirs.communicate("still here")[0] == "still here"
