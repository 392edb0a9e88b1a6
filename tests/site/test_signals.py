"""What the agent owes where cgroups track jobs, the controller is away or a job is suspended."""

import json
import re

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
time.sleep(2 if os.environ["SLURMGATE_SHARD"].startswith("end") else 0.8)
say("saved")
"""
RUN = "python3 work.py; true"


def words(project, name):
    return [mark.split()[1] for mark in project.marks if mark.startswith(name + " ")]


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


@pytest.mark.parametrize("cgroups", [True, False])
def test_a_workloads_own_srun_and_a_service_beside_ranks_get_theirs_too(new_site, project_on, cgroups):
    project = project_on(new_site(cgroups=cgroups), "ssh")
    project.write("work.py", WORK)
    own, up = "srun --overlap python3 work.py", {"ready": {"log": "up"}}
    ranks = {"run": "echo up; sleep 300", "nodes": 2, **up}
    jobs = {
        "limit": {"time": "6s", "run": f"{own} | cat; {MARK}"},
        "endown": {"services": {"s": {"run": own, **up}}, "run": "true"},
        "endbeside": {"nodes": 2, "services": {"r": ranks, "s": {"run": RUN, **up}}, "run": "true"},
    }
    project.suite("\n".join(f"{name}: {json.dumps(job)}" for name, job in jobs.items()))
    project.start_run().wait().expect(1)
    assert project.marks == sorted(f"{name} {word}" for name in jobs for word in ("saved", "term", "up"))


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
    steps = {"a": f"{MARK}; {HOLD}; sleep 2", "b": {"run": MARK, "tasks": 1, "time": "10s"}}
    project.suite(f"one: {json.dumps({'steps': steps, 'nodes': 2, 'stall': '15s', 'retry': 0})}")
    running = project.start_run()
    project.await_marks(1)
    site.stop("slurmctld")
    project.release()
    site.sh("login", "sleep 3; ! squeue; ! squeue; ! squeue")  # srun would have given up by now
    site.start("slurmctld")
    running.wait().expect(0)
    assert (len(project.marks), len(project.record["tries"])) == (3, 1)
    assert any("controller" in warning for warning in project.record["warnings"])


def test_a_step_waits_for_a_controller_that_has_only_just_come_back(site, project_on):
    project = project_on(site, "ssh")
    steps = {"a": f"{MARK}; sleep 2; {HOLD}", "b": {"run": MARK, "tasks": 1}}
    project.suite(f"one: {json.dumps({'steps': steps, 'retry': 0})}")
    running = project.start_run()
    project.await_marks(1)
    site.sh("ctl", "sleep 2")
    site.stop("slurmctld")
    site.start("slurmctld")
    project.release()
    running.wait().expect(0)
    assert len(project.marks) == 2


@pytest.mark.parametrize("cgroups", [True, False])
def test_a_service_gets_its_own_signal_and_grace_on_every_host(new_site, project_on, cgroups):
    project = project_on(new_site(cgroups=cgroups), "ssh")
    project.write("work.py", WORK.replace("SIGTERM", "SIGINT").replace("sleep(2 ", "sleep(5 "))
    server = {"run": RUN, "nodes": 2, "ready": {"run": 'grep -c up "$MARKS" | grep 2'}}
    server |= {"stop": {"signal": "INT", "grace": "2m"}, "env": {"FIRST": "${services.s.host}"}}
    far = {"run": 'cat "$SLURMGATE_FILES/port.json"; echo up; sleep 300', "ready": {"log": "up"}, "nodes": 2}
    files = {"port.json": ["${services.s.port}"]}
    job = {"nodes": 2, "services": {"s": server, "far": far}, "files": files, "run": "true"}
    project.suite(f"end: {json.dumps(job)}")
    project.run().expect(0)
    assert words(project, "end") == ["saved", "saved", "term", "term", "up", "up"]
    assert project.record["warnings"] == []
    (log,) = project.out.glob("shards/*/attempt-1/try-1/far.log")
    assert len(re.findall(r"\b\d{5}\b", log.read_text())) == 2
