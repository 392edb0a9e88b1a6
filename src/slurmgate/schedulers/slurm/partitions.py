"""A job that waits in several partitions shows the reason of whichever Slurm looked at last."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from slurmgate.schedulers.slurm.capacity import Fields

# A reason is true of every partition if they agree on the settings that it comes from.
_COMES_FROM = {
    "DependencyNeverSatisfied|InvalidQOS": (),
    "(QOS|Assoc)(Max|Min).*": ("QoS",),
    "AccountNotAllowed": ("AllowAccounts", "DenyAccounts"),
    "QOSNotAllowed": ("AllowQos", "DenyQos"),
    "MaxMemPerLimit": ("MaxMemPerNode", "MaxMemPerCPU"),
}


class Asked(NamedTuple):
    """What squeue prints for `commands.ASKED_FIELDS`."""

    partitions: str = ""
    time: str = ""
    least_time: str = ""
    nodes: str = ""
    priority: str = ""


def is_true_of_all(reason: str, asked: Asked, partitions: Sequence[Fields]) -> bool:
    if reason == "BadConstraints" and asked.priority == "0":  # Slurm has given up on it.
        return True
    if len(partitions) < len(set(asked.partitions.split(","))):  # One is hidden from this user.
        return False
    for pattern, names in _COMES_FROM.items():
        if re.fullmatch(pattern, reason):
            return len({tuple(map(one.get, names)) for one in partitions}) == 1
    return all(_shuts_out(one, asked, reason) for one in partitions)


def _shuts_out(partition: Fields, asked: Asked, reason: str) -> bool:
    """A QOS can lift either limit, so only the one that Slurm has named counts."""
    nodes = int(asked.nodes) if asked.nodes.isdecimal() else None
    if nodes and nodes > _number(partition.get("TotalNodes", "")):
        return True
    if nodes and reason == "PartitionNodeLimit":
        return not int(partition.get("MinNodes", 0)) <= nodes <= _number(partition.get("MaxNodes", ""))
    wanted_s = _seconds(asked.least_time) or _seconds(asked.time)
    return reason == "PartitionTimeLimit" and wanted_s > (_seconds(partition.get("MaxTime", "")) or math.inf)


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else math.inf


def _seconds(text: str) -> float:
    """0 where it is not set."""
    if text == "UNLIMITED":
        return math.inf
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    parts = found.groups("0") if found else "0000"
    return sum(int(part) * size for part, size in zip(parts, (86400, 3600, 60, 1), strict=True))
