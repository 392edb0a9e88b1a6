import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support.agent import START, Try, eventually, is_alive, step

# A child, one in a session of its own, and an orphan with no environment that ignores TERM.
BROOD = """
sleep 300 & echo $! >>pids
setsid sleep 300 & echo $! >>pids
(trap '' TERM; env -i sleep 300 & echo $! >>pids)
echo $$ >>pids; echo ready
"""


def test_steps_run_in_order_until_one_fails(tmp_path):
    job = Try(tmp_path, step("echo one; echo two >&2", "a"), step("exit 6", "b"), step("true", "c")).run()
    assert job.code == 6
    assert job.statuses == ["passed", "failed", "skipped"]
    assert (job.failure["kind"], job.failure["log"], job.failure["exit_code"]) == ("exit", "b.log", 6)
    assert job.text("a.log") == "one\ntwo\n"
    assert job.text("slurm.log") == ""
    assert "; exit 6'" in job.text("commands.txt")
    assert json.loads(job.text("claim")) == {"schema_version": 1, "job_id": "7", "batch": "batch"}
    assert sorted(os.listdir(tmp_path / "signals")) == ["0.done", "0.started"]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("exit 128", 128),
        ("exit 137", 137),
        ("kill -SEGV $$", 139),
        ("false | cat; true", 1),
        ("no-such-command", 127),
        ("yes | head -1", 141),
    ],
)
def test_exit_codes(tmp_path, script, code):
    job = Try(tmp_path, script).run()
    assert (job.code, job.failure["kind"], job.failure["exit_code"]) == (code, "exit", code)


def test_python_may_be_left_to_buffer_and_a_registrys_login_is_withheld(tmp_path):
    script = 'echo "ci [$PYTHONUNBUFFERED] ${SLURMGATE_REGISTRY_USER-none}"'
    job = Try(tmp_path, script, secrets={"SLURMGATE_REGISTRY_USER": "ci"})
    job.env["PYTHONUNBUFFERED"] = ""
    assert job.run().text() == "ci [] none\n"


def test_the_environment_is_exactly_what_was_promised(tmp_path):
    root = tmp_path / "a b" / "50%j é"
    run = step('env -0 >"$SLURMGATE_OUT/env"; cat', env={"size": "$(touch pwned) 'x'"})
    job = Try(root, run, env={"size": "small", "n": "010"}, launching={"env": {"EXTRA": "1"}})
    job.env["SLURMGATE_CASES"] = "an outer job's"
    seen = dict(item.split("=", 1) for item in job.run().text("out/env").split("\0")[:-1])
    assert seen == {
        **{name: job.env[name] for name in ("PATH", "PYTHON", "SLURMGATE_JOB_ID")},
        **{name: seen[name] for name in ("_", "SHLVL")},
        "PWD": str(job.cwd),
        "size": "$(touch pwned) 'x'",
        "n": "010",
        "EXTRA": "1",
        "PYTHONUNBUFFERED": "1",
        "SLURMGATE_OUT": str(job.folder / "out"),
        "SLURMGATE_RESULTS": str(job.folder / "results" / "run-0.jsonl"),
        "SLURMGATE_SHARD": "shard-1",
        "SLURMGATE_TRY": "1",
    }
    assert job.result["files"]["out/env"] == (job.folder / "out/env").stat().st_size


def test_a_second_job_for_the_try_touches_nothing(tmp_path):
    job = Try(tmp_path, "echo ran; until [ -e go ]; do sleep 0.05; done").start().await_text("ran")
    second = subprocess.run(job.argv, env={**job.env, "SLURMGATE_JOB_ID": "8"}, capture_output=True)
    assert (second.returncode, second.stdout, second.stderr) == (75, b"", b"")
    (job.cwd / "go").touch()
    assert job.finish().code == 0
    assert (job.text(), job.result["job_id"]) == ("ran\n", "7")


def test_a_stopped_batch_is_not_claimed(tmp_path):
    job = Try(tmp_path, "true")
    (job.batch / "stop").touch()
    assert job.run().code == 75
    assert sorted(os.listdir(job.folder)) == ["config.json", "slurm.log"]


@pytest.mark.parametrize(
    ("prepare", "kind"),
    [
        (lambda job: (job.folder / "stop").touch(), "stopped"),
        (lambda job: os.utime(job.batch / "lease", (time.time() - 700,) * 2), "lease"),
        (lambda job: (job.batch / "lease").unlink(), "lease"),
        (lambda job: job.cwd.rmdir(), "agent"),
        (lambda job: job.env.update(SLURMGATE_KEY="00"), "agent"),
    ],
)
def test_reasons_not_to_start(tmp_path, prepare, kind):
    job = Try(tmp_path, "true", launching={"lease_s": 600})
    prepare(job)
    assert (job.run().code, job.failure["kind"], job.statuses) == (1, kind, ["skipped"])
    assert (tmp_path / "signals" / "0.done").exists()


def test_a_renewed_lease_lasts_until_renewal_stops(tmp_path):
    job = Try(tmp_path, "sleep 3; echo outlived; sleep 300", launching={"lease_s": 2}).start()
    eventually(lambda: (job.batch / "lease").write_text(str(time.time())) and "outlived" in job.text())
    assert job.finish().failure["kind"] == "lease"


@pytest.mark.parametrize(
    ("end", "kind", "code"),
    [
        (lambda job: job.process.send_signal(signal.SIGTERM), "signal", 143),
        (lambda job: job.process.send_signal(signal.SIGINT), "signal", 130),
        (lambda job: job.process.send_signal(signal.SIGHUP), "signal", 129),
        (lambda job: (job.batch / "stop").touch(), "stopped", 1),
        (lambda job: shutil.rmtree(job.batch), "lease", 1),
    ],
)
def test_ending_a_job_stops_its_whole_tree(tmp_path, end, kind, code):
    job = Try(tmp_path, f"trap 'echo bye; exit 0' TERM; {BROOD} wait").start().await_text("ready")
    end(job)
    assert (job.finish().code, job.failure["kind"], job.statuses) == (code, kind, ["failed"])
    assert "bye" in job.text()
    assert not any(map(is_alive, job.pids()))


def test_leftovers_neither_hold_the_job_nor_outlive_it(tmp_path):
    job = Try(tmp_path, step(BROOD, "a"), step("kill -0 $(head -1 pids)", "b")).run()
    assert job.code == 0
    assert not any(map(is_alive, job.pids()))


def test_the_workload_dies_with_a_killed_agent(tmp_path):
    job = Try(tmp_path, BROOD + "wait").start().await_text("ready")
    os.killpg(job.process.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, job.pids())))
    assert job.finish().text("result.json") == ""


@pytest.mark.parametrize("handler", ["-", "'exit 0'"])
def test_term_reaching_the_workload_first_is_still_a_signal(tmp_path, handler):
    job = Try(tmp_path, f"trap {handler} TERM; echo $$ >pids; echo ready; sleep 300 & wait").start()
    job.await_text("ready").process.send_signal(signal.SIGCONT)
    os.kill(job.pids()[0], signal.SIGTERM)
    time.sleep(0.02)
    job.process.terminate()
    assert job.finish().failure["kind"] == "signal"


def test_a_handler_that_exits_0_is_still_over_the_limit(tmp_path):
    job = Try(tmp_path, "trap 'exit 0' TERM; sleep 300 & wait", time_s=1).run()
    assert (job.code, job.failure["kind"]) == (1, "time_limit")


def test_a_steps_limit_is_its_own(tmp_path):
    steps = step("true", "a", time_s=2), step("sleep 2.2", "b"), step("sleep 300", "c", time_s=0.2)
    job = Try(tmp_path, *steps).run()
    assert job.statuses == ["passed", "passed", "failed"]
    assert job.failure["message"] == "step c reached its time limit of 0.2s"


@pytest.mark.parametrize("target", ["/dev/stdout", '"$SLURMGATE_OUT/train.log"'])
def test_a_stall_counts_from_the_last_output(tmp_path, target):
    script = f"for i in $(seq 12); do echo $i >>{target}; sleep 0.2; done; touch got-here; sleep 300"
    job = Try(tmp_path, script, stall_s=1.5).run()
    assert job.failure["kind"] == "stall"
    assert (job.cwd / "got-here").exists()


def test_local_ranks_ignore_an_enclosing_slurm_job(tmp_path):
    script = (
        'printf "$RANK $LOCAL_RANK "; sleep 0.05; echo "$WORLD_SIZE $MASTER_ADDR ${SLURMGATE_RESULTS##*/}"'
    )
    job = Try(tmp_path, step(script, tasks=2))
    job.env.update(SLURM_JOB_ID="99", SLURM_JOB_NODELIST="x[1-4]", SLURMD_NODENAME="x1")
    lines = sorted(job.run().text().splitlines())
    assert lines == [f"{rank} {rank} 2 127.0.0.1 run-{rank}.jsonl" for rank in (0, 1)]
    assert (job.result["job_id"], job.result["nodes"]) == ("7", [os.uname().nodename])


def test_the_first_failing_rank_gives_the_code(tmp_path):
    job = Try(tmp_path, step('[ "$RANK" != 2 ] || exit 6; sleep 300', tasks=4)).run()
    assert job.code == 6
    assert "code 6 in rank 2" in job.failure["message"]


def test_no_secret_reaches_the_disk(tmp_path):
    script = """
    set -x; env; echo "$HF_TOKEN" | tee "$SLURMGATE_OUT/copy" "$SLURMGATE_RESULTS"
    test "${#HF_TOKEN}" = 17; : pasted-login-value; set +x
    printf %s "${HF_TOKEN:0:9}"; sleep 0.2; echo "${HF_TOKEN:9}"; printf %s "${HF_TOKEN:0:12}"
    """
    job = Try(tmp_path, script, secrets={"HF_TOKEN": "hf_zebra-quagga-9"})
    job.env["LOGIN_PASSWORD"] = "pasted-login-value"
    assert job.run().code == 0
    assert "HF_TOKEN=***" in job.text()
    assert "SLURMGATE_KEY" not in job.text()
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        assert b"zebra" not in path.read_bytes(), path
        assert path.name == "config.json" or b"pasted-login" not in path.read_bytes(), path


def test_output_is_kept_byte_for_byte(tmp_path):
    job = Try(
        tmp_path, "head -c 5000000 /dev/urandom | tee copy; echo | tee -a copy", secrets={"S": "x" * 20}
    )
    assert (job.run().folder / "run.log").read_bytes() == (job.cwd / "copy").read_bytes()


def test_a_log_that_cannot_be_written_is_no_success(tmp_path):
    job = Try(tmp_path, "head -c 100000 /dev/zero")
    job.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50000, 50000))).finish()
    assert (job.code, job.failure["kind"]) == (1, "agent")
    assert "cannot write run.log" in job.failure["message"]
    assert "disk_full" not in job.failure


@pytest.mark.parametrize(
    ("full", "script", "expected"),
    [
        ("space-check", "exit 3", ("exit", True)),
        ("run.log", "echo lost; exit 3", ("exit", True)),
        ("run.log", "echo lost", ("agent", True)),
        ("commands.txt", "true", ("agent", True)),
        ("unused", "exit 3", ("exit", False)),
        ("space-check", "true", None),
    ],
)
def test_a_failure_says_whether_a_write_found_the_disk_full(tmp_path, full, script, expected):
    job = Try(tmp_path, script)
    (job.folder / full).symlink_to("/dev/full")
    failure = job.run().failure
    assert (failure and (failure["kind"], failure.get("disk_full", False))) == expected
    assert "space-check" not in job.result["files"]


def test_a_job_without_room_for_its_result_does_not_start(tmp_path):
    job = Try(tmp_path, "touch ran")
    (job.folder / "result.json.part").symlink_to("/dev/full")
    assert job.run().code == 75
    assert not [*job.cwd.iterdir(), *(job.root / "signals").iterdir()]


def test_a_result_that_cannot_be_written_is_no_success(tmp_path):
    job = Try(tmp_path, 'cd "$SLURMGATE_OUT/.."; rm result.json.part; mkdir result.json.part').run()
    assert job.code == 1
    assert "no result could be written" in job.text("slurm.log")


def test_probes_never_fail_the_job(tmp_path):
    scripts = {"torch": "echo warning >&2; echo 2.5.1", "broken": "echo 1; exit 3", "secret": "echo $S"}
    probes = [{"name": name, "run": run, "image": None} for name, run in scripts.items()]
    job = Try(tmp_path, "true", probes=probes, secrets={"S": "hunter2"}).run()
    (facts,) = job.result["environment"].values()
    assert (job.code, facts["torch"], facts["broken"], facts["secret"]) == (0, "2.5.1", "unknown", "***")
    assert facts["cpu"]


def test_a_hanging_gpu_tool_does_not_make_the_agent_deaf(tmp_path):
    job = Try(tmp_path, "true", gpus=1)
    (tmp_path / "nvidia-smi").write_text("#!/bin/bash\necho $$ >pids; exec sleep 300\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    job.env["PATH"] = f"{tmp_path}:{job.env['PATH']}"
    job.start()
    eventually(lambda: (job.cwd / "pids").exists() and job.pids())
    job.process.terminate()
    assert (job.finish().failure["kind"], job.statuses) == ("signal", ["skipped"])
    assert not is_alive(job.pids()[0])


def test_an_image_that_cannot_be_had(tmp_path):
    container = {"runtime": "apptainer", "mounts": [], "options": [], "cache": None}
    container.update(registry_user=None, registry_password=None)
    job = Try(tmp_path, step("true", image="./absent.sif"), container=container).run()
    assert (job.failure["kind"], job.failure["log"], job.statuses) == ("image", "image.log", ["skipped"])
    assert "absent.sif" in job.text("image.log")


def test_power_samples_cover_the_measured_step(tmp_path):
    power = {"source": "nvidia-smi", "url": None, "step": "run", "required": False}
    job = Try(tmp_path, "sleep 0.2", power=power, gpus=1).run()
    (result,), rows = job.result["steps"], job.text("power.csv").splitlines()[1:]
    times = [float(row.split(",")[1]) for row in rows]
    assert job.code == 0
    assert times[0] <= result["start_s"] + 0.001
    assert times[-1] >= result["start_s"] + result["duration_s"] - 0.001


def test_a_batch_script_keeps_its_streams_and_gets_user_signals(tmp_path):
    script = "trap 'echo got $S >&2; exit 3' USR1; echo ready $S; sleep 300 & wait"
    job = Try(tmp_path, "", secrets={"S": "hunter2"}, launching={"script": {"argv": ["bash", "-c", script]}})
    job.start(stdout=subprocess.PIPE, stderr=subprocess.PIPE).await_text("ready")
    job.process.send_signal(signal.SIGUSR1)
    assert job.process.communicate() == (b"ready ***\n", b"got ***\n")
    assert (job.finish().code, job.text()) == (3, "ready ***\ngot ***\n")


def imported_by(argv, env):
    report = subprocess.run([argv[0], "-X", "importtime", *argv[1:]], env=env, capture_output=True, text=True)
    assert report.returncode == 0
    return {line.rpartition("|")[2].strip() for line in report.stderr.splitlines()}


def test_a_plain_job_imports_next_to_nothing(tmp_path):
    job = Try(tmp_path, "true", secrets={"S": "hunter2hunter2"}, stall_s=60, launching={"lease_s": 60})
    extra = imported_by(job.argv, job.env) - imported_by([*job.argv[:3], "-c", "import os"], job.env)
    foreign = {name for name in extra if not name.startswith("slurmgate_agent")}
    assert foreign - set(sys.builtin_module_names) <= {"__future__", "_ctypes", "_json", "_sha3", "select"}
    assert not {"slurmgate_agent.services", "slurmgate_agent.fail_on", "slurmgate_agent.cases"} & extra


def test_the_agent_runs_from_a_copy_under_any_name(tmp_path):
    job = Try(tmp_path, "true")
    job.argv[3] = str(shutil.copytree(START.parent, tmp_path / "agent-0.a b") / "start.py")
    assert job.run().code == 0


@pytest.mark.parametrize(
    ("env", "passes"),
    [({"BASH_ENV": "exits"}, False), ({"SHELLOPTS": "noexec"}, False), ({"BASH_ENV": "sets"}, True)],
)
def test_a_step_that_bash_never_begins_is_no_pass(tmp_path, env, passes):
    job = Try(tmp_path, '[ "$SET$LINENO" = x1 ]')
    (job.cwd / "exits").write_text("exit 0")
    (job.cwd / "sets").write_text("SET+=x")
    job.env.update(env)
    failure = job.run().failure
    assert failure is None if passes else failure["kind"] == "exit" and "$BASH_ENV" in failure["message"]


def test_too_few_nodes_are_the_suites_fault(tmp_path):
    job = Try(tmp_path, {**step("true"), "tasks": 1})
    path = job.folder / "config.json"
    path.write_text(path.read_text().replace('"nodes": 1', '"nodes": 2'))
    assert job.run().failure["kind"] == "exit"
    assert "needs 2 nodes and the job was given 1" in job.failure["message"]


@pytest.mark.parametrize(("redirect", "warnings"), [(">", 1), (">>", 0)])
def test_a_result_that_a_later_step_replaces_is_named(tmp_path, redirect, warnings):
    steps = [step(f'echo {name} {redirect} "$SLURMGATE_OUT/r.json"', name) for name in ("a", "bb")]
    said = Try(tmp_path, *steps).run().result["warnings"]
    assert (
        said
        == ["step bb replaced or removed out/r.json, so what step a wrote there is not judged"] * warnings
    )
