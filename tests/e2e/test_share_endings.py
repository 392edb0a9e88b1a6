"""Whatever ends a shared job or its driver, each shard runs to its end once, and nothing is left."""

import os
import shutil
import signal

import pytest
from support.project import HOLD, wait_for

heavy = pytest.mark.heavy


def sweep(project, run="true", pool=None, **keys):
    keys = {"matrix": {"n": [1, 2, 3]}, "share": ["n"], "retry": {"wait": 0}, **keys}
    project.job(f'echo $n >> "$MARKS"; {run}', pool, **keys)


def hold_at_two(project, *arguments, run="true", pool=None, **keys):
    sweep(project, f"echo said $n; [ $n != 2 ] || {HOLD}; {run}", pool, **keys)
    running = project.start_run("--run-id=1", *arguments)
    project.await_marks(2)
    wait_for(lambda: " passed " in running.stderr, "the first verdict")
    return running


def errors(project, out=None, attempt=1):
    """Those of each shard's tries; of a shard without one, its own."""
    return [
        [one["error"] and one["error"]["type"] for one in record["tries"] or [record]]
        for record in sorted(project.records(out), key=lambda record: record["point"]["n"])
        if record["run_attempt"] == attempt
    ]


def has_left_nothing(project):
    return project.cluster.live_jobs() == list(project.workdir.glob("*")) == []


INTERRUPTED = [[None], ["Interrupted"], ["Interrupted"]]
CANCELLED = [[None], ["JobCancelled"], ["JobCancelled"]]


@heavy
def test_finalize_keeps_what_had_ended_unseen_and_the_next_attempt_runs_the_rest(ssh):
    sweep(ssh, f'[ $n != 1 ] || {HOLD}; [ $n != 2 ] || exit 6; [ $n != 3 ] || [ -e "$GATE.2" ] || sleep 600',
          matrix={"n": [1, 2, 3, 4]})  # fmt: skip
    running = ssh.start_run()
    ssh.await_marks(1)
    running.kill()
    ssh.release()
    ssh.await_marks(3)
    ssh.call("finalize", "--out", ssh.out).expect(0)
    assert errors(ssh) == [[None], ["JobFailed"], ["Interrupted"], ["Interrupted"]]
    assert has_left_nothing(ssh)
    ssh.gate.with_suffix(".2").touch()
    ssh.run("--attempt=next").expect(1)
    assert ssh.marks == list("122334")


@heavy
def test_finalizing_a_shard_that_has_had_its_turn_leaves_the_job_to_the_others(slurm):
    hold_at_two(slurm).kill()
    slurm.call("finalize", "--out", slurm.out, "--shard", slurm.record["shard"]).expect(0)
    slurm.release()
    slurm.run("--run-id=1").expect(0)
    assert slurm.marks == list("123")


def test_recover_collects_each_turn_of_a_run_whose_folder_is_lost(slurm):
    hold_at_two(slurm, pool={"workdir": str(slurm.workdir)}).kill()
    shutil.rmtree(slurm.out)
    slurm.call("recover", "--run-id=1", "--out", slurm.out).expect(0)
    assert errors(slurm) == INTERRUPTED
    assert sorted(log.read_text()[:6] for log in slurm.out.rglob("run.log")) == ["said 1", "said 2"]
    assert has_left_nothing(slurm)


@heavy
def test_recover_finds_the_shards_that_went_on_to_a_second_job(slurm):
    running = hold_at_two(slurm, pool={"workdir": str(slurm.workdir)}, nodes=4, exclusive=True)
    preempt(slurm)
    slurm.await_marks(3)
    running.kill()
    shutil.rmtree(slurm.out)
    slurm.call("recover", "--run-id=1", "--out", slurm.out).expect(0)
    assert [tries[-1:] for tries in errors(slurm)] == INTERRUPTED
    assert has_left_nothing(slurm)


def preempt(project):
    flags = ["--partition=urgent", "--nodes=4", "--exclusive", "--output=/dev/null"]
    project.cluster.run("sbatch", *flags, "--wrap=true")


@heavy
def test_cancel_keeps_what_had_passed(slurm):
    running = hold_at_two(slurm)
    slurm.call("cancel", slurm.out).expect(0)
    running.wait().expect(75)
    assert (errors(slurm), slurm.marks) == (CANCELLED, list("12"))
    assert has_left_nothing(slurm)


@heavy
def test_the_next_attempt_ends_a_dead_driver_s_job_and_keeps_its_passes(slurm):
    hold_at_two(slurm).kill()
    running = slurm.start_run("--attempt=next")
    slurm.await_marks(3)
    slurm.release()
    running.wait().expect(0)
    assert slurm.marks == list("1223")
    assert has_left_nothing(slurm)


@heavy
def test_another_folder_is_refused_the_same_attempt_and_takes_over_with_the_next(slurm):
    first, other = hold_at_two(slurm, pool={"workdir": str(slurm.workdir)}), slurm.root / "other"
    slurm.call("run", "--run-id=1", "--out", slurm.root / "rival").expect(2)
    second = slurm.start("run", "--run-id=1", "--attempt=2", "--out", other)
    first.wait().expect(75)
    slurm.release()
    second.wait().expect(0)
    assert errors(slurm) == CANCELLED
    assert slurm.marks == list("11223")
    assert has_left_nothing(slurm)


@heavy
def test_a_job_that_works_in_place_is_refused_a_rival(slurm):
    first = hold_at_two(slurm)
    rival = slurm.start("run", "--run-id=1", "--out", slurm.root / "rival")
    wait_for(lambda: rival.process.poll() is not None or len(slurm.marks) > 2)
    slurm.release()
    rival.wait().expect(2)
    first.wait().expect(0)


@heavy
def test_max_failures_ends_the_job_before_its_later_turns(slurm):
    sweep(slurm, f"[ $n != 2 ] || exit 6; [ $n != 3 ] || {HOLD}", matrix={"n": [1, 2, 3, 4]})
    slurm.run("--max-failures=1").expect(1)
    assert errors(slurm) == [[None], ["JobFailed"], ["NotRun"], ["NotRun"]]
    assert "4" not in slurm.marks
    assert has_left_nothing(slurm)


@heavy
def test_reuse_runs_only_the_turns_that_had_not_passed(slurm):
    sweep(slurm, '[ $n = 1 -o $(wc -l < "$MARKS") -gt 3 ]')
    slurm.marks_file.touch()
    slurm.run("--run-id=1").expect(1)
    said = slurm.call("run", "--run-id=2", "--out", slurm.root / "again", "--reuse", slurm.out).expect(0)
    assert "3 of 3 shards passed, 1 reused" in said.stderr
    assert slurm.marks == list("12233")


@heavy
def test_confirm_runs_the_regressed_turns_again_in_one_job(slurm):
    sweep(
        slurm,
        'if [ $n = 1 -o ! -e "$GATE" ]; then echo speed=100; else echo speed=50; fi',
        metrics=[{"regex": r"speed=(?P<speed>\d+)"}],
        checks=[{"metric": "speed", "regression": "3%", "better": "higher"}],
    )
    history = ["--history", slurm.root / "history"]
    for number in range(5):
        slurm.call("run", "--out", slurm.root / f"out-{number}", f"--run-id={number}", *history, "--record")
    slurm.release()
    slurm.run(*history, "--confirm").expect(1)
    assert errors(slurm) == [[None], ["CheckFailed"] * 2, ["CheckFailed"] * 2]
    assert len({record["slurm_job_id"] for record in slurm.records()}) == 2


@heavy
def test_a_killed_agent_costs_only_the_shard_in_hand(slurm):
    sweep(slurm, "[ $n != 2 ] || { kill -KILL $PPID; sleep 600; }")
    slurm.run().expect(1)
    assert (errors(slurm), slurm.marks) == ([[None], ["JobFailed"], [None]], list("123"))


@heavy
def test_a_preemption_of_ranks_on_several_nodes_is_not_the_shard_s_failure(slurm):
    running = hold_at_two(slurm, nodes=4, exclusive=True, tasks=1)
    slurm.await_marks(8)
    preempt(slurm)
    wait_for(lambda: len(slurm.records()) > 1, "the preemption")
    slurm.release()
    running.wait().expect(0)
    assert errors(slurm) == [[None], ["JobPreempted", None], [None]]


@heavy
def test_a_node_that_fails_costs_only_the_shard_in_hand_a_try(slurm):
    running = hold_at_two(slurm)
    [node] = slurm.records()[0]["nodes"].split(",")
    slurm.cluster.run("scontrol", "update", f"nodename={node}", "state=down", "reason=test")
    slurm.await_marks(3)
    slurm.release()
    running.wait().expect(0)
    assert (errors(slurm), slurm.marks) == ([[None], ["JobNodeFail", None], [None]], list("1223"))


@heavy
def test_verdicts_arrive_while_the_controller_is_away(slurm):
    running = hold_at_two(slurm)
    slurm.cluster.stop("slurmctld")
    slurm.release()
    wait_for(lambda: len(slurm.records()) > 1, "the second verdict")
    slurm.cluster.start("slurmctld")
    running.wait().expect(0)
    assert (errors(slurm), slurm.marks) == ([[None]] * 3, list("123"))


@heavy
def test_turns_that_end_while_the_link_is_down_keep_their_verdicts(ssh):
    ssh.wrap("ssh", '[ ! -e $STATE/down ] || exit 255; echo $$ > $STATE/ssh.pid; exec $REAL "$@"')
    running = hold_at_two(ssh, run="[ $n != 2 ]")
    (ssh.bin / "down").touch()
    os.kill(int((ssh.bin / "ssh.pid").read_text()), signal.SIGKILL)
    ssh.release()
    ssh.await_empty_queue()
    (ssh.bin / "down").unlink()
    running.wait().expect(1)
    assert (errors(ssh), ssh.marks) == ([[None], ["JobFailed"], [None]], list("123"))
    assert has_left_nothing(ssh)
