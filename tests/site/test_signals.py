"""What the agent owes where cgroups track jobs, the share hangs, a node is cut off or a job is suspended."""

import json

import pytest
from support.project import HOLD, MARK, wait_for

# It takes its time over a TERM, so a second one or a short grace shows. Its shell does not `exec` it.
WORK = """\
import os, signal, sys, time
def say(word):
    with open(os.environ["MARKS"], "a") as marks:
        print(os.environ["SLURMGATE_SHARD"].split("-")[0], word, file=marks)
terms = []
signal.signal(signal.SIGTERM, lambda *_: terms.append(say("term")))
say("up"); print("up", flush=True)
while not terms:
    time.sleep(0.02)
time.sleep(0.3)
say("saved")
"""
RUN = "python3 work.py; true"
# It touches nothing of the share, and its lock shows whether an earlier try still runs.
ALONE = (
    'cd /; exec 8>>"$GATE.lock$RANK"; flock -n 8 || echo overlap >>"$MARKS"; '
    f'{MARK}; [ "$SLURMGATE_TRY" = 2 ] || while :; do sleep 0.1; done'
)
RETRY = {"max": 1, "wait": "1s"}


def words(project, name):
    return [mark.split()[1] for mark in project.marks if mark.startswith(name + " ")]


def first_node(site):
    return site.run("squeue", "-h", "-o", "%B").strip()


def has_ended(site, project):
    return site.call("ctl", f"flock -n {project.gate}.lock true", root=True).code == 0


@pytest.mark.parametrize("cgroups", [True, False])
def test_everything_gets_one_term_and_its_grace(new_site, project_on, cgroups):
    site = new_site(cgroups=cgroups)
    project, jobs = project_on(site, "ssh"), {}
    project.write("work.py", WORK)
    for way, keys in {"direct": {}, "ranked": {"tasks": 1}}.items():
        server = {"run": RUN, "ready": {"log": "up"}, **keys}
        jobs[f"end{way}"] = {"services": {"s": server}, "run": "true"}
        jobs[f"limit{way}"] = {"time": "6s", "run": RUN, **keys}
        jobs[f"cancel{way}"] = {"run": RUN, **keys}
    project.suite("\n".join(f"{name}: {json.dumps(job)}" for name, job in jobs.items()))
    running = project.start_run()
    wait_for(lambda: len(project.records()) == 4 and all(words(project, name) for name in jobs))
    site.run("scancel", "--user=ci")
    running.wait()
    assert {name: words(project, name) for name in jobs} == {name: ["saved", "term", "up"] for name in jobs}


def test_a_scripts_trap_gets_the_term_and_passes_it_on_itself(site, project_on):
    project = project_on(site, "login")
    project.write("work.py", WORK)
    project.write(
        "job.sh",
        f"#!/bin/bash\nexport MARKS={project.marks_file} SLURMGATE_SHARD=child\n"
        "trap 'echo script term >>$MARKS; sleep 1.5; kill $!; wait' TERM\npython3 work.py & wait\n",
    )
    running = project.start("sbatch", "--out", project.out, "--", "job.sh")
    project.await_marks(1)
    site.run("scancel", "--user=ci")
    running.wait()
    assert project.marks == ["child saved", "child term", "child up", "script term"]


def test_an_early_signal_reaches_a_rank(site, project_on):
    project = project_on(site, "ssh")
    project.job(f"trap 'exit 0' USR1; {MARK}; {HOLD}", tasks=1)
    running = project.start_run()
    project.await_marks(1)
    site.run("scancel", "--signal=USR1", *site.live_jobs())
    running.wait().expect(0)
    assert any("SIGUSR1" in warning for warning in project.record["warnings"])


@pytest.mark.parametrize("end", ["limit", "lease", "cancel"])
def test_a_hanging_share_does_not_keep_the_workload_alive(site, project_on, end):
    project = project_on(site, "ssh")
    run = f"trap 'echo term >>$MARKS; exit' TERM; {ALONE}"
    pool = {"lease": "8s"} if end == "lease" else {}
    project.job(run, pool, time="8s" if end == "limit" else "10m", retry=RETRY)
    running = project.start_run()
    project.await_marks(1)
    site.hang(node := first_node(site))
    if end == "cancel":
        site.run("scancel", "--user=ci")
    wait_for(lambda: has_ended(site, project), "the workload's end", 30)
    site.heal(node)
    running.wait().expect(75 if end == "cancel" else 0)
    error = project.record["tries"][0]["error"]
    assert project.marks.count("term") == 1
    assert (error["blame"], error["cause"]) == (("cancelled", None) if end == "cancel" else ("infra", "filesystem"))


def test_a_job_outlives_a_hang_while_slurm_vouches_for_it(site, project_on):
    project = project_on(site, "ssh")
    project.job(f'cd /; {MARK}; for i in $(seq 70); do echo $i; sleep 1; done; {MARK}', stall="10s")
    running = project.start_run()
    project.await_marks(1)
    site.hang(node := first_node(site))
    project.await_marks(2)
    site.heal(node)
    running.wait().expect(0)
    assert len(project.record["tries"]) == 1


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_node_that_is_cut_off_ends_its_work_before_the_retry(new_site, project_on, nodes):
    site = new_site(node_count=nodes + 1, conf="SlurmdTimeout=10")
    project = project_on(site, "ssh")
    ranks = {"nodes": 2, "tasks": 1} if nodes > 1 else {}
    project.job(ALONE, {"lease": "40s"} if ranks else {}, retry=RETRY, **ranks)
    running = project.start_run()
    project.await_marks(nodes)
    node = site.run("scontrol", "show", "hostnames", site.run("squeue", "-h", "-o", "%N").strip()).split()[-1]
    site.hang(node)
    site.cut(node)
    wait_for(lambda: len(project.marks) >= 2 * nodes, "the retry", 240)
    running.wait().expect(0)
    assert "overlap" not in project.marks
    assert project.record["tries"][0]["error"]["type"] == "JobNodeFail"


def test_time_in_the_freezer_counts_for_nothing(site, project_on):
    project = project_on(site, "ssh")
    project.job(f"{MARK}; for i in 1 2 3 4; do sleep 1; echo $i; done", time="10s", stall="5s", tasks=1)
    running = project.start_run()
    project.await_marks(1)
    [job] = site.live_jobs()
    site.sh("ctl", f"scontrol suspend {job}; sleep 15; scontrol resume {job}")
    running.wait().expect(0)
    assert any("suspended" in warning for warning in project.record["warnings"])


def test_a_step_waits_for_the_controller(site, project_on):
    project = project_on(site, "ssh")
    steps = {"a": f"{MARK}; {HOLD}", "b": {"run": MARK, "tasks": 1}}
    project.suite(f"one: {json.dumps({'steps': steps, 'fail_on': ['error']})}")
    running = project.start_run()
    project.await_marks(1)
    site.stop("slurmctld")
    project.release()
    wait_for(lambda: any("SLURM_JOB_ID" in log.read_text() for log in project.workdir.rglob("b.log")))
    site.start("slurmctld")
    running.wait().expect(0)
    assert (len(project.marks), len(project.record["tries"])) == (2, 1)
