"""The operators example. These need PyTorch, which is no dependency of the project."""

import importlib
import math
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="the operators example needs PyTorch")


@pytest.fixture(autouse=True)
def measuring(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/operators")
    return importlib.import_module("measuring")


def setup(measuring, backend):
    return measuring.Setup(backend, torch.device("cpu"), 0, 1, 1e8, math.inf)


def attention(queries, keys, **more):
    sizes = {"batch_size": 2, "num_heads": 4, "num_heads_kv": 2, "head_dim": 8, "dtype_q": "fp32"}
    return {"type": "attention_mha", "args": {**sizes, "seq_len_q": queries, "seq_len_kv": keys, **more}}


def gemm(**changes):
    types = dict.fromkeys(("dtype_a", "dtype_b", "dtype_out"), "fp32")
    return {"type": "gemm", "args": {"m": 2, "n": 3, "k": 5, **types, **changes}}


MOE = {"num_tokens": 9, "hidden": 16, "intermediate": 8, "num_experts": 4, "top_k": 2, "dtype_act": "fp32"}


@pytest.mark.parametrize(
    ("case", "flop"),
    [
        (gemm(), 60),
        (attention(4, 4), 256 * (1 + 2 + 3 + 4)),
        (attention(2, 6), 256 * (5 + 6)),
        (attention(1, 6, sliding_window=3), 256 * 3),
        (attention(4, 4, sliding_window=2), 256 * (1 + 2 + 2 + 2)),
        (attention(2, 6, causal=False), 256 * 12),
        ({"type": "moe_forward", "args": {**MOE, "n_shared_experts": 1}}, 6 * 9 * 16 * 8 * 3),
    ],
)
def test_the_back_ends_agree_on_the_result_and_the_work(measuring, case, flop):
    fused, plain = (measuring.build(case, setup(measuring, backend)) for backend in ("fused", "plain"))
    torch.testing.assert_close(fused.call(), plain.call())
    assert fused.flop == plain.flop == flop


@pytest.mark.parametrize(
    ("case", "status", "message"),
    [
        ({"type": "conv", "args": {}}, "unsupported", "no operator conv"),
        (gemm(dtype_a="fp8", dtype_b="fp8"), "unsupported", "plain back end lacks this operator for fp8"),
        (gemm(m=10**9), "unsupported", "it needs 32.0 GB"),
        (gemm(world_size=2), "unsupported", "it needs 2 ranks"),
        (gemm(m=-1), "error", "a size is negative"),
        ({"type": "gemm", "args": {}}, "error", "malformed"),
    ],
)
def test_a_case_that_cannot_run_says_why(measuring, case, status, message):
    answer = measuring.answer(case, setup(measuring, "plain"), 0)
    assert answer["status"] == status
    assert message in answer["message"]


def test_tflops_follow_from_the_latency(measuring):
    metrics = measuring.answer(gemm(), setup(measuring, "fused"), 0)["metrics"]
    assert metrics["tflops"] * metrics["latency_us"] * 1e6 == pytest.approx(60)


@pytest.mark.parametrize(
    ("backend", "device", "hip", "reason"),
    [
        ("vllm", "cpu", None, "vllm needs a GPU, and this is a CPU run"),
        ("aiter", "gpu", None, "aiter needs an AMD GPU, and this PyTorch is not built for ROCm"),
        ("aiter", "gpu", "7.0", None),
        ("vllm", "gpu", None, None),
    ],
)
def test_an_installed_library_also_needs_its_gpu(monkeypatch, backend, device, hip, reason):
    libraries = importlib.import_module("libraries")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    monkeypatch.setattr(torch.version, "hip", hip)
    assert libraries.lack(backend, device) == reason
