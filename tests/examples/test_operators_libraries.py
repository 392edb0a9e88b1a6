"""The operators example on aiter's and vLLM's own Triton kernels, in Triton's interpreter.

Needs PyTorch, Triton, TRITON_INTERPRET=1 and the library. What needs a GPU driver is replaced here.
"""

import importlib
import math
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

torch = pytest.importorskip("torch", reason="the operators example needs PyTorch")
pytest.importorskip("triton", reason="aiter's and vLLM's kernels need Triton")
pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="TRITON_INTERPRET is not 1")

HEADS = {"batch_size": 2, "num_heads": 4, "num_heads_kv": 2, "head_dim": 32, "dtype_q": "fp16"}
MLA = {"head_dim_qk_nope": 32, "head_dim_qk_rope": 16, "head_dim_v": 32}
MOE = {"num_tokens": 9, "hidden": 64, "intermediate": 32, "num_experts": 8, "top_k": 2, "dtype_act": "fp16"}


@pytest.fixture(autouse=True)
def bf16_products(monkeypatch):
    """The interpreter would multiply the bits of bf16 matrices as integers."""
    from triton.language import bfloat16, float32
    from triton.runtime.interpreter import InterpreterBuilder

    real = InterpreterBuilder.create_dot

    def dot(builder, a, b, *rest):
        a, b = (builder.cast_impl(each, float32) if each.dtype == bfloat16 else each for each in (a, b))
        return real(builder, a, b, *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", dot)


@pytest.fixture
def answer(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/operators")
    measuring = importlib.import_module("measuring")
    monkeypatch.setattr(measuring, "time_calls", lambda *_: [1.0])  # the interpreter is slow
    monkeypatch.setattr(measuring, "largest", lambda values, _: values)
    monkeypatch.setattr("builders._group_of", lambda size: None)  # a rank's own part is checked

    def ask(backend, operator, args, rank=0):
        setup = measuring.Setup(backend, torch.device("cpu"), rank, args.get("world_size", 1), 1e8, math.inf)
        return measuring.answer({"type": operator, "args": args}, setup, 0)

    return ask


@pytest.fixture
def aiter(monkeypatch):
    """`aiter.flash_attn_func` as it is with ENABLE_CK=0, for an MI300."""
    monkeypatch.setenv("AITER_TRITON_ONLY", "1")
    package = pytest.importorskip("aiter")
    target = SimpleNamespace(arch="gfx942", backend="hip", warp_size=64)
    with (
        mock.patch("triton.runtime.driver", **{"active.get_current_target.return_value": target}),
        mock.patch("torch.cuda.current_device", return_value=0),
        mock.patch(
            "torch.cuda.get_device_properties", return_value=SimpleNamespace(multi_processor_count=304)
        ),
    ):
        from aiter.ops.triton.attention.mha import flash_attn_func
    monkeypatch.setattr(package, "flash_attn_func", flash_attn_func, raising=False)
    return package


def align(chosen, experts, block, sorted_rows, block_experts, padded, own_numbers, *_):
    """Groups the routed rows by expert, in whole blocks."""
    sorted_rows.fill_(chosen.numel())
    block_experts.fill_(-1)
    blocks = 0
    for expert, own in enumerate(range(experts) if own_numbers is None else own_numbers.tolist()):
        rows = torch.where(chosen.flatten() == expert)[0]
        for part in rows.split(block) if own >= 0 and len(rows) else ():
            sorted_rows[blocks * block :][: len(part)], block_experts[blocks] = part, own
            blocks += 1
    padded.fill_(blocks * block)


@pytest.fixture
def vllm(monkeypatch):
    """Its three compiled helpers become PyTorch; `fused_experts` and its Triton kernel are its own."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # or it turns Triton off, for want of a driver
    pytest.importorskip("vllm")
    moe = importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe")

    def activate(_, out, both):
        gate, value = both.chunk(2, -1)
        out.copy_(torch.nn.functional.silu(gate) * value)

    monkeypatch.setattr(moe, "apply_moe_activation", activate)
    monkeypatch.setattr(moe, "get_device_name_as_file_name", lambda: "cpu")
    monkeypatch.setattr(moe.ops, "moe_align_block_size", align)
    monkeypatch.setattr(moe.ops, "moe_sum", lambda parts, out: torch.sum(parts, 1, out=out))
    return moe


@pytest.mark.parametrize(
    ("operator", "queries", "keys", "more"),
    [
        ("attention_mha", 40, 40, {}),
        ("attention_mha", 1, 70, {}),
        ("attention_mha", 3, 70, {"dtype_q": "bf16"}),
        ("attention_mha", 3, 70, {"causal": False}),
        ("attention_mha", 40, 40, {"sliding_window": 8}),
        ("attention_mha", 3, 70, {"sliding_window": 8}),
        ("attention_mla", 20, 20, MLA),
    ],
)
def test_aiter_agrees_with_pytorch(aiter, answer, operator, queries, keys, more):
    result = answer("aiter", operator, {**HEADS, "seq_len_q": queries, "seq_len_kv": keys, **more})
    assert result["status"] == "ok", result


@pytest.mark.parametrize(
    ("more", "rank"),
    [
        ({}, 0),
        ({"num_tokens": 1, "dtype_act": "bf16"}, 0),
        ({"dtype_act": "fp32", "n_shared_experts": 1}, 0),
        ({"world_size": 2, "ep": 2}, 0),
        ({"world_size": 2, "ep": 2, "n_shared_experts": 1}, 1),
        ({"world_size": 2, "tp": 2}, 1),
    ],
)
def test_vllm_agrees_with_pytorch(vllm, answer, more, rank):
    result = answer("vllm", "moe_forward", {**MOE, **more}, rank)
    assert result["status"] == "ok", result


def test_a_shape_that_aiter_refuses_is_unsupported(aiter, answer):
    args = {**HEADS, **MLA, "head_dim_qk_rope": 24, "seq_len_q": 4, "seq_len_kv": 4}
    result = answer("aiter", "attention_mla", args)
    assert result["status"] == "unsupported"
    assert "powers of 2" in result["message"]


@pytest.mark.parametrize("failure", [RuntimeError("illegal memory access"), TypeError("no such keyword")])
def test_a_failure_inside_aiter_is_not_blamed_on_the_case(aiter, answer, monkeypatch, failure):
    monkeypatch.setattr(aiter, "flash_attn_func", mock.Mock(side_effect=failure))
    with pytest.raises(type(failure)):
        answer("aiter", "attention_mha", {**HEADS, "seq_len_q": 4, "seq_len_kv": 4})


def test_a_window_that_is_one_key_too_wide_is_an_error(aiter, answer, monkeypatch):
    real = aiter.flash_attn_func
    monkeypatch.setattr(
        aiter, "flash_attn_func", lambda *qkv, **_: real(*qkv, causal=True, window_size=(8, -1))
    )
    args = {**HEADS, "seq_len_q": 20, "seq_len_kv": 20, "sliding_window": 8}
    assert answer("aiter", "attention_mha", args) == {"status": "error", "message": "the result is wrong"}


@pytest.mark.parametrize("factor", [1.05, math.nan])
def test_one_wrong_token_is_an_error(vllm, answer, monkeypatch, factor):
    real, factors = vllm.fused_experts, torch.tensor([[1.0]] * 8 + [[factor]])
    monkeypatch.setattr(vllm, "fused_experts", lambda *inputs: real(*inputs) * factors)
    assert answer("vllm", "moe_forward", MOE) == {"status": "error", "message": "the result is wrong"}
