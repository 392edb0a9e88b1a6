import pytest
from support.agent import SERVER, Try, fetch, is_alive, launch, pattern, service, step, workload

from slurmgate.agent.commands import shell_line
from slurmgate.agent.describe import describe
from slurmgate.agent.launch import network


def on_gpus(*gpus):
    return [{"nodes": [0], "gpus": list(each)} for each in gpus]


@pytest.mark.parametrize("ready", [("http", "/health"), ("tcp", ""), ("log", r"^listening on \d+$")])
def test_steps_wait_for_readiness_and_services_are_stopped(tmp_path, ready):
    server = service(f"echo $$ >pids; sleep 0.3; {SERVER}", "my-llm", ready)
    job = Try(tmp_path, fetch("$MY_LLM_HOST", "$MY_LLM_PORT") + '; echo "$MY_LLM_URL"', services=[server])
    job.env["http_proxy"] = "http://127.0.0.1:1"
    assert job.run().code == 0
    port = job.text("my-llm.log").split()[2]
    assert job.text().splitlines()[-1] == f"http://127.0.0.1:{port}"
    assert not is_alive(job.pids()[0])


def test_replicas_get_their_own_ports_and_gpus_and_start_in_order(tmp_path):
    report = 'echo "gpus=$CUDA_VISIBLE_DEVICES/$ROCR_VISIBLE_DEVICES"; '
    workers = service(f"{report}sleep 0.3; {SERVER}", "worker", ("tcp", ""), replicas=on_gpus([0, 1], [2]))
    reach_all = f"for port in $WORKER_PORTS; do {fetch('$WORKER_HOST', '$port')}; done"
    router = service(f"{report}{reach_all}; echo up; sleep 300", "router", ("log", "up"), after=["worker"])
    job = Try(tmp_path, "echo $WORKER_URLS $ROUTER_URL", services=[workers, router], gpus=3)
    job.env.update(CUDA_VISIBLE_DEVICES="4,GPU-ab,7", ROCR_VISIBLE_DEVICES="1,2,3")
    assert job.run().code == 0
    logs = [job.text(f"{name}.log").split()[0] for name in ("worker-0", "worker-1", "router")]
    assert logs == ["gpus=4,GPU-ab/1,2", "gpus=7/3", "gpus=/"]
    assert len(set(job.text().split())) == 3


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "0"}, ["0,1", "0"]),
        ({"HIP_VISIBLE_DEVICES": "4,5,6"}, ["4,5", "6"]),
        ({"CUDA_VISIBLE_DEVICES": "4,5,6"}, ["unset", "unset"]),
    ],
)
def test_replicas_share_neither_vllms_port_nor_hips_gpus(tmp_path, env, expected):
    run = "echo ${VLLM_PORT-unset} ${HIP_VISIBLE_DEVICES-unset} up; sleep 300"
    engine = service(run, "vllm", ("log", "up"), replicas=on_gpus([0, 1], [2]))
    job = Try(tmp_path, '[ "$VLLM_PORT" = "${VLLM_PORTS% *}" ]', services=[engine], gpus=3)
    job.env.update(env)
    assert job.run().code == 0
    assert [job.text(f"vllm-{n}.log").split()[:2] for n in (0, 1)] == [["unset", hip] for hip in expected]


@pytest.mark.parametrize(
    ("run", "ready", "code", "words"),
    [
        ("exit 3", ("tcp", ""), 3, "before it was ready"),
        ("exit 0", ("log", "up"), 0, "before it was ready"),
        ("sleep 300", ("tcp", "", 0.5), None, "not ready within 0.5s"),
        (SERVER, ("http", "/loading", 3), None, "GET /loading answered 503"),
        ("true || echo up; sleep 300", ("log", "up", 0.5), None, "not ready"),
        ("set -x; : up; (: up); sleep 300", ("log", "up", 0.5), None, "not ready"),
    ],
)
def test_a_service_that_never_serves(tmp_path, run, ready, code, words):
    job = Try(tmp_path, "true", services=[service(run, ready=ready)]).run()
    assert (job.code, job.statuses) == (code or 1, ["skipped"])
    assert (job.failure["kind"], job.failure["log"], job.failure["exit_code"]) == (
        "service",
        "server.log",
        code,
    )
    assert words in job.failure["message"]


@pytest.mark.parametrize("client_ends", ["sleep 300", "exit 7", "exit 0"])
def test_a_dying_server_is_the_evidence_even_if_the_client_ends_first(tmp_path, client_ends):
    server = service(f"{SERVER}; touch closed; sleep 0.3", ready=("http", "/health"))
    client = fetch("$SERVER_HOST", "$SERVER_PORT", "/quit") + "; until [ -e closed ]; do sleep 0.02; done"
    job = Try(tmp_path, f"{client}; {client_ends}", services=[server]).run()
    assert (job.code, job.failure["kind"], job.failure["log"]) == (1, "service", "server.log")


def test_readiness_is_seen_after_the_echo_of_its_command(tmp_path):
    job = Try(tmp_path, "true", services=[service("set -x; echo up; sleep 300", ready=("log", "up"))])
    assert job.run().code == 0


def test_a_quick_step_does_not_outrun_a_service_that_fails_to_start(tmp_path):
    server = service("until [ -e done ]; do sleep 0.02; done; sleep 0.1; exit 3")
    job = Try(tmp_path, "touch done", services=[server]).run()
    assert (job.failure["kind"], job.code) == ("service", 3)


@pytest.mark.parametrize("ready", [("http", "/health"), ("log", "listening")])
def test_a_dead_server_fails_the_job_though_its_script_lives_on(tmp_path, ready):
    server = service(f"{SERVER}; touch closed; sleep 300", ready=ready)
    client = fetch("$SERVER_HOST", "$SERVER_PORT", "/quit") + "; until [ -e closed ]; do sleep 0.02; done"
    job = Try(tmp_path, client, services=[server]).run()
    assert (job.failure["kind"], job.failure["log"]) == ("service", "server.log")
    assert "stopped listening" in job.failure["message"]


def test_a_client_failing_by_itself_is_the_evidence(tmp_path):
    job = Try(tmp_path, "exit 7", services=[service(SERVER, ready=("tcp", ""))]).run()
    assert (job.code, job.failure["kind"], job.failure["log"]) == (7, "exit", "run.log")


def test_one_rank_leaving_ends_a_service(tmp_path):
    job = Try(tmp_path, "sleep 300", services=[service('[ "$RANK" = 1 ] || sleep 300', tasks=2)]).run()
    assert "code 0 in rank 1" in job.failure["message"]


def test_fail_on_watches_services_to_their_last_words(tmp_path):
    dying = service("trap 'echo FATAL' TERM; echo up; sleep 300 & wait", ready=("log", "up"))
    job = Try(tmp_path / "a", "true", services=[dying], fail_on=[pattern("FATAL")]).run()
    assert (job.failure["kind"], job.failure["log"], job.failure["line"]) == (
        "pattern",
        "server.log",
        "FATAL",
    )
    job = Try(tmp_path / "b", "sleep 300", services=[dying], fail_on=[pattern("up")]).run()
    assert (job.failure["kind"], job.failure["log"]) == ("pattern", "server.log")


def test_a_reserved_port_is_given_out_once(monkeypatch):
    held = []
    port = network.reserve_port(held)
    monkeypatch.setattr(network, "PORTS", range(port, port + 1))
    with pytest.raises(OSError, match="no free port"):
        network.reserve_port(held)
    held.pop().close()
    assert network.reserve_port(held) == port
    held.pop().close()


def test_a_dry_run_shows_what_a_real_one_runs(tmp_path):
    steps = step("echo 'it'\"'\"s", "a"), step("true", "b", tasks=2)
    plan = {"services": [service("sleep 300", replicas=on_gpus([0], [1]))], "gpus": 2}
    plan["probes"] = [{"name": "version", "run": "echo 1", "image": None}]
    described = describe(workload(*steps, **plan), launch(tmp_path))
    expected = "".join(f"# {one.command.name}\n{shell_line(one.outer + one.bash)}\n" for one in described)
    assert expected == Try(tmp_path, *steps, **plan).run().text("commands.txt")


def test_a_dry_run_for_slurm_shows_srun(tmp_path):
    plan = workload(step("true", tasks=4), nodes=2, cpus=8, srun=["--mpi=pmix"])
    (described,) = describe(plan, launch(tmp_path, scheduler="slurm"))
    assert {"--ntasks=8", "--cpus-per-task=2", "--mpi=pmix"} <= set(described.outer)
