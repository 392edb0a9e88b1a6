"""Each property that the site claims is real, and slurmgate runs on it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import HOLD, MARK, is_alive, wait_for
from support.site.hosts import OWN_CODE

from slurmgate.lab.keeper import descendants


def test_a_suite_passes(site, project_on, way):
    project = project_on(site, way)
    project.job(f'{MARK}; echo "on $(hostname) as $(id -un)"; [ "$(id -un)" = ci ]')
    project.run().expect(0)
    assert len(project.marks) == 1


def test_a_failing_suite_fails(site, project_on, way):
    project = project_on(site, way)
    project.job("exit 3")
    project.run().expect(1)
    assert project.error["blame"] == "user"


def test_a_signal_reaches_the_driver_and_its_exit_code_comes_back(site, project_on, way):
    project = project_on(site, way)
    project.job(f"{MARK}; {HOLD}")
    running = project.start_run()
    project.await_marks(1)
    running.signal(signal.SIGTERM).expect(143)
    project.await_empty_queue()


def test_hosts_have_their_own_name_tmp_and_processes(site):
    assert sorted(site.sh("login", "srun -N2 hostname").split()) == ["n1", "n2"]
    site.sh("n1", "touch /tmp/mine")
    assert (site.tmp("n1") / "mine").exists()
    assert site.call("n2", "test -e /tmp/mine").code == 1
    seen = {host: site.sh(host, "cat /proc/[0-9]*/comm || true").split() for host in ("login", "n1")}
    assert (seen["n1"].count("slurmd"), seen["login"].count("slurmd")) == (1, 0)


def test_the_runner_reaches_the_share_only_over_ssh(site):
    site.sh("runner", f"ssh -F {site.ssh_config} login touch from-runner")
    assert (site.home / "from-runner").exists()
    assert site.call("runner", f"test -e {site.home}").code == 1


def test_a_job_is_confined_to_its_cores_and_gpus_and_is_accounted(site):
    probe = "id -un; nproc; grep freezer /proc/self/cgroup; LC_ALL=C cat /run/gpus/* 2>&1; true"
    said = site.sh("login", f"srun -J confined -c1 --gres=gpu:1 sh -c '{probe}'")
    user, cores, group, *gpus = said.splitlines()
    assert (user, cores) == ("ci", "1")
    assert "/job_" in group
    assert ["not permitted" in line for line in gpus] == [False, True, True, True]
    wait_for(lambda: site.run("sacct", "-anPX", "--name=confined", "-o", "User,State") == "ci|COMPLETED\n")


def test_a_process_that_detaches_ends_with_its_job(site):
    site.sh("login", "srun -w n1 sh -c 'setsid -f sleep 600 >/dev/null 2>&1 </dev/null'")
    wait_for(lambda: "sleep" not in site.sh("n1", "cat /proc/[0-9]*/comm || true").split())


def test_programs_and_plugins_reach_the_nodes_until_a_reset(site):
    site.install("site-tool", "#!/bin/sh\necho here\n")
    assert site.sh("login", "srun sh -c site-tool") == "here\n"
    assert site.call("login", "site-tool").code == 127
    site.plugstack.write_text("required /no/such/plugin.so\n")
    assert "/no/such/plugin.so" in site.call("login", "srun true").stderr
    site.reset()
    assert site.call("login", "srun sh -c site-tool").code == 127


def test_everyday_tools_work_on_the_share(site):
    script = """set -e; mkdir -p tools/a; cd tools
    cp /bin/echo a/; ln -s echo a/soft; ln a/echo a/hard; touch -d @1000 a/echo; touch -a a/echo
    tar cf all.tar a; rm -r a; tar xf all.tar; mv a b; b/soft ran; stat -c '%Y %U' b/echo; find b -type l
    python3 -c 'import os; print(sorted((e.name, e.is_symlink()) for e in os.scandir("b"))[-1])'"""
    assert site.sh("n1", script).splitlines() == ["ran", "1000 ci", "b/soft", "('soft', True)"]


def test_a_cache_runs_out(site):
    site.sh("n1", "! test -e late")
    site.sh("n2", "touch late")
    wait_for(lambda: site.call("n1", "test -e late").code == 0)


def test_locks_reach_across_hosts(site):
    argv = [*site.enter("n1"), "flock", "lock", "sh", "-c", "echo held; cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        assert site.call("n2", "flock -n lock true").code == 1
        assert site.call("n2", "timeout 0.2 flock lock true").code == 124
    site.sh("n2", "flock lock true")


def test_the_share_hangs_for_one_host_until_healed(site):
    site.hang("n1")
    assert site.call("n1", f"timeout -s KILL 1 touch {site.home}/killed", root=True).code != 0
    waiting = subprocess.Popen([*site.enter("n1"), "touch", "waited"])
    site.sh("n2", "touch unharmed")
    assert waiting.poll() is None
    site.heal("n1")
    assert waiting.wait() == 0
    assert [(site.home / name).exists() for name in ("waited", "killed")] == [True, False]


def test_a_cut_host_is_silent_until_healed(site):
    site.cut("login")
    assert site.call("login", "timeout 1 sinfo").code != 0
    site.sh("n1", "sinfo")
    site.heal("login")
    wait_for(lambda: site.call("login", "sinfo").code == 0)


def test_a_second_site_has_its_own_settings(site, new_site):
    layout = "Sockets=2 CoresPerSocket=2 ThreadsPerCore=2"
    other = new_site(node_count=3, node=layout, conf="KillWait=9", cgroups=False, cache_s=600, flock=False)
    assert other.run("sinfo", "-h", "-p", "main", "-o", "%D %z") == "3 2:2:2\n"
    assert "KillWait = 9 sec" in " ".join(other.run("scontrol", "show", "config").split())
    assert "not implemented" in other.call("n1", "flock lock true").stderr
    assert site.sh("login", "srun echo still here") == "still here\n"

    assert other.sh("n1", "echo 1 >grows; ! test -e new; stat -c %s grows") == "2\n"
    other.sh("n2", "echo 2 >>grows; touch new")
    assert other.call("n1", "test -e new").code == 1
    assert other.call("n3", "test -e new").code == 0
    assert other.sh("n1", "stat -c %s grows; cat grows").split() == ["2", "1", "2"]


def test_without_close_to_open_a_file_reads_short(new_site):
    harsh = new_site(cache_s=600, close_to_open=False)
    harsh.sh("n1", "echo 1 >grows; cat grows; stat grows")
    harsh.sh("n2", "echo 2 >>grows")
    assert harsh.sh("n1", "cat grows") == "1\n"


OWNER = """
from support.project import wait_for
from support.site.cluster import start_site
site = start_site()
job = site.sh("login", "sbatch --parsable -w n1 --wrap 'touch up; sleep 600'").strip()
wait_for((site.home / "up").exists)
site.run("scontrol", "suspend", job)
site.hang("n1")
print(site.folder, *site.plan.top_cgroups(), flush=True)
input()
"""


def test_nothing_outlives_a_killed_owner(site):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER], env=os.environ | OWN_CODE, **pipes) as owner:
        folder, *cgroups = map(Path, owner.stdout.readline().split())
        processes = descendants(owner.pid)
        assert len(processes) > 15
        assert [group.exists() for group in cgroups] == [True] * 3
        assert str(folder) not in Path("/proc/mounts").read_text()
        owner.kill()
    wait_for(lambda: not any(map(is_alive, processes)), "the processes to end")
    assert not any(path.exists() for path in (folder, *cgroups))


def test_a_machine_that_cannot_host_one_skips_with_the_reason(new_site, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(pytest.skip.Exception, match="it takes root"):
        patch.setattr(os, "geteuid", lambda: 1000)
        new_site()
