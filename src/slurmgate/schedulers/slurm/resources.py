"""What a job asks of its nodes, as sbatch flags. The suite's own flags win over slurmgate's."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from slurmgate.agent.protocol import Asked, Resources
from slurmgate.agent.submit import sbatch_options
from slurmgate.model.config import Pool

_PER_GPU = ("ntasks-per-gpu", "ntasks-per-tres")
_PER_NODE = ("ntasks-per-node", "tasks-per-node")
_CPU_OPTIONS = ("cpus-per-task", "cpus-per-gpu", "mincpus", "tres-per-task", "overcommit")
_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_GPU_GRES = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::(?!\d+(?:[,(]|$))([^:,(]+))?(?::(\d+))?(?=[,(]|$)")


@dataclass(frozen=True)
class Share:
    """What is asked for on a job's behalf, per node. None leaves it to the site, and no memory is all."""

    cpus: int | None = None
    memory_mb: int | None = None


def gpus_in(gres: str) -> list[tuple[str, int]]:
    """Each type and its count, of `gpu:a100:4(S:0),gpu:2,shard:8`."""
    return [(kind, int(count or 1)) for kind, count in _GPU_GRES.findall(gres)]


def megabytes(size: str) -> int:
    """Of a size as Slurm writes it, or else 0."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)B?", size.upper())
    return int(float(match[1]) * 1024 ** "KMGTP".index(match[2] or "M") / 1024) if match else 0


class Wish:
    """A job's keys and its `sbatch` flags, taken together. Counts are per node."""

    def __init__(self, pool: Pool, resources: Resources, flags: Sequence[str]) -> None:
        self.resources = resources
        self.options = {
            one.name: one.value or "" for one in sbatch_options.SBATCH.read([*pool["sbatch"], *flags])[0]
        }
        self._has_gres = pool.get("gres", True)
        self.nodes = self.number("nodes") or resources["nodes"]
        self.is_exclusive = self.options.get("exclusive", "" if resources["exclusive"] else None) == ""
        self.gpu_type, self.gpus = self._gpus()
        self.tasks = (
            (self.number(*_PER_GPU) or 0) * self.gpus
            or self.number(*_PER_NODE)
            or math.ceil((self.number("ntasks") or 0) / self.nodes)
            or resources["tasks"]
            or 1
        )
        if per_task := self.number("gpus-per-task"):
            self.gpus = max(self.gpus, per_task * self.tasks)
        on_gpus = bool(resources["gpus"] and self.gpus)
        self.lacks_cpus = on_gpus and not (resources["cpus"] or self.is_exclusive or self.has(*_CPU_OPTIONS))
        self.lacks_memory = on_gpus and resources["memory_mb"] is None and not self.has(*_MEMORY_OPTIONS)

    def has(self, *names: str) -> bool:
        return any(name in self.options for name in names)

    def number(self, *names: str) -> int | None:
        """Of `8`, `h100:8` or `2-8`."""
        found = (re.search(r"\d+$", self.options.get(name, "")) for name in names)
        return next((int(match[0]) for match in found if match), None)

    def flags(self, share: Share | None) -> list[str]:
        """Without a share, as in a dry run, what only the cluster knows is shown in <brackets>."""
        resources = self.resources
        flags = [f"--nodes={resources['nodes']}"]
        # A script's own srun and mpirun inherit a count of tasks, so there is none where none is needed.
        counts_tasks = (resources["tasks"] or 1) > 1 or self.has("gpus-per-task", "tres-per-task")
        if counts_tasks and not self.has("ntasks", *_PER_GPU):
            flags.append(f"--ntasks-per-node={resources['tasks'] or 1}")
        if resources["cpus"] and not self.has("cpus-per-gpu"):
            flags.append(f"--cpus-per-task={math.ceil(resources['cpus'] / self.tasks)}")
        elif self.lacks_cpus and (share is None or share.cpus):
            each = max(1, share.cpus // self.tasks) if share and share.cpus else "<share>"
            flags.append(f"--cpus-per-task={each}")
        if resources["gpus"] and self._has_gres and not self.has("gpus-per-node"):
            flags.append(f"--gres=gpu:{resources['gpus']}")
        if resources["memory_mb"] is not None and not self.has(*_MEMORY_OPTIONS):
            flags.append(f"--mem={resources['memory_mb']}M")
        elif self.lacks_memory and (share is None or share.memory_mb is not None):
            flags.append(f"--mem={share.memory_mb}M" if share else "--mem=<share>")
        if resources["exclusive"]:
            flags.append("--exclusive")
        return flags

    def asked(self) -> Asked:
        is_exact = self.resources["gpus"] and not self.has("gpus", "gpus-per-socket", "tres-per-task")
        is_requested = (
            (self._has_gres and self.gpus)
            or any(name.startswith("gpus") or name == "tres-per-task" for name in self.options)
            or re.search("gpu|shard|mps", self.options.get("gres", ""))
        )
        memory_mb = megabytes(self.options["mem"]) if self.has("mem") else self.resources["memory_mb"]
        return Asked(
            gpus=self.gpus if is_exact else 0,
            gres=self._has_gres,
            cpus_by_share=self.lacks_cpus,
            unrequested_gpus=0 if is_requested else self.resources["gpus"],
            all_memory=self.is_exclusive or memory_mb == 0,
        )

    def _gpus(self) -> tuple[str, int]:
        if "gres" in self.options and self._has_gres:
            named = gpus_in(self.options["gres"])
            if named or not self.has("gpus-per-node", "gpus"):
                return named[0][0] if len(named) == 1 else "", sum(count for _, count in named)
        if count := self.number("gpus-per-node"):
            return self.options["gpus-per-node"].rpartition(":")[0], count
        return "", max(self.resources["gpus"], math.ceil((self.number("gpus") or 0) / self.nodes))
