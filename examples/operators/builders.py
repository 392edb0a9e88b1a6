"""The operators. A builder takes a case's `args`, makes its inputs and returns the call to time."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
TOLERANCE = 0.02  # of a row's length; bf16 rounds each number by up to 0.004
# How aiter turns a shape down. Whatever else it raises is a failure.
AITER_REFUSALS = ("invalid argument for fmha_fwd", "only supports head dimension", "unpadded powers of 2")


class Unsupported(Exception):
    """The back end lacks something that the case needs, or the case does not fit."""


@dataclass
class Kernel:
    call: Callable[[], Tensor]
    flop: float = 0  # of one call, over all ranks
    bus_bytes: float = 0
    is_right: Callable[[Tensor], bool] = lambda result: bool(result.sum(dtype=torch.float32).isfinite())


@dataclass(frozen=True)
class Setup:
    backend: str
    device: torch.device
    rank: int
    world_size: int
    most_bytes: float
    most_flop: float

    def dtype(self, args: dict) -> torch.dtype:
        """The one type that all of a case's `dtype*` arguments name."""
        names = sorted({value for key, value in args.items() if key.startswith("dtype")})
        lacking = [name for name in names if name not in DTYPES]
        if lacking or len(names) != 1:
            types = " mixed with ".join(lacking or names)
            raise Unsupported(f"the {self.backend} back end lacks this operator for {types}")
        return DTYPES[names[0]]

    def must_fit(self, size: float, flop: float = 0) -> None:
        if size > self.most_bytes:
            raise Unsupported(f"it needs {size / 1e9:.1f} GB, and a rank has {self.most_bytes / 1e9:.1f}")
        if flop > self.most_flop:
            raise Unsupported(f"{flop / 1e9:.0f} GFLOP a call is over --cpu-gflop {self.most_flop / 1e9:g}")

    def must_run(self, what: str, trial: Callable[[], object]) -> None:
        """Only a trial tells whether this build of PyTorch has a kernel for this device."""
        try:
            trial()
        except (RuntimeError, AttributeError) as error:
            if isinstance(error, getattr(torch, "AcceleratorError", ())):
                raise  # the device has failed, which is not a lack
            raise Unsupported(f"no {what} on {self.device.type}: {error}") from None

    def random(self, *shape: int, dtype: torch.dtype, scale: float = 1.0) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device).uniform_(-scale, scale)


def gemm(args: dict, setup: Setup) -> Kernel:
    m, n, k = args["m"], args["n"], args["k"]
    is_fp8 = setup.backend == "fused" and args["dtype_a"] == args["dtype_b"] == "fp8"
    dtype = setup.dtype({"dtype": args["dtype_out"]} if is_fp8 else args)
    flop = 2 * m * n * k
    setup.must_fit((m * k + n * k) * (dtype.itemsize + is_fp8) + m * n * dtype.itemsize, flop)
    a, b = setup.random(m, k, dtype=dtype), setup.random(n, k, dtype=dtype, scale=k**-0.5).T
    if not is_fp8:
        return Kernel(lambda: a @ b, flop)
    is_mi300 = torch.version.hip and "gfx94" in torch.cuda.get_device_properties(setup.device).gcnArchName
    a, b = (matrix.to(torch.float8_e4m3fnuz if is_mi300 else torch.float8_e4m3fn) for matrix in (a, b))
    one = torch.ones((), device=setup.device)
    call = functools.partial(torch._scaled_mm, a, b, one, one, out_dtype=dtype)
    setup.must_run("fp8 GEMM of this shape", call)
    return Kernel(call, flop)


def attention_mha(args: dict, setup: Setup) -> Kernel:
    heads_kv = args.get("num_heads_kv", args["num_heads"])
    return _attention(args, setup, heads_kv, args["head_dim"], args["head_dim"])


def attention_mla(args: dict, setup: Setup) -> Kernel:
    """With keys and values already expanded from the latent."""
    dim_qk = args["head_dim_qk_nope"] + args["head_dim_qk_rope"]
    return _attention(args, setup, args["num_heads"], dim_qk, args["head_dim_v"])


def _attention(args: dict, setup: Setup, heads_kv: int, dim_qk: int, dim_v: int) -> Kernel:
    batch, heads, queries = args["batch_size"], args["num_heads"], args["seq_len_q"]
    causal, window = args.get("causal", True), args.get("sliding_window") or args["seq_len_kv"]
    if heads % heads_kv or (causal and queries > args["seq_len_kv"]):
        raise ValueError("the heads do not divide, or there are more causal queries than keys")
    # The queries are the sequence's last tokens, and keys behind every window are never read.
    keys = min(args["seq_len_kv"], queries + window - 1) if causal else args["seq_len_kv"]
    pairs = sum(min(window, keys - back) for back in range(queries)) if causal else queries * keys
    flop = 2 * batch * heads * pairs * (dim_qk + dim_v)
    dtype, fused = setup.dtype(args), setup.backend == "fused"
    size = batch * (heads * queries + heads_kv * keys) * (dim_qk + dim_v) * dtype.itemsize
    if setup.backend == "aiter":
        size = 4 * size + 16 * queries * keys  # copies, and one head's scores for the check
    elif not fused or (setup.device.type == "cpu" and dim_qk != dim_v):
        size = 4 * size + 12 * batch * heads * queries * keys  # copies, and the scores
    setup.must_fit(size, flop)

    q = setup.random(batch, heads, queries, dim_qk, dtype=dtype)
    k, v = (setup.random(batch, heads_kv, keys, dim, dtype=dtype) for dim in (dim_qk, dim_v))
    # PyTorch's own causal mask has the fastest kernels, but is right only for a full triangle.
    is_triangle = fused and causal and queries == keys <= window
    mask = None
    if causal and queries > 1 and not is_triangle:
        mask = torch.ones(queries, keys, dtype=torch.bool, device=setup.device)
        mask = mask.tril(keys - queries).triu(keys - queries - window + 1)

    def one_kernel() -> Tensor:
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_triangle, enable_gqa=heads != heads_kv
        )

    def step_by_step() -> Tensor:
        grouped = q.view(batch, heads_kv, -1, dim_qk)
        scores = (grouped @ k.mT).view(batch, heads, queries, keys) * dim_qk**-0.5
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf)
        return (scores.softmax(-1).view(batch, heads_kv, -1, keys) @ v).view(batch, heads, queries, dim_v)

    if setup.backend == "aiter":
        return _aiter_attention(q, k, v, mask, causal, window - 1 if causal and window < keys else -1, flop)
    return Kernel(one_kernel if fused else step_by_step, flop)


def _aiter_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, look_back: int, flop: float
) -> Kernel:
    if q.dtype == torch.float32:
        raise Unsupported("the aiter back end lacks this operator for fp32")
    from aiter import flash_attn_func

    inputs = [each.transpose(1, 2).contiguous() for each in (q, k, v)]  # it wants tokens before heads

    def call() -> Tensor:
        try:
            return flash_attn_func(*inputs, causal=causal, window_size=(look_back, -1, 0))
        except (RuntimeError, AssertionError) as error:
            if any(words in str(error) for words in AITER_REFUSALS):
                raise Unsupported(f"aiter has no attention kernel for this shape: {error}") from None
            raise

    def is_right(result: Tensor) -> bool:
        batch, heads, queries, dim_qk = q.shape
        if result.shape != (batch, queries, heads, v.shape[-1]):
            return False
        for one, head in itertools.product(range(batch), range(heads)):
            head_kv = head // (heads // k.shape[1])
            scores = q[one, head].float() @ k[one, head_kv].float().T * dim_qk**-0.5
            if mask is not None:
                scores.masked_fill_(~mask, -math.inf)
            if not _is_close(result[one, :, head], scores.softmax(-1) @ v[one, head_kv].float()):
                return False
        return True

    return Kernel(call, flop, is_right=is_right)


def _is_close(result: Tensor, expected: Tensor) -> bool:
    """Row by row, so that one wrong token cannot hide among many. NaN is never close."""
    return result.shape == expected.shape and bool(
        ((result.float() - expected).norm(dim=-1) <= TOLERANCE * expected.norm(dim=-1)).all()
    )


def moe_forward(args: dict, setup: Setup) -> Kernel:
    """Routing, gated experts and their weighted sum.

    `tp` x `ep` ranks share the experts and add up their parts. Further ranks form replicas, which
    share the tokens.
    """
    hidden, experts, top_k = args["hidden"], args["num_experts"], args["top_k"]
    tp, ep, shared = args.get("tp", 1), args.get("ep", 1), args.get("n_shared_experts", 0)
    if top_k > experts:
        raise ValueError("top_k is more than num_experts")
    if setup.world_size % (tp * ep) or ep > experts:
        raise Unsupported(f"{setup.world_size} ranks and {experts} experts do not split as tp {tp} x ep {ep}")
    dtype, group = setup.dtype(args), _group_of(tp * ep)
    tokens = math.ceil(args["num_tokens"] / (setup.world_size // (tp * ep)))
    place = setup.rank // tp % ep
    first, end = experts * place // ep, experts * (place + 1) // ep
    width = math.ceil(args["intermediate"] / tp)
    shared_width = math.ceil(args["intermediate"] * shared / (tp * ep))
    flop = 6 * args["num_tokens"] * hidden * args["intermediate"] * (top_k + shared)
    weights = 3 * hidden * (width * (end - first) + shared_width)
    visits = top_k if setup.backend == "vllm" else top_k / ep  # vLLM keeps room for other ranks' experts
    activations = tokens * (3 * hidden + 4 * experts + visits * (3 * hidden + 4 * width))
    setup.must_fit((weights + activations) * dtype.itemsize, flop / setup.world_size)

    def weight(*shape: int) -> Tensor:
        return setup.random(*shape, dtype=dtype, scale=max(1, shape[-1]) ** -0.5).mT

    x, router = setup.random(tokens, hidden, dtype=dtype), weight(experts, hidden)
    up, down = weight(end - first, 2 * width, hidden), weight(end - first, hidden, width)
    shared_up, shared_down = weight(2 * shared_width, hidden), weight(hidden, shared_width)
    numbers = torch.arange(first, end + 1, device=setup.device)
    by_expert = _grouped if setup.backend == "fused" else _one_by_one

    def route() -> tuple[Tensor, Tensor]:
        return (x @ router).float().softmax(-1).topk(top_k)

    def own_part() -> Tensor:
        gates, chosen = route()
        chosen, order = chosen.flatten().sort()
        bounds = torch.searchsorted(chosen, numbers, out_int32=True)
        if ep > 1:
            order = order[bounds[0] : bounds[-1]]
        rows, ends = order // top_k, bounds[1:] - bounds[0]
        routed = by_expert(_swiglu(by_expert(x[rows], up, ends)), down, ends)
        total = _swiglu(x @ shared_up) @ shared_down if shared else torch.zeros_like(x)
        return total.index_add_(0, rows, routed * gates.flatten()[order, None].to(dtype))

    def summed(total: Tensor) -> Tensor:
        if group:
            dist.all_reduce(total, group=group)
        return total

    def exact_part() -> Tensor:
        gates, chosen = route()
        total = _swiglu(x.float() @ shared_up.float()) @ shared_down.float()
        for own, expert in enumerate(range(first, end)):
            rows, places = torch.where(chosen == expert)
            routed = _swiglu(x[rows].float() @ up[own].float()) @ down[own].float()
            total.index_add_(0, rows, routed * gates[rows, places, None])
        return total

    if setup.backend == "vllm":
        from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

        own_numbers = torch.full((experts,), -1, dtype=torch.int32, device=setup.device)
        own_numbers[first:end] = numbers[:-1] - first
        split = {"global_num_experts": experts, "expert_map": own_numbers} if ep > 1 else {}

        def by_vllm() -> Tensor:
            gates, chosen = route()
            total = fused_experts(x, up.mT, down.mT, gates, chosen.int(), **split)
            return summed(total + _swiglu(x @ shared_up) @ shared_down if shared else total)

        return Kernel(by_vllm, flop, is_right=lambda result: _is_close(result, summed(exact_part())))
    if setup.backend == "fused":
        setup.must_run("grouped GEMM of this shape", own_part)
    return Kernel(lambda: summed(own_part()), flop)


def _swiglu(both: Tensor) -> Tensor:
    gate, value = both.chunk(2, -1)
    return functional.silu(gate) * value


def _grouped(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    if not len(rows):  # no token chose this rank's experts
        return rows.new_empty(0, weights.shape[-1])
    return torch._grouped_mm(rows, weights, ends)


def _one_by_one(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    parts = rows.tensor_split(ends[:-1].tolist())
    return torch.cat([part @ weight for part, weight in zip(parts, weights, strict=True)])


@functools.cache
def _group_of(size: int) -> "dist.ProcessGroup | None":
    """This rank's group, where neighbouring ranks form groups of `size`."""
    return dist.new_subgroups(size)[0] if size > 1 else None


def all_reduce(args: dict, setup: Setup) -> Kernel:
    """NCCL (RCCL on ROCm) between GPUs, gloo between CPUs."""
    ranks, dtype = setup.world_size, setup.dtype(args)
    if ranks == 1:
        raise Unsupported("an all-reduce needs two ranks or more")
    size = args["num_elements"] * dtype.itemsize
    setup.must_fit(2 * size)
    data = torch.ones(args["num_elements"], dtype=dtype, device=setup.device)

    def call() -> Tensor:
        dist.all_reduce(data)
        return data

    return Kernel(
        call,
        bus_bytes=size * 2 * (ranks - 1) / ranks,
        is_right=lambda first_result: bool((first_result == ranks).all()),
    )


BUILDERS = {
    builder.__name__: builder for builder in (gemm, attention_mha, attention_mla, moe_forward, all_reduce)
}
