"""A node whose share hangs, or that is cut off altogether, ends its workload by itself."""

import pytest
from support.project import HOLD, MARK, wait_for

pytestmark = pytest.mark.site
ONCE_MORE = {"max": 1, "wait": "1s"}
QUICK = "KillWait=15\nUnkillableStepTimeout=5\nSlurmdTimeout=10"
# The lock is on the board, which every host reaches, and is held for as long as any of a try's work lives.
LOCKED = 'cd /; exec 7>>"$MARKS.lock${RANK-}"; flock -n 7 || echo overlap >>"$MARKS"'
FIRST_HOLDS = f'{LOCKED}; {MARK}; [ "$SLURMGATE_TRY" = 2 ] || {HOLD}'


def begin(site, project, ranks=1):
    """Returns the run, and the job's nodes."""
    running = project.start_run()
    project.await_marks(ranks)
    return running, site.sh("ctl", "scontrol show hostnames $(squeue -h -o %N)").split()


def await_the_workloads_end(site, project, rank=""):
    wait_for(lambda: site.call("ctl", f"flock -n {project.marks_file}.lock{rank} true").code == 0)


def blames(project):
    return [one["error"] and one["error"]["blame"] for one in project.record["tries"]]


@pytest.mark.parametrize("tasks", [None, 1])
def test_the_limit_holds_while_the_share_hangs(site, project_on, tasks):
    project = project_on(site, "ssh")
    project.job(FIRST_HOLDS, time="8s", retry=ONCE_MORE, **({"tasks": tasks} if tasks else {}))
    running, [node] = begin(site, project)
    site.hang(node)
    await_the_workloads_end(site, project, "0" if tasks else "")
    assert site.run("squeue", "-h", "-o", "%T").strip() == "RUNNING"  # so it was not Slurm's doing
    site.heal(node)
    running.wait().expect(0)
    assert (blames(project), project.record["tries"][0]["error"]["cause"]) == (["infra", None], "filesystem")


@pytest.mark.parametrize("limit", ["time", "stall"])
def test_a_hang_on_the_second_node_alone_is_not_the_workloads_fault(site, project_on, limit):
    project = project_on(site, "ssh")
    project.job(f"cd /; {MARK}; {HOLD}", nodes=2, tasks=1, retry=0, **{limit: "8s"})
    running, [_, second] = begin(site, project, ranks=2)
    site.hang(second)
    project.release()
    wait_for(lambda: site.run("squeue", "-h", "-o", "%T").strip() != "RUNNING")
    site.heal(second)
    running.wait()
    assert (project.error["blame"], project.error["cause"]) == ("infra", "filesystem")
    assert f"the share hung on {second}" in project.error["message"]


def test_two_sound_nodes_that_run_out_of_time_are_the_workloads_fault(site, project_on):
    project = project_on(site, "ssh")
    project.job(HOLD, nodes=2, tasks=1, time="3s", retry=ONCE_MORE)
    project.start_run().wait().expect(1)
    assert blames(project) == ["user"]


def test_a_cancellation_reaches_the_workload_while_the_share_hangs(new_site, project_on):
    site = new_site(conf=QUICK)
    project = project_on(site, "ssh")
    project.job(f"trap 'echo term >>\"$MARKS\"; exit' TERM; {FIRST_HOLDS}", retry=0)
    running, [node] = begin(site, project)
    site.hang(node)
    site.sh("ctl", "sleep 1; scancel --user=ci")
    await_the_workloads_end(site, project)
    site.heal(node)
    running.wait()
    assert (project.marks.count("term"), project.error["type"]) == (1, "JobCancelled")


def test_a_job_that_slurm_vouches_for_outlasts_a_long_hang(site, project_on):
    project = project_on(site, "ssh")
    run = f"cd /; {MARK}; until [ -e {project.gate} ]; do seq 10000; sleep 0.5; done"
    project.job(run, nodes=2, tasks=1, stall="20s", retry=0)
    running, nodes = begin(site, project, ranks=2)
    for node in nodes:
        site.hang(node)
    for _ in range(3):
        site.sh("ctl", "sleep 30")
    for node in nodes:
        site.heal(node)
    project.release()
    running.wait().expect(0)
    assert any("the share hung" in warning for warning in project.record["warnings"])


@pytest.mark.parametrize(("nodes", "tasks", "victim"), [(1, None, 0), (1, 1, 0), (2, 1, 1)])
def test_a_node_that_is_cut_off_ends_its_try_before_the_next(new_site, project_on, nodes, tasks, victim):
    site = new_site(conf=QUICK, node_count=nodes + 1)
    project = project_on(site, "ssh")
    project.job(FIRST_HOLDS, nodes=nodes, retry=ONCE_MORE, **({"tasks": tasks} if tasks else {}))
    running, names = begin(site, project, ranks=nodes)
    site.cut(names[victim])
    site.hang(names[victim])
    wait_for(lambda: running.process.poll() is not None, "the retry", patience_s=300)
    running.wait().expect(0)
    assert "overlap" not in project.marks
    assert (blames(project), len(project.marks)) == (["infra", None], 2 * nodes)
