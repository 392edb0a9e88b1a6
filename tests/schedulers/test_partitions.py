"""Whether the reason that a job shows holds in all of its partitions."""

import pytest

from slurmgate.schedulers.slurm.capacity import Capacity
from slurmgate.schedulers.slurm.partitions import Asked, is_true_of_all

SITE = Capacity("""\
PartitionName=long AllowAccounts=ALL QoS=N/A MaxNodes=2 MaxTime=1-00:00:00 MinNodes=0 TotalNodes=8
PartitionName=short AllowAccounts=ALL QoS=N/A MaxNodes=4 MaxTime=00:05:00 MinNodes=0 TotalNodes=8
PartitionName=own AllowAccounts=lab QoS=own MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 TotalNodes=1
""")


@pytest.mark.parametrize(
    ("reason", "asked", "holds"),
    [
        ("PartitionTimeLimit", Asked("long,short", "30:00"), False),
        ("PartitionTimeLimit", Asked("long,short", "1-00:01:00"), True),
        ("PartitionTimeLimit", Asked("long,short", "2-00:00:00", least_time="1:00:00"), False),
        ("PartitionTimeLimit", Asked("short,own", "30:00", nodes="1"), False),
        ("PartitionTimeLimit", Asked("short,own", "30:00", nodes="2"), True),
        ("PartitionTimeLimit", Asked("short,hidden", "30:00"), False),
        ("PartitionNodeLimit", Asked("long,short", nodes="3"), False),
        ("PartitionNodeLimit", Asked("long,short", nodes="5"), True),
        ("QOSMaxWallDurationPerJobLimit", Asked("long,short"), True),
        ("QOSMaxWallDurationPerJobLimit", Asked("long,own"), False),
        ("AccountNotAllowed", Asked("long,own"), False),
        ("BadConstraints", Asked("long,short", priority="7"), False),
        ("BadConstraints", Asked("long,short", priority="0"), True),
        ("DependencyNeverSatisfied", Asked("long,own"), True),
    ],
)
def test_a_reason_counts_only_if_it_shuts_the_job_out_everywhere(reason, asked, holds):
    assert is_true_of_all(reason, asked, SITE.partitions(asked.partitions)) is holds
