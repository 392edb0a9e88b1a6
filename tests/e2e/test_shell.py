"""`shell`, `--hold` and `release`, through the real command."""

import json
import os
import pty
import select
import signal
import subprocess
import sys

import pytest
from support.containers import OPTIONS, Registry, needs_apptainer
from support.project import HOLD, MARK, is_alive, wait_for

TOKEN = "hf_only_for_the_job_0123456789"
SERVER = (
    'echo $$ > "$MARKS.server"; echo up; while sleep 0.05; do [ ! -e poke ] || { rm poke; echo poked; }; done'
)
SCORE = {"metrics": [{"file": "result.json", "format": "json"}], "checks": [{"metric": "score", "min": 5}]}


def pools(usual, heavy):
    def marks(name):
        return [pytest.mark.cluster] * (name != "local") + [pytest.mark.heavy] * (name in heavy)

    return [pytest.param(name, marks=marks(name)) for name in (usual, *heavy)]


def held(project, *arguments, hold="10m", env=None):
    running = project.start_run("--hold", hold, *arguments, env=env)
    wait_for(lambda: "let it go:" in running.stderr or running.process.poll() is not None, "the hold")
    assert "let it go:" in running.stderr, running.stderr
    return running


def inside(project, script, *flags):
    return project.call("shell", project.out, *flags, "--", "bash", "-c", script)


def in_try(project, name):
    return project.beside_record(f"try-1/{name}").read_text()


def warnings(project):
    return "\n".join(project.record["warnings"])


@pytest.mark.parametrize("where", pools("ssh", heavy=["local", "slurm"]))
def test_a_failed_shard_is_entered_with_its_services_and_its_evidence_stays(request, where):
    project = request.getfixturevalue(where)
    project.job(
        'echo first > "$SLURMGATE_OUT/note"; echo "ValueError: no"; exit 3',
        env={"MODE": "it's\n$on !"},
        secrets=["HF_TOKEN"],
        services={"web": {"run": SERVER, "ready": {"log": "up"}}},
        time="50s",
    )
    running = held(project, env={"HF_TOKEN": TOKEN})
    assert "JobFailed: step run exited with code 3" in running.stderr
    if project.cluster:
        assert project.cluster.run("squeue", "-h", "-o", "%l").strip() == "11:00"
    script = """
        echo "$MODE|$HF_TOKEN|${#HF_TOKEN}|${WEB_URL:0:7}|$(ls *.yaml)"; cd "$SLURMGATE_OUT"; cat note
        echo "$HF_TOKEN" | tee $HF_TOKEN > note
        echo 'CUDA error: uncorrectable ECC error encountered' > ../run.log
        cd - >/dev/null; touch poke
        until grep -q poked "$SLURMGATE_OUT/../web.log"; do sleep 0.05; done; exit 7"""
    visit = inside(project, script).expect(7)
    assert visit.stdout == f"it's\n$on !|***|{len(TOKEN)}|http://|slurmgate.yaml\nfirst\n"
    assert project.call("release", project.out).expect(0).stdout.startswith("released one")
    running.wait().expect(1)
    error = project.error
    assert (error["type"], error["blame"], error["exit_code"]) == ("JobFailed", "user", 3)
    assert [in_try(project, name) for name in ("out/note", "run.log")] == ["first\n", "ValueError: no\n"]
    assert "poked" not in in_try(project, "web.log")
    assert (in_try(project, "held/out/note"), in_try(project, "held/web.log")) == ("***\n", "up\npoked\n")
    assert in_try(project, "held/out/___") == "***\n"
    assert "someone entered it" in warnings(project)
    assert not is_alive(int((project.root / "marks.server").read_text()))
    assert not any(TOKEN.encode() in path.read_bytes() for path in project.root.rglob("*") if path.is_file())


def test_the_agent_ends_a_hold_whose_driver_was_killed(slurm):
    slurm.job(f"{MARK}; exit 3")
    held(slurm, hold="2s").kill()
    slurm.await_empty_queue()
    slurm.run().expect(1)
    assert (slurm.error["exit_code"], len(slurm.marks)) == (3, 1)
    result = json.loads(in_try(slurm, "result.json"))
    assert result["duration_s"] == pytest.approx(slurm.record["stages"]["run"], abs=0.001)
    assert (
        os.stat(slurm.beside_record("try-1/result.json")).st_mtime - result["started_at"]
        > result["duration_s"] + 1.5
    )


@pytest.mark.heavy
@pytest.mark.parametrize("how", ["scancel", "interrupt"])
def test_what_ends_a_hold_is_not_the_verdict(slurm, how):
    slurm.job("kill -9 $$")
    running = held(slurm)
    if how == "scancel":
        slurm.cluster.run("scancel", slurm.await_job())
        running.wait().expect(1)
    else:
        running.signal(signal.SIGINT).expect(130)
    assert (slurm.error["type"], slurm.error["exit_code"]) == ("JobFailed", 137)
    slurm.await_empty_queue()


@pytest.mark.parametrize("where", pools("local", heavy=["ssh"]))
def test_a_failed_check_is_held_a_pass_is_not_and_the_shell_cannot_mend_it(request, where):
    project = request.getfixturevalue(where)
    project.job("""echo '{"score": '$n'}' > "$SLURMGATE_OUT/result.json" """, matrix={"n": [9, 1]}, **SCORE)
    running = held(project)
    inside(project, """[ $n = 1 ] && echo '{"score": 9}' > "$SLURMGATE_OUT/result.json" """).expect(0)
    wait_for(lambda: project.records(), "the pass")
    project.call("release", project.out).expect(0)
    running.wait().expect(1)
    assert running.stderr.count("is held until") == 1
    by_point = {record["point"]["n"]: record for record in project.records()}
    assert (by_point[9]["outcome"], by_point[9]["warnings"]) == ("success", [])
    assert by_point[1]["error"]["type"] == "CheckFailed"
    assert [one["value"] for one in by_point[1]["metrics"] if one["name"] == "score"] == [1]


@pytest.mark.heavy
def test_a_held_failure_stands_when_the_agent_is_killed(local):
    local.job("""echo $PPID > "$MARKS"; echo '{"score": 1}' > "$SLURMGATE_OUT/result.json" """, **SCORE)
    running = held(local)
    inside(local, """echo '{"score": 9}' > "$SLURMGATE_OUT/result.json" """).expect(0)
    os.kill(int(local.marks[0]), signal.SIGKILL)
    running.wait().expect(1)
    assert local.error["type"] == "CheckFailed"
    assert "its files are as the person who entered it left them" in warnings(local)


@pytest.mark.heavy
def test_a_hold_that_outlasts_the_time_limit_leaves_a_service_its_grace(local):
    server = """trap 'sleep 1.5; echo saved; exit' INT; echo up; while sleep 0.1; do :; done"""
    services = {"web": {"run": server, "ready": {"log": "up"}, "stop": {"signal": "INT", "grace": "1m"}}}
    local.job(
        """echo '{"score": 1}' > "$SLURMGATE_OUT/result.json" """, services=services, time="6s", **SCORE
    )
    local.run("--hold", "7s").expect(1)
    assert (local.error["type"], in_try(local, "held/web.log")) == ("CheckFailed", "up\nsaved\n")
    assert warnings(local).startswith("the shard was held for")


def test_what_a_shell_leaves_running_on_another_node_ends_with_it(slurm):
    slurm.job("exit 3", services={"near": "sleep 600", "far": {"run": "sleep 600", "node": "infra"}})
    running = held(slurm)
    leave = """(trap '' HUP; setsid sleep 600 &>/dev/null & echo $!); exit 7"""
    pid = int(inside(slurm, leave, "--service", "far-0").expect(7).stdout)
    wait_for(lambda: not is_alive(pid), "the end of what the shell left")
    slurm.call("release", slurm.out).expect(0)
    running.wait().expect(1)


def test_a_try_that_is_retried_is_let_go(local):
    broken = "echo 'CUDA error: uncorrectable ECC error encountered'; exit 1"
    local.job(f'[ "$SLURMGATE_TRY" = 2 ] || {{ {broken}; }}', retry={"wait": "0s"})
    assert "is held" not in local.run("--hold", "10m").expect(0).stderr


def test_a_result_that_a_service_writes_as_it_stops_is_no_failure(local):
    server = """trap 'echo {\\"score\\": 9} > "$SLURMGATE_OUT/result.json"; exit' TERM
        echo up; sleep 600 & wait"""
    local.job("true", services={"web": {"run": server, "ready": {"log": "up"}}}, **SCORE)
    assert "is held" not in local.run("--hold", "10m").expect(0).stderr


def test_a_result_that_a_service_is_known_to_finish_as_it_stops_is_not_held(local):
    def job(begun, ended, step="true"):
        """`$F` keeps the file's name out of the service's command."""
        server = f"F=$SLURMGATE_OUT/result; F=$F.json; trap '{ended}; exit' TERM; {begun}; sleep 600 & wait"
        return {"run": step, "services": {"web": {"run": server, "ready": {"log": "up"}}}, **SCORE}

    low, high = (f'echo {{\\"score\\": {score}}}' for score in (1, 9))
    by_step = f'{low} > "$SLURMGATE_OUT/result.json"'
    jobs = {
        "placeholder": job(f"{low} > $F; echo up", f"{high} > $F"),
        "cut": job("echo up", f"{high} > $F", 'echo { > "$SLURMGATE_OUT/result.json"'),
        "open": job("exec 5>> $F; echo up", f"{high} > $F", by_step),
        "named": job("echo up", f"{high} > $SLURMGATE_OUT/result.json", by_step),
    }
    local.suite("\n".join(f"{name}: {json.dumps(one)}" for name, one in jobs.items()))
    assert "is held" not in local.run("--hold", "1s").expect(0).stderr


@pytest.mark.parametrize("share", [{}, {"matrix": {"n": [1]}, "share": ["n"]}], ids=["alone", "shared"])
def test_what_a_service_writes_as_it_stops_after_a_hold_is_not_judged(local, share):
    server = """F=$SLURMGATE_OUT/result; trap 'echo {\\"score\\": 9} > $F.json; echo bye; exit' TERM
        echo up; sleep 600 & wait"""
    services = {"web": {"run": server, "ready": {"log": "up"}}}
    local.job("""echo '{"score": 1}' > "$SLURMGATE_OUT/result.json" """, services=services, **SCORE, **share)
    running = held(local)
    local.call("release", local.out).expect(0)
    running.wait().expect(1)
    assert local.error["type"] == "CheckFailed"
    assert "changed out/result.json after the hold" in local.error["message"]
    assert "a run without --hold will tell" in local.error["message"]
    assert [one["value"] for one in local.record["metrics"] if one["name"] == "score"] == [1]
    assert (in_try(local, "web.log"), in_try(local, "held/web.log")) == ("up\n", "up\nbye\n")
    assert in_try(local, "held/out/result.json").endswith('{"score": 9}\n')


@pytest.mark.heavy
def test_a_resumed_run_finds_its_hold_and_a_shell_ends_with_it(local):
    local.job("exit 3")
    held(local).kill()
    running = held(local)
    assert '"held"' in wait_for(
        lambda: (said := local.call("status", local.out, "--json").stdout) and "held" in said and said
    )
    visit = local.start("shell", local.out, "--", "bash", "-c", 'setsid sleep 600 & echo $! > "$MARKS"; wait')
    local.await_marks(1)
    local.call("cancel", local.out).expect(0)
    assert "the shard has ended" in visit.wait().expect(129).stderr
    assert not is_alive(int(local.marks[0]))
    running.wait()
    assert local.error["exit_code"] == 3
    assert "is not running or held (failed)" in inside(local, "true").expect(2).stderr


@pytest.mark.heavy
def test_a_running_shard_is_entered_on_a_terminal_and_its_record_says_so(ssh):
    services = {
        "web": {"run": SERVER, "ready": {"log": "up"}, "replicas": 2, "gpus": 8, "env": {"WHO": "web"}}
    }
    ssh.job(f"{MARK}; {HOLD}", nodes=2, gpus=8, services=services)
    running = ssh.start_run()
    ssh.await_marks(1)
    typed = (
        'echo "=$WHO $SLURMGATE_REPLICA $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(tty | cut -c-8)="; exit 5\n'
    )
    code, shown = on_a_terminal(ssh, ["shell", ssh.out, "--service", "web-1"], typed)
    assert code == 5, shown
    assert "=web 1 n2 0,1,2,3,4,5,6,7 /dev/pts=" in shown
    ssh.release()
    running.wait().expect(0)
    [warning] = ssh.record["warnings"]
    assert "someone entered the shard" in warning


def on_a_terminal(project, arguments, typed):
    ours, theirs = pty.openpty()
    argv = ["setsid", "--wait", "--ctty", sys.executable, "-m", "slurmgate", *arguments]
    env = {**os.environ, **project.env, "TERM": "xterm"}
    with subprocess.Popen(argv, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        shown = b""
        while process.poll() is None or select.select([ours], [], [], 0)[0]:
            shown += os.read(ours, 4096) if select.select([ours], [], [], 0.05)[0] else b""
            if typed and shown.endswith((b"# ", b"$ ")):
                os.write(ours, typed.encode())
                typed = ""
    os.close(ours)
    os.close(theirs)
    return process.returncode, shown.decode(errors="replace")


@pytest.mark.heavy
def test_it_says_which_shards_and_services_there_are(local):
    local.job(
        f"{MARK}; {HOLD}", matrix={"n": [1, 2]}, services={"web": {"run": SERVER, "ready": {"log": "up"}}}
    )
    assert "--hold" in local.run("--hold", "30").expect(2).stderr
    local.start_run()
    local.await_marks(2)
    first = local.marks[0].split()[0]
    assert f"name one with --shard: {first}" in inside(local, "true").expect(2).stderr
    assert (
        "no service db; it has web"
        in inside(local, "true", "--shard", first, "--service", "db").expect(2).stderr
    )
    assert "is held" in local.call("release", local.out).expect(2).stderr


@pytest.mark.parametrize("where", pools("local", heavy=["slurm"]))
def test_a_shared_allocation_holds_the_failed_shard_before_the_next_turn(request, where):
    project = request.getfixturevalue(where)
    services = {"web": {"run": f'echo start >> "$MARKS"; {SERVER}', "ready": {"log": "up"}}}
    project.job(
        'echo $n >> "$MARKS"; [ $n != 2 ]', matrix={"n": [1, 2, 3]}, share=["n"], services=services, time="1m"
    )
    running = held(project)
    poke = 'echo $n; touch poke; until grep -q poked "$SLURMGATE_OUT/../web.log"; do sleep 0.05; done'
    assert inside(project, poke).expect(0).stdout == "2\n"
    assert project.marks == ["1", "2", "start"]
    project.call("release", project.out).expect(0)
    running.wait().expect(1)
    assert project.marks == ["1", "2", "3", "start"]
    by_point = {record["point"]["n"]: record for record in project.records()}
    assert [by_point[n]["outcome"] for n in (1, 2, 3)] == ["success", "failure", "success"]
    assert "entered an earlier shard" in by_point[3]["warnings"][0]
    assert not any("poked" in log.read_text() for log in project.out.glob("shards/*/*/try-1/web.log"))


@pytest.mark.heavy
def test_after_a_long_hold_the_other_shards_get_a_new_allocation(slurm):
    services = {"web": {"run": f'echo start >> "$MARKS"; {SERVER}', "ready": {"log": "up", "timeout": "5s"}}}
    slurm.job("[ $n != 1 ]", matrix={"n": [1, 2]}, share=["n"], services=services, time="5s")
    slurm.run("--hold", "16s").expect(1)
    assert slurm.marks == ["start", "start"]
    assert sorted((one["outcome"], len(one["tries"])) for one in slurm.records()) == [
        ("failure", 1),
        ("success", 1),
    ]


@pytest.mark.heavy
def test_a_step_that_hangs_is_kept_alive_for_the_shell(local):
    local.job('echo $$ > "$MARKS"; sleep 600', time="1s")
    running = held(local)
    typed = f"kill -0 {local.marks[0]} && exit 4\n"
    assert on_a_terminal(local, ["shell", local.out], typed)[0] == 4
    local.call("release", local.out).expect(0)
    running.wait().expect(1)
    assert (local.error["type"], is_alive(int(local.marks[0]))) == ("JobTimeout", False)


@pytest.mark.heavy
@needs_apptainer
def test_a_shell_is_in_the_container_and_sees_what_the_steps_left_there(both):
    with Registry() as registry:
        registry.push("one")
        container = {"runtime": "apptainer", "options": OPTIONS, "cache": str(both.root / "cache")}
        (both.root / "node").mkdir()
        steps = {"install": "echo 7 > /installed", "use": {"run": "exit 3", "env": {"MODE": "ours"}}}
        job = {"image": registry.image, "steps": steps}
        both.suite(f"one: {json.dumps(job)}", container=container)
        running = held(both, env={"APPTAINER_TMPDIR": str(both.root / "node")})
    assert (
        inside(both, "echo $(cat /version /installed) $MODE $KEPT").expect(0).stdout
        == "one7 ours from-image\n"
    )
    both.call("release", both.out).expect(0)
    running.wait().expect(1)
    assert not list((both.root / "node").iterdir())
