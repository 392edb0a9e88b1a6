"""Builds one case, checks its result and times it."""

import argparse
import math
import os
import statistics
import time

import torch
import torch.distributed as dist
from builders import BUILDERS, Kernel, Setup, Unsupported
from libraries import LIBRARIES

WARM_UP_CALLS = 3
FEWEST_CALLS, MOST_CALLS = 5, 200
CACHE_FLUSH_BYTES = 512 * 2**20  # more than any GPU's last-level cache


def start(options: argparse.Namespace) -> Setup:
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if options.device == "gpu" or (options.device == "auto" and torch.cuda.is_available()):
        # PyTorch for ROCm answers to `cuda` too.
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        most_bytes, most_flop = 0.9 * torch.cuda.mem_get_info()[0] - CACHE_FLUSH_BYTES, math.inf
    else:
        device = torch.device("cpu")
        most_bytes, most_flop = options.cpu_gb * 1e9, options.cpu_gflop * 1e9
    if world_size > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return Setup(options.backend, device, rank, world_size, most_bytes, most_flop)


def stop() -> None:
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


@torch.inference_mode()
def answer(case: dict, setup: Setup, seconds: float) -> dict:
    try:
        kernel, refusal = build(case, setup), None
    except (Unsupported, torch.OutOfMemoryError) as reason:
        kernel, refusal = None, str(reason).splitlines()[0]
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        return {"status": "error", "message": f"the case is malformed: {error!r}"}
    # A rank that went on alone would wait for the others for ever.
    if largest([kernel is None], setup)[0]:
        return {"status": "unsupported", "message": refusal or "it does not fit on another rank"}
    try:
        return measure(kernel, case, setup, seconds)
    except Unsupported as reason:  # a library refuses a shape at the first call, on every rank alike
        return {"status": "unsupported", "message": str(reason).splitlines()[0]}
    except torch.OutOfMemoryError:
        if setup.world_size > 1:
            raise  # the other ranks are inside a collective; slurmgate starts them all again
        return {"status": "unsupported", "message": "it ran out of GPU memory"}


def build(case: dict, setup: Setup) -> Kernel:
    args = case["args"]
    if case["type"] not in BUILDERS:
        raise Unsupported(f"there is no operator {case['type']}")
    if case["type"] not in LIBRARIES.get(setup.backend, BUILDERS):
        raise Unsupported(f"the {setup.backend} back end lacks the operator {case['type']}")
    if args.get("world_size", 1) != setup.world_size:
        raise Unsupported(f"it needs {args.get('world_size', 1)} ranks, and the job has {setup.world_size}")
    if any(isinstance(value, int) and value < 0 for value in args.values()):
        raise ValueError("a size is negative")
    torch.manual_seed(0)
    if setup.device.type == "cuda":
        torch.cuda.empty_cache()
    kernel = BUILDERS[case["type"]](args, setup)
    if setup.backend == "compiled":
        torch.compiler.reset()  # or it would stop compiling after a few shapes
        kernel.call = torch.compile(kernel.call, dynamic=False)
    return kernel


def measure(kernel: Kernel, case: dict, setup: Setup, seconds: float) -> dict:
    if largest([not kernel.is_right(kernel.call())], setup)[0]:
        return {"status": "error", "message": "the result is wrong"}
    estimate = time_calls(kernel, setup, WARM_UP_CALLS)[-1]
    calls = max(FEWEST_CALLS, min(MOST_CALLS, int(seconds / estimate)))
    latency = statistics.median(time_calls(kernel, setup, calls))
    metrics = {"latency_us": latency * 1e6}
    if kernel.flop:
        metrics["tflops"] = kernel.flop / latency / 1e12
    if kernel.bus_bytes:
        metrics["busbw"] = kernel.bus_bytes / latency / 1e9
    labels = {"op": case["type"], **({"model": case["name"]} if "name" in case else {}), **case["args"]}
    return {"status": "ok", "metrics": metrics, "labels": {**labels, "device": setup.device.type}}


def time_calls(kernel: Kernel, setup: Setup, calls: int) -> list[float]:
    """Seconds for each call, on the slowest rank."""
    if dist.is_initialized():
        dist.barrier()
    timer = time_on_gpu if setup.device.type == "cuda" else time_on_cpu
    return largest(timer(kernel, calls), setup)


def time_on_gpu(kernel: Kernel, calls: int) -> list[float]:
    """By the device's own clock: the host's would only see the launch."""
    flush = torch.empty(CACHE_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
    for before, after in events:
        flush.zero_()  # or a small case would find its inputs in the cache
        before.record()
        kernel.call()
        after.record()
    torch.cuda.synchronize()
    return [before.elapsed_time(after) / 1000 for before, after in events]


def time_on_cpu(kernel: Kernel, calls: int) -> list[float]:
    durations = []
    for _ in range(calls):
        began = time.perf_counter()
        kernel.call()
        durations.append(time.perf_counter() - began)
    return durations


def largest(values: list, setup: Setup) -> list[float]:
    """Each value's maximum over the ranks."""
    if setup.world_size == 1:
        return values
    tensor = torch.tensor(values, dtype=torch.float64, device=setup.device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()
