"""Never twice: whenever the driver is killed, the same command carries on."""

import json
import shutil

import pytest
from support.project import HOLD, MARK, wait_for


def test_a_killed_driver_adopts_the_live_job_and_collects_the_finished_one(anywhere):
    anywhere.job(f'{MARK}; echo "log $n"; [ $n = quick ] || {HOLD}', matrix={"n": ["quick", "slow"]})
    running = anywhere.start_run()
    anywhere.await_marks(2)
    running.kill()
    assert "Nothing drives" in anywhere.call("status", anywhere.out).stderr or len(anywhere.records()) < 2
    resumed = anywhere.start_run()
    wait_for(lambda: " running" in resumed.stderr)
    anywhere.release()
    resumed.wait().expect(0)
    assert len(anywhere.marks) == 2
    assert sorted(log.read_text() for log in anywhere.out.rglob("run.log")) == ["log quick\n", "log slow\n"]


@pytest.mark.parametrize(
    "sbatch",
    ["kill -KILL $PPID", 'real "$@" >/dev/null; kill -KILL $PPID', 'kill -KILL $PPID; sleep 5; real "$@"'],
    ids=["before", "after", "while"],
)
def test_a_driver_killed_around_sbatch_submits_once(slurm, sbatch):
    slurm.wrap("sbatch", f'[ -e $STATE/once ] && exec $REAL "$@"; touch $STATE/once; {sbatch}')
    slurm.job(MARK, matrix={"n": [1, 2]})
    slurm.run().expect(-9)
    slurm.run().expect(0)
    jobs = slurm.cluster.run("squeue", "-h", "-r", "-t", "all", "-o", "%Z")
    assert len(slurm.marks) == jobs.count(str(slurm.root)) == 2


def test_two_drivers_cannot_own_one_shard(local):
    local.job(f"{MARK}; {HOLD}")
    first = local.start_run()
    local.await_marks(1)
    assert "another slurmgate" in local.run().expect(2).stderr
    local.release()
    first.wait().expect(0)
    assert len(local.marks) == 1


def test_a_second_output_folder_cannot_run_a_live_shard_again(anywhere):
    anywhere.job(f"{MARK}; {HOLD}")
    first = anywhere.start_run("--run-id", "1")
    anywhere.await_marks(1)
    rival = anywhere.root / "rival"
    for machine in ({}, {"TMPDIR": str(anywhere.root)}):
        assert (
            "--attempt 2"
            in anywhere.call("run", "--run-id", "1", "--out", rival, env=machine).expect(2).stderr
        )
    anywhere.call("finalize", "--out", rival).expect(0)
    anywhere.release()
    first.wait().expect(0)
    assert len(anywhere.marks) == 1


def test_a_rival_on_another_machine_is_refused_before_any_job_is_queued(slurm):
    slurm.wrap("sbatch", f'touch $STATE/in; until [ -e {slurm.gate} ]; do sleep 0.1; done; exec $REAL "$@"')
    slurm.job(MARK, pool={"workdir": str(slurm.workdir)})
    first = slurm.start_run("--run-id", "1")
    wait_for((slurm.bin / "in").exists)
    slurm.call("run", "--run-id", "1", env={"TMPDIR": str(slurm.root)}).expect(2)
    slurm.release()
    first.wait().expect(0)
    assert len(slurm.marks) == 1


def test_a_driver_submits_no_more_once_a_later_attempt_has_taken_over(slurm):
    slurm.job(
        f'{MARK}; [ -e "$GATE" ] || sleep 200',
        matrix={"n": [1, 2]},
        pool={"workdir": str(slurm.workdir), "max_jobs": 1},
    )
    first = slurm.start_run("--run-id", "1")
    slurm.await_marks(1)
    slurm.release()
    slurm.call("run", "--run-id", "1", "--attempt", "2").expect(0)
    first.wait().expect(75)
    assert len(slurm.marks) == 3


def test_a_hung_sbatch_of_a_killed_driver_is_an_outage(slurm):
    slurm.wrap("sbatch", f"kill -KILL $PPID; until [ -e {slurm.gate} ]; do sleep 0.1; done")
    slurm.job(MARK, pool={"outage_timeout": "1s"})
    slurm.run().expect(-9)
    assert "receipt" in slurm.run().expect(69).stderr


def test_a_changed_suite_or_run_is_refused_with_the_reason(local):
    local.job("true", matrix={"n": [1, 2]})
    local.run().expect(0)
    assert "--set" in local.run("--set", "n=1").expect(2).stderr
    assert "not other" in local.run("--run-id", "other").expect(2).stderr
    local.job("false", matrix={"n": [1, 2]})
    assert "have changed" in local.run().expect(2).stderr


def test_the_next_attempt_keeps_what_passed(both):
    both.job('echo $n >> "$MARKS"; [ $n = good ] || [ -e "$GATE" ]', matrix={"n": ["good", "bad"]})
    both.run().expect(1)
    both.run().expect(1)
    both.release()
    both.run("--attempt", "next").expect(0)
    assert both.marks == ["bad", "bad", "good"]
    shards = json.loads((both.out / "sitrep.json").read_text())["shards"]
    assert [(shard["status"], shard["attempt"]) for shard in shards] == [("success", 1), ("success", 2)]
    both.run().expect(0)
    assert len(both.marks) == 3


@pytest.mark.parametrize("fresh", [False, True], ids=["same-folder", "fresh-workspace"])
def test_a_later_attempt_first_ends_the_earlier_one(anywhere, fresh):
    lock = 'exec 9> "$MARKS.$n"; flock -n 9'  # fails while the earlier attempt's workload lives
    anywhere.job(f'{lock}; {MARK}; [ -e "$GATE" ] || sleep 200', matrix={"n": [1, 2]})
    running = anywhere.start_run("--run-id", "1")
    anywhere.await_marks(2)
    running.kill()
    anywhere.release()
    out = anywhere.root / "fresh" if fresh else anywhere.out
    anywhere.call("run", "--run-id", "1", "--attempt", "2", "--out", out).expect(0)
    assert len(anywhere.marks) == 4
    assert not anywhere.cluster or anywhere.cluster.live_jobs() == []
    assert not list(anywhere.workdir.glob("*"))


def test_executing_one_shard_again_ends_only_its_task_of_an_array(slurm):
    slurm.job(f'{MARK}; [ -e "$GATE" ] || sleep 200', matrix={"n": [1, 2]})
    running = slurm.start_run("--run-id", "1")
    slurm.await_marks(2)
    running.kill()
    slurm.release()
    shard = slurm.marks[0].split()[0]
    for attempt, out in enumerate((slurm.root / "fresh", slurm.out), 2):
        manifest = slurm.out / "manifest.json"
        slurm.call(
            "execute", "--manifest", manifest, "--shard", shard, "--attempt", attempt, "--out", out
        ).expect(0)
        assert [job.partition("_")[2] for job in slurm.cluster.live_jobs()] == ["1"]


def test_executing_one_shard_of_a_killed_run_leaves_its_siblings_running(slurm):
    slurm.job(f"{MARK}; [ $n = 1 ] || {HOLD}", matrix={"n": [1, 2]}, sbatch=["--hold"])
    running = slurm.start_run()
    slurm.await_job()
    running.kill()
    slurm.release_held_jobs()
    slurm.await_marks(2)
    shard = slurm.marks[0].split()[0]
    slurm.call(
        "execute", "--manifest", slurm.out / "manifest.json", "--shard", shard, "--out", slurm.out
    ).expect(0)
    assert list(slurm.out.glob("work/batches/*/lease"))
    slurm.release()
    slurm.run().expect(0)


def test_executes_share_an_output_folder_and_a_staged_copy(ssh):
    ssh.job(f'echo "$PWD" >> "$MARKS"; {HOLD}', matrix={"n": [1, 2, 3]})
    manifest = ssh.root / "manifest.json"
    matrix = json.loads(ssh.call("plan", "--manifest", manifest).expect(0).stdout)["include"]
    calls = [
        ssh.start("execute", "--manifest", manifest, "--shard", one["id"], "--out", ssh.out) for one in matrix
    ]
    ssh.await_marks(3)
    ssh.release()
    assert [call.wait().code for call in calls] == [0, 0, 0]
    assert len(set(ssh.marks)) == 1
    ssh.call(
        "summarize", "--manifest", manifest, "--artifacts", ssh.out, "--out", ssh.root / "report"
    ).expect(0)
    assert not list(ssh.workdir.glob("*"))


def test_projects_and_suites_with_one_run_id_keep_apart(slurm):
    slurm.job(f"{MARK}; {HOLD}")
    running = slurm.start_run("--run-id", "1")
    slurm.await_marks(1)
    shutil.copy(slurm.folder / "slurmgate.yaml", slurm.folder / "other.yaml")
    slurm.call("recover", "other.yaml", "--run-id", "1").expect(0)
    slurm.call("recover", "--run-id", "1", env={"SLURMGATE_PROJECT": "another"}).expect(0)
    slurm.release()
    running.wait().expect(0)


def test_a_torn_ledger_line_is_named_and_loses_nothing(slurm):
    slurm.job(f"{MARK}; {HOLD}")
    running = slurm.start_run()
    slurm.await_marks(1)
    ledger = slurm.out / "ledger.jsonl"
    wait_for(lambda: "submitted" in ledger.read_text())
    running.kill()
    ledger.write_bytes(ledger.read_bytes()[:-20])
    slurm.release()
    assert "ledger.jsonl:4: this line was cut short" in slurm.run().expect(0).stderr
    assert len(slurm.marks) == 1


def test_a_damaged_ledger_is_refused_and_finalize_still_ends_the_jobs(slurm):
    slurm.job(f"{MARK}; sleep 200")
    running = slurm.start_run()
    slurm.await_marks(1)
    running.kill()
    ledger = slurm.out / "ledger.jsonl"
    ledger.write_text(ledger.read_text().replace('{"kind":"intent"', "\0\0\0"))
    assert "ledger.jsonl:3" in slurm.run().expect(2).stderr
    slurm.call("finalize", "--out", slurm.out).expect(0)
    assert slurm.cluster.live_jobs() == []


def test_a_full_disk_is_said_plainly_and_the_run_resumes(ssh):
    ssh.job(f"{MARK}; {HOLD}")
    running = ssh.start_run()
    ssh.await_marks(1)
    ledger = ssh.out / "ledger.jsonl"
    wait_for(lambda: "submitted" in ledger.read_text())
    ledger.rename(ssh.root / "ledger")
    ledger.symlink_to("/dev/full")
    ssh.release()
    assert "No space left on device" in running.wait().expect(69).stderr
    (ssh.root / "ledger").replace(ledger)
    ssh.run().expect(0)
    assert len(ssh.marks) == 1
