"""Looks for a submission whose outcome was never heard."""

import json
import time
from collections.abc import Sequence

from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.events import Traced
from slurmgate.driver.core.submitting import has_settled
from slurmgate.driver.core.tries import Batch
from slurmgate.model.job_ref import JobRef
from slurmgate.schedulers.base import JobStatus


def trace(context: PoolContext, batch: Batch, named: Sequence[JobStatus]) -> None:
    """`named` are the jobs that bear the batch's name."""
    receipt = context.host.receipt(context.places.batch(batch.name))
    claimed = [] if receipt is None else _claimed(context, batch)
    accounted, now = None, time.monotonic()
    if has_settled(batch, now) and not named and not claimed:
        rows = context.slurm.account_by_name(batch.name, now - batch.at) if context.slurm else []
        accounted = None if rows is None else _parents(rows)
    context.tell(Traced(batch, receipt, _parents(named), claimed, accounted), now)


def _parents(statuses: Sequence[JobStatus]) -> list[JobRef]:
    return list(dict.fromkeys(status.job.parent for status in statuses))


def _claimed(context: PoolContext, batch: Batch) -> list[JobRef]:
    """A job that the controller has forgotten has still left its id behind."""
    claims = context.host.read_whole(f"{context.places.try_folder(live)}/claim" for live in batch.tries)
    claim = next((claim for claim in claims if claim is not None), None)
    if claim is None:
        return []
    try:
        return [JobRef(json.loads(claim)["job_id"] or batch.name).parent]
    except (ValueError, KeyError):
        return [JobRef(batch.name)]
