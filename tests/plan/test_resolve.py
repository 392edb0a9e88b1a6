import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.suites import Bench, job

from slurmgate.errors import InputError
from slurmgate.model.config import default_pool
from slurmgate.plan.resolve import resolve_pools, resolve_shards

TOKEN = "hf_0123456789"


def workload(bench, *lines, pool="{}", environ=None):
    (shard,) = bench.resolve(job(*lines, pool=pool), environ)
    return shard.config["workload"]


def test_defaults(bench):
    (shard,) = bench.resolve("jobs: {j: {run: x}}")
    assert shard.config["pool"] == default_pool("local", "local") | {"fetch_limit": 2 * 2**30, "gres": True}
    assert shard.config["retry"] == {"max": 1, "wait_s": 30}
    assert shard.config["workload"]["stall_s"] == 7200
    assert shard.config["workload"]["steps"] == [
        {"name": "run", "run": "x", "tasks": None, "image": None, "time_s": None, "env": {}}
    ]


def test_pool_settings(bench):
    suite = bench.load(
        "stage: {exclude: data/**, max_size: 1G}\n"
        + job(
            "run: x",
            "pool: [p, local]",
            pool="{ssh: login, lease: off, arrays: false, stage: [src/**], qos: '${Q:-}', max_jobs: 5}",
        )
    )
    pools = resolve_pools(suite, {})
    assert list(pools) == ["p", "local"]
    stage = {"include": ["src/**"], "exclude": ["data/**"], "max_bytes": 2**30}
    assert pools["p"] == default_pool("p", "slurm") | {
        "gres": True,
        "ssh": ["login"],
        "lease_s": None,
        "arrays": False,
        "max_jobs": 5,
        "fetch_limit": 2 * 2**30,
        "stage": stage,
    }


def test_what_shaped_the_plan_stays_and_the_rest_is_read_at_execute(bench):
    text = job(
        "nodes: ${N}", "env: {A: '${N} $${N} ${B:-${N}}'}", "steps: {a: x, b: {run: y, if: '${ON:-true}'}}"
    )
    manifest = bench.plan(text, {"N": "2"})
    (shard,) = resolve_shards(bench.load(text), manifest, None, {"N": "5", "ON": "false"})
    resolved = shard.config["workload"]
    assert (resolved["resources"]["nodes"], resolved["env"], len(resolved["steps"])) == (
        2,
        {"A": "5 ${N} 5"},
        2,
    )
    with pytest.raises(InputError, match="no shard 'other'"):
        resolve_shards(bench.load(text), manifest, ["other"], {})


def test_env_hides_no_matrix_variable(bench):
    def values(*lines, pool="{}"):
        shards = bench.resolve(job("run: x", "matrix: {dtype: [bf16, fp8]}", *lines, pool=pool))
        return [shard.config["workload"]["env"]["dtype"] for shard in shards]

    assert values(pool="{env: {dtype: bf16}}") == ["bf16", "fp8"]
    assert values("env: {dtype: 'torch.${dtype}'}") == ["torch.bf16", "torch.fp8"]
    with pytest.raises(InputError, match=r":\d+.*hides the matrix variable `dtype`"):
        values("env: {dtype: bf16}")


def test_a_value_is_not_expanded_twice(bench):
    assert workload(bench, "run: x", "env: {A: '${B}'}", environ={"B": "${C}"})["env"] == {"A": "${C}"}


def test_secrets_stay_out_of_the_configuration(bench):
    environ = {
        "HF_TOKEN": TOKEN,
        "PIN": "123",
        "BLOB": "abcdefghij",
        "MAX_NUM_TOKENS": "16384",
        "U": "ci",
        "P": "hunter2",
    }
    text = job(
        "image: i",
        "secrets: [PIN]",
        "env: {URL: 'https://${HF_TOKEN}@hub', API_KEY: '${BLOB}', N: '${MAX_NUM_TOKENS}'}",
        "steps: {a: {run: x, env: {CODE: 'p${PIN}'}}}",
        pool="{container: {runtime: pyxis, registry: {user: U, password: P}}}",
    )
    (shard,) = bench.resolve(text, environ)
    assert shard.secret_env == {
        "PIN": "123",
        "URL": f"https://{TOKEN}@hub",
        "API_KEY": "abcdefghij",
        "CODE": "p123",
        "SLURMGATE_REGISTRY_USER": "ci",
        "SLURMGATE_REGISTRY_PASSWORD": "hunter2",
    }
    assert shard.secret_values == {"123", TOKEN, "abcdefghij", "hunter2"}
    assert shard.config["workload"]["env"] == {"N": "16384"}
    assert not any(secret in repr(shard) for secret in (TOKEN, "abcdefghij", "hunter2", "p123"))


@pytest.mark.parametrize(
    "line",
    [
        "labels: {a: '${HF_TOKEN}'}",
        "matrix: {a: ['${URL}']}",
        "sbatch: ['--comment=${HF_TOKEN}']",
        "nodes: ${HF_TOKEN}",
    ],
)
def test_a_secret_in_another_field_is_refused_unseen(bench, line):
    message = bench.refusal(job("run: x", line), {"HF_TOKEN": TOKEN, "URL": f"https://{TOKEN}@hub"})
    assert "holds a secret" in message and TOKEN not in message


def test_steps_inherit_and_override(bench):
    resolved = workload(
        bench,
        "image: base",
        "tasks: 2",
        "mounts: [/b]",
        "probes: {v: x}",
        "steps: {a: x, b: {run: y, tasks: off, image: ''}, c: {run: z, tasks: 4, image: own, time: 1m}}",
        pool="{container: apptainer, mounts: ['/a:/m:ro']}",
    )
    assert [(step["tasks"], step["image"], step["time_s"]) for step in resolved["steps"]] == [
        (2, "base", None),
        (None, None, None),
        (4, "own", 60),
    ]
    assert resolved["resources"]["tasks"] == 4
    assert resolved["probes"] == [{"name": "v", "run": "x", "image": "base"}]
    assert resolved["container"]["mounts"] == ["/a:/m:ro", "/b:/b"]


def test_a_matrix_value_switches_steps_with_their_metrics(bench):
    text = job(
        "matrix: {mode: [perf, eval, stress]}",
        "steps: {bench: {run: x, if: {mode: [perf, stress]}}, eval: {run: y, if: {mode: [eval, stress]}}}",
        "metrics: [{format: serving, file: bench.log}, {format: lm-eval, file: eval.log}]",
        "checks: [{metric: exact_match, expect: 0.9, hypothesis: {samples: 9}, if: {mode: [eval, stress]}}]",
        "power: {step: bench}",
    )
    configs = [shard.config for shard in bench.resolve(text)]
    assert [[step["name"] for step in each["workload"]["steps"]] for each in configs] == [
        ["bench"],
        ["eval"],
        ["bench", "eval"],
    ]
    assert [len(each["metrics"]) for each in configs] == [1, 1, 2]
    assert [bool(each["workload"]["power"]) for each in configs] == [True, False, True]
    assert [shard["checks"] for shard in bench.plan(text)["shards"]] == [0, 1, 1]
    (check,) = configs[1]["checks"]
    assert (check["better"], check["hypothesis"]) == ("higher", {"samples": 9, "sigma": 0.5, "alpha": 0.05})
    assert "every step is switched off" in bench.refusal(text, overrides=["mode=none"])


def test_a_file_may_be_spelled_from_the_output_folder(bench):
    (shard,) = bench.resolve(job("run: x", "metrics: [{format: junit, file: '${SLURMGATE_OUT}/*.xml'}]"))
    assert shard.config["metrics"][0]["file"] == "*.xml"


def test_direction_comes_from_the_source(bench):
    text = job(
        "run: x",
        "metrics: [{regex: '(?P<loss>.+)', better: lower}]",
        "checks: [{metric: loss, regression: 3%}, {metric: duration_s, regression: 3%}]",
    )
    assert [check["better"] for check in bench.resolve(text)[0].config["checks"]] == ["lower", "lower"]


def test_services_start_as_declared_unless_they_name_dependencies(bench):
    def order(services):
        return [
            (each["name"], each["after"])
            for each in workload(bench, "run: x", f"services: {services}")["services"]
        ]

    assert order("{a: x, b: x, c: x}") == [("a", []), ("b", ["a"]), ("c", ["a", "b"])]
    assert order("{r: {run: x, after: [a, b]}, a: x, b: {run: x, if: false}}") == [("a", []), ("r", ["a"])]


@pytest.mark.parametrize(
    ("keys", "services", "size", "replicas"),
    [
        ("gpus: 2", "{a: x}", (1, 2), [([0], [0, 1])]),
        ("", "{a: {run: x, gpus: 2, replicas: 2}}", (1, 4), [([0], [0, 1]), ([0], [2, 3])]),
        ("gpus: 2", "{a: {run: x, gpus: 2, replicas: 2}}", (2, 2), [([0], [0, 1]), ([1], [0, 1])]),
        (
            "",
            "{a: {run: x, gpus: 1}, b: {run: x, gpus: 4, nodes: 2}, r: x}",
            (3, 4),
            [([2], [0]), ([0, 1], [0, 1, 2, 3]), ([0], [])],
        ),
        ("", "{a: {run: x, nodes: 1}, b: {run: x, nodes: 2}}", (3, 0), [([0], []), ([1, 2], [])]),
        ("pool: local", "{a: {run: x, nodes: 1, gpus: 1, replicas: 2}}", (1, 2), [([0], [0]), ([0], [1])]),
    ],
)
def test_placement(bench, keys, services, size, replicas):
    resolved = workload(bench, "run: x", keys, f"services: {services}", pool="{gpus_per_node: 4}")
    assert (resolved["resources"]["nodes"], resolved["resources"]["gpus"]) == size
    assert [
        (each["nodes"], each["gpus"]) for service in resolved["services"] for each in service["replicas"]
    ] == replicas


def test_services_that_do_not_fit_are_refused(bench):
    assert "need 2 nodes" in bench.refusal(
        job("run: x", "nodes: 1", "gpus: 2", "services: {a: {run: x, gpus: 2, replicas: 2}}")
    )
    assert "needs 4 GPUs" in bench.refusal(job("run: x", "gpus: 2", "services: {a: {run: x, gpus: 4}}"))


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 8)), min_size=1, max_size=4))
def test_no_gpu_is_given_twice(tmp_path_factory, needs):
    services = {
        f"s{n}": {"run": "x", "replicas": replicas, "nodes": nodes, "gpus": gpus}
        for n, (replicas, nodes, gpus) in enumerate(needs)
    }
    resolved = workload(
        Bench(tmp_path_factory.getbasetemp()),
        "run: x",
        f"services: {json.dumps(services)}",
        pool="{gpus_per_node: 8}",
    )
    replicas = [each for service in resolved["services"] for each in service["replicas"]]
    given_out = {(node, gpu) for each in replicas for node in each["nodes"] for gpu in each["gpus"]}
    assert len(given_out) == sum(replicas * nodes * gpus for replicas, nodes, gpus in needs)
    assert all(
        node < resolved["resources"]["nodes"] and gpu < resolved["resources"]["gpus"] <= 8
        for node, gpu in given_out
    )


GOLDEN = job(
    "run: x",
    "matrix: {engine: [vllm, sglang, trtllm], k: [3]}",
    "golden_acceptance_length:",
    "  {table: al.yaml, model: m, mode: chat, draft_tokens: '${k}', engine: '${engine}',",
    "   speculative_config: {method: mtp}}",
)


@pytest.mark.parametrize(("length", "drafts"), [("3", "2"), ("3.0", "2"), ("1", "0"), ("2.05", "1.05")])
def test_tensorrt_llm_gets_a_whole_length_as_an_integer(bench, length, drafts):
    bench.write("al.yaml", f"m: {{chat: {{3: {length}}}}}")
    env = bench.resolve(GOLDEN)[2].config["workload"]["env"]
    assert env["TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"] == drafts


def test_golden_acceptance_length_is_set_for_each_engine(bench):
    bench.write("al.yaml", "m: {chat: {3: 2.3}}")
    shards = bench.resolve(GOLDEN)
    vllm, sglang, trtllm = (shard.config["workload"]["env"] for shard in shards)
    assert shards[0].config["golden_acceptance_length"] == 2.3
    assert json.loads(vllm["SPECULATIVE_CONFIG"]) == {
        "method": "mtp",
        "num_speculative_tokens": 3,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": 2.3,
    }
    assert (sglang["SGLANG_SIMULATE_ACC_LEN"], sglang["SGLANG_SIMULATE_ACC_METHOD"]) == (
        "2.3",
        "match-expected",
    )
    assert trtllm["TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"] == "1.3"
    with pytest.raises(InputError, match="no acceptance length for m, chat, 4 draft tokens"):
        bench.plan(GOLDEN, overrides=["k=4"])
