"""Settles submissions whose outcome was never heard: adopt the job, or be sure that there is none."""

import json
import time
from collections.abc import Sequence

from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.tries import Batch
from slurmgate.driver.launch.submitter import Submitter
from slurmgate.hosts.host import Unreachable
from slurmgate.schedulers.base import JobRef, JobStatus
from slurmgate.schedulers.slurm.replies import read_sbatch

# A controller that has been frozen works through its backlog in no order: one look is not enough.
SETTLE_S = 2.0
_HUNG = "an earlier sbatch"


def settle_doubt(site: PoolContext, submitter: Submitter, batch: Batch, named: Sequence[JobStatus]) -> None:
    """`named` are the jobs that bear the batch's name."""
    receipt = site.host.receipt(site.places.batch(batch.name))
    if receipt is None:
        _await_submission(site, submitter, batch, named)
        return
    site.outages.end(_HUNG)
    if batch.mode is LaunchMode.COMMAND and _claim_of(site, batch) is not None:
        return  # It has run, and its calls tell the rest.
    said = batch.said or read_sbatch(None, receipt)
    if said.certain and not any(live.started for live in batch.tries):  # A refusal can leave a job record.
        submitter.hear(batch, said)
    elif jobs := _parents(named) or _claimed(site, batch) or ([said.job] if said.job else []):
        submitter.adopt(batch, jobs[:1])
    elif missing_for_long(batch):
        if jobs := _accounted(site, batch):
            submitter.adopt(batch, jobs[:1])
        elif batch.said or receipt:
            submitter.hear(batch, said)
        else:  # The driver was killed before sbatch ran.
            submitter.void(batch)


def _await_submission(
    site: PoolContext, submitter: Submitter, batch: Batch, named: Sequence[JobStatus]
) -> None:
    """An earlier driver's sbatch, or a submit command, still runs."""
    if batch.mode is LaunchMode.COMMAND:  # The agent bounds it, with `stall`.
        return
    if named:
        site.outages.end(_HUNG)
        submitter.adopt(batch, _parents(named)[:1])
    else:
        site.outages.begin(_HUNG, Unreachable(f"it still holds {site.places.batch(batch.name)}/receipt"))


def missing_for_long(batch: Batch) -> bool:
    batch.missing_since = batch.missing_since or time.monotonic()
    return time.monotonic() - batch.missing_since >= SETTLE_S


def _parents(statuses: Sequence[JobStatus]) -> list[JobRef]:
    return list(dict.fromkeys(status.job.parent for status in statuses))


def _claim_of(site: PoolContext, batch: Batch) -> bytes | None:
    claims = site.host.read_whole(f"{site.places.try_folder(live)}/claim" for live in batch.tries)
    return next((claim for claim in claims if claim is not None), None)


def _claimed(site: PoolContext, batch: Batch) -> list[JobRef]:
    """A job that the controller has forgotten has still left its id behind."""
    claim = _claim_of(site, batch)
    if claim is None:
        return []
    try:
        return [JobRef(json.loads(claim)["job_id"] or batch.name).parent]
    except (ValueError, KeyError):
        return [JobRef(batch.name)]


def _accounted(site: PoolContext, batch: Batch) -> list[JobRef]:
    return _parents(site.slurm.account_by_name(batch.name, time.time() - batch.at)) if site.slurm else []
