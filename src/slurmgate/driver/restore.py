"""Picks up where the ledger says that earlier drivers stopped."""

from collections.abc import Mapping

from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.tries import Batch, LiveTry, Shard
from slurmgate.driver.launch.submitter import note_jobs
from slurmgate.outdir.ledger import Entry, Past
from slurmgate.schedulers.base import JobRef, JobStatus


def restore(site: PoolContext, shards: Mapping[str, Shard], past: Past) -> None:
    for shard in shards.values():
        for entry in past.ended.get((shard.id, site.attempt), ()):
            apply_ending(shard, entry)
    for name, intent in past.intents.items():
        if intent["attempt"] == site.attempt and any(shard in shards for shard, _ in intent["tries"]):
            batch = _restore_batch(intent, shards, past)
            site.batches[name] = batch
            if name in past.submitted:
                batch.job_names = past.submitted[name].get("job_names", {})
                batch.owed = dict(past.owed[name])
            if name in past.void or not batch.tries:
                site.retire(batch)
                continue
            for live in batch.tries:
                live.shard.live = live
            if name in past.submitted:
                note_jobs(site, batch, [JobRef(*job) for job in past.submitted[name]["jobs"]])
                rows = (JobStatus(**{**row, "job": JobRef(*row["job"])}) for row in past.seen[name])
                batch.tries[0].slurm.remember(rows)


def apply_ending(shard: Shard, entry: Entry) -> None:
    shard.tries.append(entry["try"])
    shard.stages, shard.error = entry["stages"], entry["try"]["error"]
    shard.retries_spent, shard.avoid = entry["spent"], entry["avoid"]
    shard.closed, shard.not_before = entry["retry_at"] is None, entry["retry_at"] or 0.0
    shard.live = None


def _restore_batch(intent: Entry, shards: Mapping[str, Shard], past: Past) -> Batch:
    batch = Batch(
        intent["name"], LaunchMode(intent["style"]), intent["at"], intent["excluded"], len(intent["tries"])
    )
    batch.endings, batch.records_calls = intent.get("endings"), intent.get("records_calls", False)
    for index, (shard_id, number) in enumerate(intent["tries"]):
        shard = shards.get(shard_id)
        if shard is None:
            batch.shared = True
        elif number > len(shard.tries) and (batch.name, shard_id) not in past.replaced:
            imposed = past.endings.get((shard_id, shard.attempt, number))
            batch.tries.append(LiveTry(shard, batch, index, number, imposed=imposed))
            batch.tries[-1].slurm.more_may_come = batch.mode is LaunchMode.COMMAND
            if batch.mode is LaunchMode.BARE_SCRIPT and shard.assignment and shard.assignment.script:
                batch.endings = batch.endings or shard.assignment.script.request.endings()  # an older ledger
    return batch
