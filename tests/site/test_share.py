"""A share that hangs, serves stale caches or has no locks breaks no promise."""

import json
import signal

import pytest
from support.project import HOLD, MARK, wait_for
from support.site.cluster import start_site

pytestmark = pytest.mark.site
LOSS = {"metrics": [{"regex": r"loss (?P<loss>\d+)"}], "checks": [{"metric": "loss", "max": 10}], "retry": 0}


def held_run(project, **pool):
    project.job(f"{MARK}; cd /; {HOLD}", pool, retry=0)
    running = project.start_run()
    project.await_marks(1)
    return running


def test_a_signal_cancels_while_the_share_hangs(site, project_on, way):
    project = project_on(site, way)
    running = held_run(project)
    site.hang("login")
    wait_for(lambda: "does not answer" in running.stderr)
    assert str(site.home) in running.signal(signal.SIGTERM).expect(143).stderr
    project.await_empty_queue()
    site.heal("login")
    project.call("finalize", "--out", project.out).expect(0)
    assert project.error["blame"] == "cancelled"


def test_a_hang_that_ends_costs_nothing(site, project_on, way):
    project = project_on(site, way)
    running = held_run(project, file_wait="2s")
    site.hang("login")
    project.release()
    wait_for(lambda: "does not answer" in running.stderr)
    site.heal("login")
    running.wait().expect(0)
    assert len(project.marks) == 1


def test_a_hang_that_lasts_is_named_and_the_run_resumes(site, project_on, way):
    project = project_on(site, way)
    running = held_run(project, outage_timeout="5s")
    site.hang("login")
    assert f"the file system of {site.home}" in running.wait().expect(69).stderr
    site.heal("login")
    project.release()
    project.run().expect(0)
    assert len(project.marks) == 1


@pytest.fixture(scope="module", params=["close-to-open", "harsh"])
def stale(request):
    """Its caches outlast every wait, so only a refresh lets a test pass."""
    site = start_site(cache_s=600, close_to_open=request.param != "harsh")
    yield site
    site.down()


def test_stale_caches_hide_no_line_of_an_array_or_its_ranks(stale, project_on, way):
    project = project_on(stale, way)
    run = 'echo "loss 1"; sleep 3; echo "loss $last"; echo done > "$SLURMGATE_OUT/$SLURM_PROCID"'
    project.job(run, matrix={"last": [2, 99]}, nodes=2, tasks=1, **LOSS)
    project.run().expect(1)
    errors = {one["point"]["last"]: one["error"] and one["error"]["type"] for one in project.records()}
    assert errors == {2: None, 99: "CheckFailed"}


@pytest.mark.parametrize(("last", "code"), [(2, 0), (99, 1)])
def test_stale_caches_hide_no_line_of_a_submitted_job(stale, project_on, way, last, code):
    project = project_on(stale, way)
    project.write("job.sh", f'#!/bin/sh\necho "loss 1"; sleep 4; echo "loss {last}"\n')
    project.suite(f"one: {json.dumps({'submit': 'sbatch job.sh', **LOSS})}")
    project.run().expect(code)
    assert f"loss {last}" in project.beside_record("try-1/run.log").read_text()


@pytest.mark.parametrize("directive", ["", "#SBATCH --array=0-2%1"])
def test_stale_caches_cut_no_log_of_a_batch_script(stale, project_on, directive):
    project = project_on(stale, "login")
    project.write("job.sh", f"#!/bin/sh\n{directive}\necho first; sleep 2; echo last\n")
    project.call("sbatch", "--out", project.out, "job.sh").expect(0)
    logs = [log.read_text() for log in project.out.glob("shards/*/*/try-1/run*.log")]
    assert logs == ["first\nlast\n"] * (3 if directive else 1)


def test_stale_caches_hide_from_fail_on_nothing_that_another_node_wrote(stale, project_on):
    project = project_on(stale, "login")
    project.write("old.txt", "loss is nan\n")
    files = {  # what is watched, and what the second node writes
        "new-folder": ("logs/train.txt", "logs/train.txt"),
        "whole-folder": ("all", "all/deep/train.txt"),
        "any-depth": ("runs/**/*.txt", "runs/a/b/train.txt"),
        "new-file": ("train.txt", "train.txt"),
        "appended": ("early.txt", "early.txt"),
        "in-out": ("kept/train.txt", "$SLURMGATE_OUT/kept/train.txt"),
        "healthy": ("fine/*.txt", "fine/train.txt"),
    }
    jobs = {
        name: {
            "nodes": 2,
            "tasks": 1,
            "retry": 0,
            "fail_on": [{"regex": "loss is nan", "file": one} for one in (watched, "old.txt")],
            "run": f'[ $RANK = 1 ] || exit 0; sleep 1; mkdir -p "$(dirname {path})"; '
            f"echo loss is {1 if name == 'healthy' else 'nan'} >> {path}",
        }
        for name, (watched, path) in files.items()
    }
    project.write("early.txt", "start\n")
    project.suite("\n".join(f"{name}: {json.dumps(job)}" for name, job in jobs.items()))
    project.run().expect(1)
    records = {one["job"]: one for one in project.records()}
    healthy = records.pop("healthy")
    assert (healthy["error"], healthy["warnings"]) == (None, [])
    said = {name: one["error"] and one["error"]["line"] for name, one in records.items()}
    assert said == dict.fromkeys(files.keys() - {"healthy"}, "loss is nan")


def test_everything_works_without_flock(new_site, project_on):
    site = new_site(flock=False)
    project = project_on(site, "login")
    running = held_run(project)
    assert "already drives" in project.run().expect(2).stderr
    assert "running" in project.call("status", "--out", project.out).stdout
    running.kill()
    project.call("finalize", "--out", project.out).expect(0)
    assert (site.live_jobs(), len(project.marks)) == ([], 1)

    slow = project_on(site, "ssh")
    slow.suite("one: {submit: 'sleep 6; sbatch --wrap true', retry: 0}", file_wait="1s")
    slow.run().expect(0)


def test_execute_and_sbatch_work_in_place_without_flock(new_site, project_on):
    site = new_site(flock=False)
    project = project_on(site, "login")
    project.job(f"{MARK}; {HOLD}", matrix={"n": [1, 2]}, retry=0)
    shards = json.loads(project.call("plan", "--manifest", "m.json").expect(0).stdout)["include"]
    calls = [
        ("execute", "--manifest", "m.json", "--shard", one["id"], "--out", project.out) for one in shards
    ]
    drivers = [project.start(*call) for call in calls]
    project.await_marks(2)
    assert "already drives" in project.call(*calls[0]).expect(2).stderr
    project.release()
    for driver in drivers:
        driver.wait().expect(0)
    assert len(project.marks) == 2

    script = project_on(site, "login")
    script.write("job.sh", f"#!/bin/sh\necho ran >> {script.marks_file}; GATE={script.gate}; {HOLD}\n")
    call = ("sbatch", "--out", script.out, "job.sh")
    running = script.start(*call)
    script.await_marks(1)
    assert "already drives" in script.call(*call).expect(2).stderr
    running.kill()
    running = script.start(*call)
    script.release()
    running.wait().expect(0)
    assert (site.live_jobs(), script.marks) == ([], ["ran"])


def test_finalize_cancels_over_ssh_while_the_workdir_hangs(new_site, project_on):
    site = new_site()
    passwd = site.folder / "etc/passwd"  # No login gets past a home that hangs.
    passwd.write_text(passwd.read_text().replace(f":{site.home}:", ":/tmp:"))
    project = project_on(site, "ssh")
    held_run(project).kill()
    site.hang("login")
    finalizing = project.start("finalize", "--out", project.out)
    project.await_empty_queue()
    site.heal("login")
    finalizing.wait().expect(0)
    assert project.error["type"] == "Interrupted"


def test_a_node_that_cannot_write_is_blamed_and_its_try_repeated(new_site, project_on):
    site = new_site(conf="KillWait=2\nUnkillableStepTimeout=5")
    project = project_on(site, "ssh")
    run = f'cd /; {MARK}; [ "$SLURMGATE_TRY" = 2 ] || {HOLD}'
    project.job(run, {"file_wait": "2s"}, time="10s", retry={"max": 1, "wait": "1s"})
    running = project.start_run()
    project.await_marks(1)
    site.hang(site.run("squeue", "-h", "-o", "%N").strip())
    wait_for(lambda: running.process.poll() is not None, "the retry", patience_s=260)
    running.wait().expect(0)
    assert [one["error"] and one["error"]["blame"] for one in project.record["tries"]] == ["infra", None]
