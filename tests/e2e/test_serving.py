"""Services, steps, metrics and probes together, through `slurmgate run`."""

import json

import pytest

SERVE = 'exec python3 -m http.server --bind 127.0.0.1 "$PORT"'
BENCHMARK = {"max_concurrency": 8, "completed": 80, "output_throughput": 600, "total_token_throughput": 3000}
SCORES = """\
|Tasks|Version|   Filter   |n-shot|  Metric   |   |Value|   |Stderr|
|-----|------:|------------|-----:|-----------|---|----:|---|-----:|
|gsm8k|      3|strict-match|     5|exact_match|↑  | 0.61|±  |0.0134|
"""


def values(record):
    return {metric["name"]: metric["value"] for metric in record["metrics"]}


def test_a_dying_service_is_blamed_by_its_own_first_error(both):
    both.write(
        "server.py",
        """\
import os, socket
listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
print("listening", flush=True)
connection, _ = listener.accept()
print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", flush=True)
raise RuntimeError("the engine is dead")
""",
    )
    both.suite("""
        serve:
          services:
            server: {run: exec python3 server.py, ready: {log: listening}}
          steps:
            load: |
              cat < "/dev/tcp/$SERVER_HOST/$SERVER_PORT"
              echo "ConnectionResetError: [Errno 104] Connection reset by peer"
              exit 1
            score: echo never
    """)
    finished = both.run().expect(1)
    error = both.error
    assert (error["type"], error["cause"], error["blame"]) == ("ServiceFailed", "gpu_oom", "user")
    assert (error["evidence"], error["line_number"]) == ("try-1/server.log", 2)
    assert "CUDA out of memory" in error["line"]
    assert "try-1/server.log" in finished.stdout + finished.stderr
    assert [step["status"] for step in both.record["steps"]] == ["failed", "skipped"]


@pytest.mark.parametrize(
    ("score", "error_type", "told"),
    [
        ("cat scores.txt", "CheckFailed", "ran to the end; checks passed on"),
        ("echo no such task; exit 3", "JobFailed", "load passed, score failed"),
    ],
    ids=["scores-too-low", "crashes"],
)
def test_a_stress_point_whose_accuracy_half_fails_keeps_its_performance(both, score, error_type, told):
    both.write("benchmark.json", json.dumps(BENCHMARK))
    both.write("scores.txt", SCORES)
    both.suite(f"""
        serve:
          matrix: {{mode: [performance, stress]}}
          services:
            server: {{run: '{SERVE}', ready: {{http: /}}}}
          steps:
            load: cat benchmark.json
            score: {{run: '{score}', if: {{mode: stress}}}}
          metrics:
            - {{format: serving, file: load.log}}
            - {{format: lm-eval, file: score.log}}
          checks:
            - {{metric: output_throughput, min: 500}}
            - {{metric: exact_match, expect: 0.9, hypothesis: {{samples: 1319}}, if: {{mode: stress}}}}
    """)
    finished = both.run().expect(1)
    performance, stress = both.records()
    assert performance["outcome"] == "success"
    assert [step["name"] for step in performance["steps"]] == ["load"]
    assert (stress["error"]["type"], stress["error"]["evidence"]) == (error_type, "try-1/score.log")
    assert values(stress)["output_throughput"] == 600
    verdicts = {check["metric"]: check["passed"] for check in stress["checks"]}
    assert verdicts == {"output_throughput": True, "exact_match": False}
    assert told in finished.stdout + finished.stderr
    assert told in (both.out / "summary.md").read_text()


def test_throughput_is_divided_by_the_gpus_of_the_role_that_made_it(slurm):
    slurm.write("benchmark.json", json.dumps(BENCHMARK))
    worker = """run: 'echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"; sleep 600', ready: {log: ','}"""
    jobs = f"""
        serve:
          services:
            context: {{role: prefill, replicas: 2, gpus: 2, {worker}}}
            generation: {{role: decode, gpus: 6, {worker}}}
          run: cat benchmark.json
          metrics: {{format: serving}}
    """
    slurm.suite(jobs, gpus_per_node=8)
    slurm.run().expect(0)
    found = values(slurm.record)
    assert found["input_throughput_per_gpu"] == (3000 - 600) / 4
    assert found["output_throughput_per_gpu"] == 600 / 6
    assert found["total_token_throughput_per_gpu"] == 3000 / 10

    logs = [slurm.beside_record(f"try-1/{name}.log") for name in ("context-0", "context-1", "generation")]
    places = [log.read_text().split()[:2] for log in logs]
    assert len({(node, gpu) for node, gpus in places for gpu in gpus.split(",")}) == 10


GOLDEN = """
    serve:
      matrix: {drafts: [2]}
      golden_acceptance_length:
        {table: acceptance.yaml, model: tiny, mode: chat, draft_tokens: '${drafts}', engine: vllm}
      services:
        server: {run: 'echo "$SPECULATIVE_CONFIG"; sleep 600', ready: {log: synthetic}}
      run: 'true'
"""


def test_the_golden_acceptance_length_reaches_the_server_and_the_record(both):
    both.write("acceptance.yaml", "tiny: {chat: {1: 1.5, 2: 2.25}}")
    both.suite(GOLDEN)
    both.run().expect(0)
    assert both.record["decisions"]["golden_acceptance_length"] == 2.25
    assert json.loads(both.beside_record("try-1/server.log").read_text().splitlines()[0]) == {
        "num_speculative_tokens": 2,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": 2.25,
    }


def test_one_missing_acceptance_length_stops_every_point_before_submission(slurm):
    slurm.write("acceptance.yaml", "tiny: {chat: {1: 1.5, 2: 2.25}}")
    slurm.suite(GOLDEN)
    calls = slurm.count_calls("sbatch")
    finished = slurm.run("--set", "drafts=1,3").expect(2)
    assert "acceptance.yaml has no acceptance length for tiny, chat, 3 draft tokens" in finished.stderr
    assert calls() == []


def test_probes_fill_one_table_for_the_run_and_a_failed_one_says_unknown(both):
    both.suite("""
        serve:
          matrix: {version: ['1.10', '2.0'], size: [s, l]}
          probes:
            engine: echo "loading"; echo "v$version"
            kernels: echo "No module named kernels"; exit 1
          run: 'true'
    """)
    both.run().expect(0)
    for record in both.records():
        [facts] = record["environment"].values()
        assert facts["kernels"] == "unknown"
        assert "unknown" not in (facts["cpu"], facts["os"])

    table = (both.out / "summary.md").read_text().partition("## What it ran on")[2].strip().splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table)
    shown = [dict(zip(header, row, strict=True)) for row in rows]
    assert sorted((row["engine"], row["kernels"], row["Shards"]) for row in shown) == [
        ("v1.10", "unknown", "2"),
        ("v2.0", "unknown", "2"),
    ]
