"""What the scheduler gave this job, from its environment."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class Allocation:
    def __init__(self, on_slurm: bool, environ: Mapping[str, str]) -> None:
        self.on_slurm = on_slurm
        # A local job may itself run inside someone's Slurm job, whose variables are not about it.
        slurm = environ if on_slurm else {}
        # Several slurmd can share a host name, and a node's name need not be its host's.
        self.here = slurm.get("SLURMD_NODENAME") or os.uname().nodename
        self.nodes = expand_hostlist(slurm.get("SLURM_JOB_NODELIST", "")) or [self.here]
        self.job_id = _slurm_job_id(environ) if on_slurm else environ.get("SLURMGATE_JOB_ID")
        counts = slurm.get("SLURM_JOB_CPUS_PER_NODE", "1").split(",")  # such as 72(x2),36
        self.cpus_per_node = min(int(count.partition("(")[0]) for count in counts)


def _slurm_job_id(environ: Mapping[str, str]) -> str | None:
    array, index = environ.get("SLURM_ARRAY_JOB_ID"), environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{index}" if array and index else environ.get("SLURM_JOB_ID")


def expand_hostlist(hostlist: str) -> list[str]:
    """`a[08-10],b` gives a08, a09, a10 and b."""
    names: list[str] = []
    start, in_brackets = 0, False
    for at, character in enumerate(hostlist + ","):
        if character in "[]":
            in_brackets = character == "["
        elif character == "," and not in_brackets:
            names += _expand(hostlist[start:at]) if at > start else []
            start = at + 1
    return names


def _expand(pattern: str) -> list[str]:
    prefix, bracket, rest = pattern.partition("[")
    if not bracket:
        return [pattern]
    ranges, _, suffix = rest.partition("]")
    names = []
    for item in ranges.split(","):
        low, _, high = item.partition("-")
        for number in range(int(low), int(high or low) + 1):
            names += [f"{prefix}{number:0{len(low)}}{ending}" for ending in _expand(suffix)]
    return names
