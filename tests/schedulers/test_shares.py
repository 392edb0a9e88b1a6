"""What sbatch is asked for, on sites that scontrol describes."""

import pytest

from slurmgate.model.config import default_pool
from slurmgate.schedulers.slurm.capacity import Capacity
from slurmgate.schedulers.slurm.limits import most_per_node
from slurmgate.schedulers.slurm.resources import Share, Wish

NODE = "CoresPerSocket=16 CPUEfctv=64 CPUTot=64 Sockets=2 RealMemory=8000 Gres=gpu:h100:8(S:0-1),shard:16"
SMALL = "CoresPerSocket=8 CPUTot=8 Sockets=1 RealMemory=800 Gres=gpu:t4:4 AvailableFeatures=old"


def asked(*flags, config="", partition="", node="", partitions="", gres=True, **keys):
    capacity = Capacity(
        "SelectTypeParameters    = CR_CORE_MEMORY\n"
        + config.replace("=", " = ", 1)
        + f"\nPartitionName=big {partition} Default=YES Nodes=a[1-2] SelectTypeParameters=NONE"
        + "\nPartitionName=old Default=NO Nodes=b,c"
        + f"\nNodeName=a1 {node} {NODE}\nNodeName=a2 {node} {NODE} Reason=CPUTot=1\nNodeName=b {SMALL}"
        + "\nNodeName=c CPUTot=1 RealMemory=1 Gres=(null)\n"
    )
    resources = {"nodes": 1, "gpus": 2, "cpus": None, "tasks": None, "memory_mb": None, "exclusive": False}
    wish = Wish({**default_pool("p", "slurm"), "gres": gres}, resources | keys, flags)
    words = wish.flags(capacity.share(wish, partitions, [], Share()))
    return " ".join(word for word in words if not word.startswith(("--nodes", "--gres")))


@pytest.mark.parametrize(
    ("setup", "cpus", "memory"),
    [
        ({}, 16, 2000),
        ({"node": "CPUEfctv=60 MemSpecLimit=400"}, 14, 1900),
        ({"partitions": "big,old"}, 4, 400),
        ({"partitions": "big,old", "gpus": 8}, 64, 8000),
        ({"partition": "MaxCPUsPerNode=32"}, 8, 2000),
        ({"partition": "MaxMemPerCPU=100"}, 16, 1600),
        ({"config": "MaxMemPerNode=500"}, 16, 500),
        ({"config": "DefMemPerCPU=1000"}, 16, 2000),
        ({"config": "DefMemPerNode=3000"}, 16, 3000),
        ({"config": "DefMemPerNode=3000", "cpus": 1}, 1, None),
        ({"config": "JobDefaults=DefCpuPerGPU=4"}, None, 2000),
        ({"partition": "JobDefaults=DefMemPerGPU=10"}, 16, None),
        ({"partition": "SelectTypeParameters=CR_CORE"}, 16, None),
        ({"partition": "SelectTypeParameters=CR_CORE DefMemPerCPU=1000"}, 8, None),
        ({"partition": "OverSubscribe=EXCLUSIVE"}, None, 0),
        ({"partition": "OverSubscribe=EXCLUSIVE MaxMemPerCPU=100"}, None, 6400),
        ({"memory_mb": 0}, 16, 0),
        ({"cpus": 3}, 3, 2000),
        ({"gpus": 0}, None, None),
    ],
)
def test_the_share_fits_the_site(setup, cpus, memory):
    expected = [f"--cpus-per-task={cpus}"] * (cpus is not None) + [f"--mem={memory}M"] * (memory is not None)
    assert asked(**setup).split() == expected


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("-c4", "--ntasks-per-node=2 --mem=2000M"),
        ("--cpus-per-g=4", "--ntasks-per-node=2 --mem=2000M"),
        ("--mem-per-cpu=1G", "--ntasks-per-node=2 --cpus-per-task=3"),
        ("--hint=nomultithread", "--ntasks-per-node=2 --cpus-per-task=4 --mem=2000M"),
        ("--ntasks-per-gpu=2", "--cpus-per-task=4 --mem=2000M"),
        ("--gres=gpu:h100:4", "--ntasks-per-node=2 --cpus-per-task=16 --mem=4000M"),
        ("--exclusive", "--ntasks-per-node=2 --mem=0M"),
    ],
)
def test_the_suites_own_flag_wins(flag, expected):
    assert asked(flag, tasks=2) == expected


@pytest.mark.parametrize(
    ("flag", "cpus"), [("--gres=gpu:h100:2", 16), ("--nodelist=a1", 16), ("-Cold", 4), ("-C[old|new]", 4)]
)
def test_only_nodes_that_the_job_can_get_count(flag, cpus):
    assert f"--cpus-per-task={cpus} " in asked(flag, partitions="big,old")


LIMITS = """\
normal|||cpu=64||
debug||cpu=2|||
gpu|||||mem=1.50G
lab|||||cpu=40||
team||lab||normal||cpu=1|
team|me||normal|debug,normal|||
team|you||normal|normal|cpu=1||
"""


@pytest.mark.parametrize(
    ("qos", "also", "nodes", "most"),
    [("", [], 1, Share(40, None)), ("", ["gpu"], 4, Share(10, 1536)), ("debug", [], 1, Share(2, None))],
)
def test_only_the_limits_that_bind_this_job_count(qos, also, nodes, most):
    assert most_per_node(LIMITS, "me", "", qos, also, nodes) == most
