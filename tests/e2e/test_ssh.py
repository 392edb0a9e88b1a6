"""Pools behind a login host."""

import os
import shutil
import signal
import subprocess

import pytest
from support.project import HOLD, MARK, wait_for


def record_connections(project):
    project.wrap("ssh", '[ "$1" = -G ] || echo $$ >> $STATE/pids; exec $REAL "$@"')
    return lambda: [int(pid) for pid in (project.bin / "pids").read_text().split()]


def test_one_connection_serves_the_run_in_a_private_folder_with_the_logins_environment(ssh):
    connections = record_connections(ssh)
    ssh.job(
        '[ -z "${ONLY_HERE-}" ] && [ -n "$SSH_CONNECTION" ]; stat -c %a .. >> "$MARKS"', matrix={"n": [1, 2]}
    )
    ssh.run(env={"ONLY_HERE": "1"}).expect(0)
    assert ssh.marks == ["700", "700"]
    assert len(connections()) == 1


def test_a_dropped_link_fails_over_to_the_same_job(ssh):
    connections = record_connections(ssh)
    ssh.job(f"{MARK}; echo before; {HOLD}; echo after; exit 6")
    running = ssh.start_run()
    wait_for(lambda: "\nbefore" in running.stderr)
    ssh.cluster.stop("sshd")
    os.kill(connections()[-1], signal.SIGKILL)
    ssh.release()
    running.wait().expect(1)
    assert (len(ssh.marks), ssh.error["exit_code"]) == (1, 6)
    assert ssh.beside_record("try-1/run.log").read_text() == "before\nafter\n"


def test_a_link_that_drops_in_the_middle_of_sbatch_submits_once(ssh):
    connections = record_connections(ssh)
    ssh.job(MARK)
    remote = ssh.root / "remote"
    remote.mkdir()
    hold = f"touch {remote}/in; until [ -e {ssh.gate} ]; do sleep 0.1; done"
    (remote / "sbatch").write_text(f'#!/bin/sh\n{hold}; exec {shutil.which("sbatch")} "$@"')
    (remote / "sbatch").chmod(0o755)
    ssh.wrap("ssh", f'echo $$ >> $STATE/pids; exec $REAL "${{@:1:$#-1}}" "PATH={remote}:\\$PATH; ${{@: -1}}"')
    running = ssh.start_run()
    wait_for((remote / "in").exists)
    os.kill(connections()[-1], signal.SIGKILL)
    wait_for(lambda: "answers again" in running.stderr)
    ssh.release()
    running.wait().expect(0)
    jobs = ssh.cluster.run("squeue", "-h", "-t", "all", "-o", "%Z")
    assert len(ssh.marks) == jobs.count(str(ssh.root)) == 1


def test_login_hosts_that_stay_away_give_69_and_the_same_command_resumes(ssh):
    connections = record_connections(ssh)
    ssh.job(f"{MARK}; {HOLD}", pool={"outage_timeout": "2s"})
    running = ssh.start_run()
    ssh.await_marks(1)
    for daemon in ("sshd", "sshd2"):
        ssh.cluster.stop(daemon)
    os.kill(connections()[-1], signal.SIGKILL)
    running.wait().expect(69)
    assert ssh.error["type"] == "ClusterUnreachable"
    ssh.release()
    ssh.cluster.start("sshd2")
    ssh.run().expect(0)
    assert len(ssh.marks) == 1


def test_a_key_that_is_refused_is_said_at_once(ssh):
    ssh.job(MARK, pool={"ssh_options": ["-F", str(ssh.cluster.ssh_config), "-o", "PubkeyAuthentication=no"]})
    assert "Permission denied" in ssh.run().expect(69).stderr


@pytest.mark.parametrize("shell", ["bash", "tcsh"])
def test_a_talkative_login_shell_changes_nothing(ssh, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    chatter = "echo Welcome; echo 12345; echo warning >&2; printf no-newline"
    ssh.wrap("ssh", f'exec $REAL "${{@:1:$#-1}}" "{chatter}; exec {shell} -c $(printf %q "${{@: -1}}")"')
    ssh.job("echo fine")
    ssh.run().expect(0)
    assert ssh.beside_record("try-1/run.log").read_text() == "fine\n"


def test_what_git_ignores_is_not_staged_unless_it_is_named(ssh):
    for name in ("tracked.txt", "new.txt", "build/ignored.bin"):
        ssh.write(name, name)
    ssh.write(".gitignore", "build/\n")
    subprocess.run("git init -q && git add tracked.txt", shell=True, cwd=ssh.folder, check=True)
    listing = 'find . -type f ! -name "*.yaml" | sort > "$MARKS"'
    ssh.job(listing)
    ssh.run().expect(0)
    assert ssh.marks == ["./.gitignore", "./new.txt", "./tracked.txt"]
    ssh.job(listing, pool={"stage": ["build", "*.txt"]})
    ssh.call("run").expect(0)
    assert ssh.marks == ["./build/ignored.bin", "./new.txt", "./tracked.txt"]


def test_too_much_to_stage_is_refused_before_anything_is_submitted(ssh):
    ssh.write("model.bin", "x" * 3_000_000)
    ssh.job(MARK, pool={"stage": {"max_size": "1M"}})
    assert "model.bin" in ssh.run().expect(2).stderr
    assert ssh.marks == ssh.cluster.live_jobs() == []


def test_large_and_binary_outputs_arrive_whole(ssh):
    ssh.job('cd "$SLURMGATE_OUT"; head -c 20000000 /dev/urandom > blob; : > empty; sha256sum blob > "$MARKS"')
    ssh.run(env={"SOME_TOKEN": "0123456789abcdef"}).expect(0)
    out = ssh.beside_record("try-1/out")
    assert subprocess.check_output(["sha256sum", "blob"], cwd=out, text=True).splitlines() == ssh.marks
    assert (out / "empty").read_bytes() == b""
