"""The CPUs, memory and GPUs that the job finds on this node. Every job imports this."""

from __future__ import annotations

import os

from .. import disk
from ..allocation import GPU_LISTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..job import Job
    from ..protocol import Holdings

_CGROUPS = "/sys/fs/cgroup"


def measure(job: Job) -> Holdings:
    slurm = job.environ if job.allocation.on_slurm else {}
    usable = len(os.sched_getaffinity(0))
    cpus = _number(slurm, "SLURM_CPUS_ON_NODE") or usable
    listed = next((job.environ[name] for name in GPU_LISTS if job.environ.get(name)), "")
    is_given = job.workload["resources"]["gpus"] or "SLURM_GPUS_ON_NODE" in slurm
    gpus = len(listed.split(",")) if listed and is_given else _number(slurm, "SLURM_GPUS_ON_NODE")
    given_mb = (
        _number(slurm, "SLURM_MEM_PER_NODE")
        or _number(slurm, "SLURM_MEM_PER_CPU") * cpus
        or _number(slurm, "SLURM_MEM_PER_GPU") * gpus
    )
    asked = job.launch.get("asked")
    # No variable tells of all the node's memory. A job without GPUs is spared the question unless it said so.
    if slurm and not given_mb and (gpus or (asked and asked["all_memory"])):
        from . import declared

        given_mb = declared.memory_mb(job)
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory_mb = min(filter(None, [given_mb << 20, machine, *_memory_limits()])) >> 20
    return {"cpus": cpus, "usable_cpus": usable, "memory_mb": memory_mb, "gpus": gpus}


def counted_gpus(job: Job) -> int | None:
    """Those that Slurm has given the job here. None where it is not Slurm that counts them."""
    if not job.allocation.on_slurm:
        return None
    if given := _number(job.environ, "SLURM_GPUS_ON_NODE"):
        return given
    asked = job.launch.get("asked")
    if not (asked and asked["gres"] and asked["unrequested_gpus"]):
        return None
    from . import declared

    return 0 if declared.has_gpus(job) else None


def _memory_limits() -> list[int]:
    limits = [text_of(path).strip() for path in cgroup_files("memory.max", "memory.limit_in_bytes")]
    return [int(limit) for limit in limits if limit.isdecimal()]


def cgroup_files(in_version_2: str, in_version_1: str) -> list[str]:
    """Of this process's memory cgroup, and then of those above it."""
    paths = []
    for line in text_of("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        name = {"": in_version_2, "memory": in_version_1}.get(controllers)
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts), 0, -1) if name else ():
            paths.append(f"{_CGROUPS}/{controllers}{'/'.join(parts[:depth])}/{name}")
    return paths


def text_of(path: str) -> str:
    try:
        return os.fsdecode(disk.read(path))
    except OSError:
        return ""


def _number(environ: Mapping[str, str], name: str) -> int:
    return int(environ[name]) if environ.get(name, "").isdecimal() else 0
