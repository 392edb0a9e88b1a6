"""A `share` that saves nothing, as another variable changes along with its axes."""

from collections.abc import Iterator, Sequence

from slurmgate.model.manifest import PlannedShard
from slurmgate.suite.sections import Job


def unshared(job: Job, name: str, shards: Sequence[PlannedShard]) -> Iterator[str]:
    if job.share is None:
        return
    axes, others, groups = job.share.axes, set[tuple[str, object]](), set()
    for shard in shards:
        rest = frozenset(item for item in shard["point"].items() if item[0] not in axes)
        if (group := (shard["pool"], shard["chunk"], rest)) in groups:
            return
        groups.add(group)
        others |= rest
    if len({tuple(map(shard["point"].get, axes)) for shard in shards}) > 1:
        names = [variable for variable, _ in others]
        differing = ", ".join(f"`{one}`" for one in sorted(set(names)) if names.count(one) > 1)
        yield (
            f"{job.share.place}: no two shards of the job {name} share an allocation, "
            f"as they also differ in {differing or 'their other variables'}. Add what may differ to `share`"
        )
