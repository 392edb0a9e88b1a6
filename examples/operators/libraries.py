"""The back ends that come from a library. This file loads without PyTorch, so a bare node can say so."""

import importlib.util

LIBRARIES = {"aiter": ("attention_mha", "attention_mla"), "vllm": ("moe_forward",)}  # and their operators
BACKENDS = ("fused", "plain", "compiled", *LIBRARIES)


def lack(backend: str, device: str) -> str | None:
    """Why this node cannot run the back end. A library that is there but broken is an error instead."""
    if backend not in LIBRARIES:
        return None
    if importlib.util.find_spec(backend) is None:
        return f"{backend} is not installed"
    import torch

    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return f"{backend} needs a GPU, and this is a CPU run"
    if backend == "aiter" and not torch.version.hip:
        return "aiter needs an AMD GPU, and this PyTorch is not built for ROCm"
    return None
