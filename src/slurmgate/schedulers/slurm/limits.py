"""The CPUs and memory that accounting lets one job have. A job that asks for more would pend for ever."""

import re
from collections.abc import Collection

from slurmgate.schedulers.slurm.resources import Share, megabytes

# Each row ends with the limit for one node, after those for a whole job.
SHOW_LIMITS = r"""
sacctmgr -nP <<END
show qos format=Name,GrpTRES,MaxTRES,MaxTRESPU,MaxTRESPA,MaxTRESPerNode
show associations cluster=$1 format=Account,User,ParentName,DefaultQOS,QOS,GrpTRES,MaxTRES,MaxTRESPerNode
END
"""


def most_per_node(text: str, user: str, account: str, qos: str, also: Collection[str], nodes: int) -> Share:
    """`also` has the partitions' QOS. Without an `account`, each of the user's counts."""
    rows = [line.split("|") for line in text.splitlines()]
    associations = [row for row in rows if len(row) == 8]
    own = [row for row in associations if row[1] == user and account.lower() in ("", row[0])]
    accounts = {row[0]: row for row in associations if not row[1]}
    binding, above = [row[5:] for row in own], {row[0] for row in own}
    while above:  # A user's row has inherited the other limits.
        if parent := accounts.pop(above.pop(), None):
            binding.append([parent[5], ""])
            above.add(parent[2])
    defaults = [row[3] or (row[4] if "," not in row[4] else "normal") for row in own]
    names = {*also, *(qos.lower().split(",") if qos else defaults)}
    binding += [row[1:] for row in rows if len(row) == 6 and row[0] in names]
    cpus, memory = [], []
    for row in binding:
        for limits, parts in [*((each, nodes) for each in row[:-1]), (row[-1], 1)]:
            # Billing is the count of CPUs, unless the site gives weights.
            cpus += [int(most) // parts for most in re.findall(r"\b(?:cpu|billing)=(\d+)", limits)]
            memory += [megabytes(most) // parts for most in re.findall(r"\bmem=([^,]+)", limits)]
    return Share(min(cpus, default=None), min(memory, default=None))
