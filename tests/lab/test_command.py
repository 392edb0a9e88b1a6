"""`slurmgate lab`, from up to down."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support.cluster import unavailable

from slurmgate.errors import InputError
from slurmgate.lab import keeper
from slurmgate.lab.cluster import Lab
from slurmgate.lab.layout import ADDRESS, PORTS_PER_LAB, Layout
from slurmgate.lab.packages import install, missing_for_lab
from slurmgate.lab.ports import reserve_block


def lab_command(folder, *arguments):
    argv = [sys.executable, "-m", "slurmgate", "lab", *arguments, "--dir", folder]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.fixture
def folder():
    if missing := missing_for_lab():
        unavailable(f"missing packages: {' '.join(missing)}")
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        yield Path(parent, "lab")
        lab_command(Path(parent, "lab"), "down")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.cluster
def test_it_starts_where_there_is_only_loopback(folder):
    isolated = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "isolated"]
    if subprocess.run(["env", *isolated, "true"], capture_output=True).returncode:
        pytest.skip("a network namespace takes root, unshare and ip")
    script = '"$0" -m slurmgate lab up --dir "$1" >&2 && SLURM_CONF=$1/slurm.conf srun -N2 echo ran'
    done = subprocess.run(
        [*isolated, "sh", "-c", script, sys.executable, folder], capture_output=True, text=True
    )
    assert done.stdout == "ran\nran\n", done.stderr


@pytest.mark.cluster
def test_down_leaves_no_process_even_of_a_job_whose_node_was_killed(folder):
    up = lab_command(folder, "up", "--no-accounting", "--conf", "MinJobAge=77")
    assert up.returncode == 0, up.stderr
    assert f"SLURM_CONF={folder}/slurm.conf" in shlex.split(up.stdout)
    assert lab_command(folder, "env").stdout == up.stdout
    lab = Lab(folder)
    assert "77 sec" in lab.run("scontrol", "show", "config")

    escaped = folder / "work/escaped"
    lab.run("sbatch", "-w", "n2", "--wrap", "(setsid sleep 600 & echo $! >pid; mv pid escaped); sleep 600")
    lab.wait_until(escaped.exists, "the job", "n2")
    assert lab_command(folder, "kill", "n2").returncode == 0
    assert not lab.is_running("n2")
    processes = keeper.descendants(parent_of(lab.pid("slurmctld")))
    assert int(escaped.read_text()) in processes

    assert lab_command(folder, "down").returncode == 0
    assert list(filter(is_alive, processes)) == []
    assert not folder.exists()
    assert lab_command(folder, "down").returncode == 0


@pytest.mark.cluster
def test_up_again_starts_what_was_stopped_and_refuses_new_options(folder):
    lab_command(folder, "up", "--no-accounting")
    controller = Lab(folder).pid("slurmctld")
    lab_command(folder, "stop", "sshd2")

    assert lab_command(folder, "up").returncode == 0
    assert Lab(folder).is_running("sshd2")
    assert Lab(folder).pid("slurmctld") == controller
    assert "up already" in lab_command(folder, "up", "--conf", "MinJobAge=2").stderr
    assert "no daemon 'slurmdbd'" in lab_command(folder, "start", "slurmdbd").stderr


@pytest.mark.cluster
def test_a_bad_line_is_explained_and_leaves_nothing(folder):
    up = lab_command(folder, "up", "--no-accounting", "--conf", "NoSuchKey=1")
    assert (up.returncode, up.stdout) == (2, "")
    assert "NoSuchKey" in up.stderr
    assert not folder.exists()


@pytest.mark.cluster
def test_a_test_lab_ends_with_the_process_that_started_it(folder):
    script = (
        "import pathlib, sys; from slurmgate.lab.cluster import bring_up;"
        "print(bring_up(pathlib.Path(sys.argv[1]), accounting=False, outlive_caller=False).pid('n1'))"
    )
    slurmd = int(subprocess.check_output([sys.executable, "-c", script, folder]))
    while folder.exists():
        time.sleep(0.05)
    assert not is_alive(slurmd)


def test_every_daemon_listens_on_loopback_alone(cluster):
    ports = range(cluster.layout.first_port, cluster.layout.first_port + PORTS_PER_LAB)
    listening = []
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            address, port = row[1].split(":")
            if row[3] == "0A" and int(port, 16) in ports:
                listening.append(address)
    assert listening == ["0100007F"] * PORTS_PER_LAB


def test_a_folder_with_other_files_is_neither_used_nor_deleted(folder):
    folder.mkdir()
    (folder / "thesis.tex").touch()
    assert "needs an empty folder" in lab_command(folder, "up").stderr
    lab_command(folder, "down")
    assert [path.name for path in folder.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("name", ["with space", "x" * 70])
def test_a_path_that_slurm_cannot_use_is_refused(folder, name):
    up = lab_command(folder / name, "up")
    assert up.returncode == 2
    assert "at most 70 letters" in up.stderr


@pytest.mark.parametrize(
    ("description", "complaint"),
    [(json.dumps({"version": 2}), "a newer slurmgate"), ("{", "cannot be read"), ("[]", "cannot be read")],
)
def test_a_folder_whose_description_is_not_understood_is_left_alone(tmp_path, description, complaint):
    (tmp_path / "lab.json").write_text(description)
    assert complaint in lab_command(tmp_path, "down").stderr
    assert (tmp_path / "lab.json").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_lab_is_neither_joined_nor_deleted(tmp_path):
    Layout(tmp_path, 20000, accounting=False).save()
    os.chown(tmp_path / "lab.json", 65534, -1)
    for verb in ("up", "down"):
        assert "another user's" in lab_command(tmp_path, verb).stderr


def test_a_block_is_refused_while_any_of_its_ports_is_taken():
    with reserve_block() as reservation:
        first = reservation.getsockname()[1]
        with pytest.raises(InputError, match="free ports in a row"):
            reserve_block(first)
        last = socket.create_server((ADDRESS, first + PORTS_PER_LAB - 1))
    with last, pytest.raises(InputError, match="free ports in a row"):
        reserve_block(first)


def test_where_nothing_can_be_installed_the_command_is_given(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"run: sudo apt-get install munge slurmd$"):
        install(["munge", "slurmd"])


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_missing_cluster_is_a_failure_in_ci_and_a_skip_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="NO SLURM CLUSTER") as raised:
        unavailable("no packages")
    assert raised.type is outcome
