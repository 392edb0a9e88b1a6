"""A shard as a row of the status board."""

from slurmgate.driver.core.tries import LiveTry, Shard
from slurmgate.outdir.boards import Row


def row_of(shard: Shard, waiting_reason: str | None) -> Row:
    live, error = shard.live, shard.error
    if live:
        return _live_row(live)
    detail = f"{error['type']}: {error['message']}" if error else ""
    if shard.closed:
        last = shard.tries[-1]
        detail = detail or (f"on try {len(shard.tries)}" if len(shard.tries) > 1 else "")
        state = "failed" if error else "passed"
        return Row(
            shard.id, shard.attempt, state, detail, last["slurm_job_id"] or "", elapsed_s=last["run_s"]
        )
    if shard.tries:
        return Row(shard.id, shard.attempt, "retrying", detail)
    return Row(shard.id, shard.attempt, "failed" if error else "waiting", detail or waiting_reason or "")


def _live_row(live: LiveTry) -> Row:
    shard = live.shard
    job = next((job.id for job in live.jobs if job.id[0].isdigit()), "")
    if live.batch.jobs is None:
        return Row(shard.id, shard.attempt, "submitting", since=live.batch.at)
    since = live.started_at or live.batch.at
    if live.is_ending:
        return Row(
            shard.id, shard.attempt, "ending", live.imposed["type"] if live.imposed else "", job, since
        )
    if live.started:
        return Row(shard.id, shard.attempt, "running", live.slurm.nodes or "", job, since)
    reason = next((row.reason for row in live.slurm.live), "")
    return Row(shard.id, shard.attempt, "pending", reason, job, since)
