"""Signals, `cancel`, `finalize`, `recover` and the lease."""

import shutil
import signal
import time

import pytest
from support.project import HOLD, MARK, is_alive, wait_for

PARTIAL = """echo '{"metrics": {"partial": 1}}' >> "$SLURMGATE_RESULTS"; echo begun"""
LINGER = f'{PARTIAL}; echo $$ >> "$MARKS"; exec sleep 200'


def start_and_kill(project, *arguments):
    running = project.start_run(*arguments)
    project.await_marks(1)
    running.kill()


def assert_nothing_lives(project):
    assert not any(map(is_alive, project.marks))
    assert not project.cluster or project.cluster.live_jobs() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_running_and_pending_jobs_with_one_call(slurm, number):
    calls = slurm.count_calls("scancel")
    slurm.suite(f"""
        running:
          run: |
            {LINGER}
        held: {{run: 'true', matrix: {{n: [1, 2]}}, sbatch: [--hold]}}
    """)
    running = slurm.start_run()
    slurm.await_marks(1)
    wait_for(lambda: running.stderr.count("held-") >= 2)
    running.signal(number).expect(128 + number)
    assert len(calls()) == 1
    assert [(r["error"]["type"], r["error"]["blame"]) for r in slurm.records()] == [
        ("Interrupted", "cancelled")
    ] * 3
    slurm.await_empty_queue()


def test_a_signal_leaves_a_record_for_shards_that_never_started(anywhere):
    anywhere.job(LINGER, matrix={"n": [1, 2]}, pool={"max_jobs": 1})
    running = anywhere.start_run()
    anywhere.await_marks(1)
    running.signal(signal.SIGTERM).expect(143)
    anywhere.call("finalize", "--out", anywhere.out).expect(0)
    first, second = anywhere.records()
    assert (first["error"]["type"], first["error"]["stage"]) == ("Interrupted", "run")
    assert first["metrics"][0]["name"] == "partial"
    assert (second["error"]["type"], second["tries"]) == ("Interrupted", [])
    assert_nothing_lives(anywhere)


def test_a_signal_during_a_hanging_query_still_cancels(slurm):
    slurm.wrap("squeue", '[ ! -e $STATE/hang ] || { touch $STATE/hanging; sleep 20; }; exec $REAL "$@"')
    slurm.wrap("sbatch", 'touch $STATE/hang; exec $REAL "$@"')
    slurm.job(MARK, sbatch=["--hold"])
    running = slurm.start_run()
    wait_for((slurm.bin / "hanging").exists)
    running.signal(signal.SIGINT).expect(130)
    assert slurm.error["type"] == "Interrupted"
    assert slurm.cluster.live_jobs() == []


def test_a_signal_during_sbatch_leaves_no_job(slurm):
    slurm.wrap("sbatch", 'kill -TERM $PPID; sleep 0.3; exec $REAL "$@"')
    slurm.job(LINGER, sbatch=["--hold"])
    slurm.run().expect(143)
    assert slurm.error["type"] == "Interrupted"
    assert slurm.cluster.live_jobs() == []


def test_an_array_whose_sbatch_outlasts_the_driver_is_cancelled(slurm):
    slurm.wrap(
        "sbatch", 'kill -TERM $PPID; while kill -0 $PPID; do sleep 0.1; done; real "$@"; touch $STATE/late'
    )
    slurm.write("job.sh", "#!/bin/sh\n#SBATCH --job-name=mine\ntrue\n")
    slurm.call("sbatch", "--out", slurm.out, "--", "--hold", "--array=0-1", "job.sh").expect(143)
    wait_for((slurm.bin / "late").exists)
    slurm.await_empty_queue()


def test_a_job_whose_sbatch_outlasts_the_driver_runs_nothing(slurm):
    slurm.wrap(
        "sbatch", 'kill -TERM $PPID; while kill -0 $PPID; do sleep 0.1; done; real "$@"; touch $STATE/late'
    )
    slurm.job(LINGER)
    slurm.run().expect(143)
    wait_for((slurm.bin / "late").exists)
    slurm.await_empty_queue()
    assert slurm.marks == []


def test_cancel_works_from_another_terminal(anywhere):
    anywhere.job(LINGER)
    running = anywhere.start_run()
    anywhere.await_marks(1)
    anywhere.call("cancel", "--out", anywhere.out).expect(0)
    running.wait().expect(75)
    assert anywhere.error["blame"] == "cancelled"
    assert_nothing_lives(anywhere)


def test_finalize_ends_a_killed_run_keeps_partial_results_and_is_safe_to_repeat(anywhere):
    anywhere.job(LINGER)
    start_and_kill(anywhere)
    (anywhere.folder / "slurmgate.yaml").unlink()
    anywhere.call("finalize", "--out", anywhere.out).expect(0)
    assert_nothing_lives(anywhere)
    record = anywhere.record
    assert (record["error"]["type"], record["metrics"][0]["name"]) == ("Interrupted", "partial")
    assert anywhere.beside_record("try-1/run.log").read_text() == "begun\n"
    assert not list(anywhere.workdir.glob("*"))
    anywhere.call("finalize", "--out", anywhere.out).expect(0)
    assert anywhere.record == record


def test_finalize_gives_a_job_that_finished_unwatched_its_own_verdict(slurm):
    slurm.job(
        f"{MARK}; sleep 1; echo t=$t",
        matrix={"t": [1, 3]},
        metrics=[{"regex": "t=(?P<t>.)"}],
        checks=[{"metric": "t", "max": 2}],
    )
    start_and_kill(slurm)
    slurm.await_empty_queue()
    slurm.call("finalize", "--out", slurm.out).expect(0)
    assert [record["error"] and record["error"]["type"] for record in slurm.records()] == [
        None,
        "CheckFailed",
    ]


def test_finalize_keeps_the_evidence_when_release_is_not_confirmed(slurm):
    slurm.job("true", sbatch=["--hold"], pool={"workdir": str(slurm.workdir)})
    running = slurm.start_run()
    slurm.await_job()
    running.kill()
    slurm.wrap("scancel", "true")
    assert (
        "not confirmed"
        in slurm.call("finalize", "--out", slurm.out, "--cleanup-timeout", "2").expect(69).stderr
    )
    assert list(slurm.workdir.glob("*/files-*/slurmgate.yaml"))
    assert slurm.error["type"] == "Interrupted"
    (slurm.bin / "scancel").unlink()
    slurm.call("finalize", "--out", slurm.out).expect(0)
    assert slurm.cluster.live_jobs() == list(slurm.workdir.glob("*")) == []


def test_shards_that_finalize_found_unsubmitted_are_interrupted_and_can_still_run(slurm):
    slurm.wrap("sbatch", "kill -KILL $PPID")
    slurm.job(MARK, matrix={"n": [1, 2]}, pool={"max_jobs": 1})
    slurm.run().expect(-9)
    slurm.call("finalize", "--out", slurm.out).expect(0)
    assert [record["error"]["type"] for record in slurm.records()] == ["Interrupted"] * 2
    (slurm.bin / "sbatch").unlink()
    slurm.run().expect(0)
    assert len(slurm.marks) == 2


def test_finalizing_one_shard_does_not_stop_a_driver_of_all(local):
    local.job(f"{MARK}; {HOLD}")
    running = local.start_run()
    local.await_marks(1)
    local.call("finalize", "--out", local.out, "--shard", local.marks[0].split()[0]).expect(2)
    local.release()
    running.wait().expect(0)


def test_cleaning_up_heeds_its_timeout_and_signals_while_slurm_hangs(slurm):
    slurm.job(MARK)
    slurm.wrap("squeue", "touch $STATE/hanging; while kill -0 $PPID; do sleep 0.2; done")
    running = slurm.start("recover", "--run-id", "1")
    wait_for((slurm.bin / "hanging").exists)
    running.signal(signal.SIGTERM).expect(143)
    assert (
        "had not answered"
        in slurm.call("recover", "--run-id", "1", "--cleanup-timeout", "0").expect(69).stderr
    )


def test_recover_also_collects_the_shards_that_had_finished(slurm):
    slurm.job(
        f"echo said; [ $n = 1 ] || {HOLD}",
        matrix={"n": [1, 2]},
        pool={"workdir": str(slurm.workdir), "arrays": False},
    )
    running = slurm.start_run("--run-id", "lost")
    wait_for(lambda: " passed " in running.stderr)
    running.kill()
    shutil.rmtree(slurm.out)
    slurm.call("recover", "--run-id", "lost", "--out", slurm.out).expect(0)
    assert [record["error"] and record["error"]["type"] for record in slurm.records()] == [
        None,
        "Interrupted",
    ]


def test_a_recovered_part_of_a_plan_is_no_pass(local):
    local.job(LINGER, matrix={"n": [1, 2, 3]}, pool={"workdir": str(local.workdir), "max_jobs": 1})
    start_and_kill(local, "--run-id", "lost")
    shutil.rmtree(local.out)
    local.call("recover", "--run-id", "lost", "--out", local.out).expect(0)
    manifest = local.out / "recovered-manifest.json"
    said = local.call(
        "summarize", "--manifest", manifest, "--artifacts", local.out, "--out", local.root / "r"
    )
    assert "0 of 3 shards" in said.stdout + said.stderr
    status = local.call("status", local.out).expect(0).stdout
    assert (status.count("Interrupted"), status.count("no record was recovered")) == (1, 2)
    assert "only what `recover` collected" in local.call("release", local.out).expect(2).stderr


def test_finalize_of_a_folder_that_never_began_succeeds(local):
    local.call("finalize", "--out", local.out).expect(0)


def test_recover_needs_only_the_run_id_though_the_suite_has_changed(anywhere):
    anywhere.job(LINGER, matrix={"n": [1, 2]}, pool={"workdir": str(anywhere.workdir)})
    running = anywhere.start_run("--run-id", "lost")
    anywhere.await_marks(2)
    running.kill()
    shutil.rmtree(anywhere.out)
    moved = {} if anywhere.kind == "local" else {"workdir": str(anywhere.root / "elsewhere")}
    anywhere.suite("renamed: {run: 'true'}", **{"workdir": str(anywhere.workdir), **moved})
    anywhere.call("recover", "--run-id", "lost", "--out", anywhere.out).expect(0)
    assert_nothing_lives(anywhere)
    records = anywhere.records()
    assert [(r["job"], r["error"]["type"], r["metrics"][0]["name"]) for r in records] == [
        ("one", "Interrupted", "partial")
    ] * 2
    assert not list(anywhere.workdir.glob("*"))
    anywhere.call("recover", "--run-id", "lost", "--out", anywhere.out).expect(0)


def test_recover_finds_jobs_that_work_in_place(both):
    both.job(LINGER)
    start_and_kill(both, "--run-id", "lost")
    both.call("recover", "--run-id", "lost").expect(0)
    assert_nothing_lives(both)


def test_the_lease_ends_a_job_when_nobody_comes_back(anywhere):
    anywhere.job(LINGER, pool={"lease": "4s"}, retry={"max": 0}, allow_failure=True)  # It is no verdict.
    start_and_kill(anywhere)
    wait_for(lambda: not is_alive(anywhere.marks[0]))
    anywhere.run().expect(75)
    assert (anywhere.error["type"], anywhere.error["blame"]) == ("LeaseExpired", "infra")


def test_the_lease_keeps_a_pending_job_from_starting(slurm):
    slurm.job(MARK, sbatch=["--hold"], pool={"lease": "2s"})
    running = slurm.start_run()
    slurm.await_job()
    running.kill()
    [lease] = slurm.out.glob("work/batches/*/lease")
    wait_for(lambda: time.time() - lease.stat().st_mtime > 2.5, "the lease to run out")
    slurm.release_held_jobs()
    slurm.await_empty_queue()
    assert slurm.marks == []


def test_a_living_driver_keeps_the_lease_while_the_controller_hangs(slurm):
    slurm.wrap("squeue", '[ ! -e $STATE/hang ] || { mv $STATE/hang $STATE/hung; sleep 8; }; exec $REAL "$@"')
    slurm.wrap("sbatch", 'touch $STATE/hang; exec $REAL "$@"')
    slurm.job("sleep 6", sbatch=["--hold"], pool={"lease": "4s"})
    running = slurm.start_run()
    slurm.await_job()
    wait_for(lambda: (slurm.bin / "hung").exists(), "a query to hang")
    slurm.release_held_jobs()
    running.wait().expect(0)
