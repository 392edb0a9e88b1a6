"""What a job asks of its nodes, as sbatch flags."""

import math

from slurmgate.agent.protocol import Resources


def resource_flags(resources: Resources) -> list[str]:
    tasks = resources["tasks"] or 1
    flags = [f"--nodes={resources['nodes']}", f"--ntasks-per-node={tasks}"]
    if resources["cpus"]:
        flags.append(f"--cpus-per-task={math.ceil(resources['cpus'] / tasks)}")
    if resources["gpus"]:
        flags.append(f"--gres=gpu:{resources['gpus']}")
    if resources["memory_mb"]:
        flags.append(f"--mem={resources['memory_mb']}M")
    if resources["exclusive"]:
        flags.append("--exclusive")
    return flags
