"""Writes a shard's record."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from slurmgate.driver.context import PoolContext, Run
from slurmgate.driver.core.tries import LiveTry, Shard
from slurmgate.driver.finish.record_masking import mask_record
from slurmgate.driver.finish.seal import evidence_digest
from slurmgate.files import write_atomically, write_json
from slurmgate.model import hostlist
from slurmgate.model.assignment import LaunchMode
from slurmgate.model.config import ShardConfig
from slurmgate.model.given import needs_of
from slurmgate.model.record import (
    CASES_NAME,
    RECORD_NAME,
    RECORD_VERSION,
    CaseResult,
    Record,
    Try,
    blank_record,
    can_be_allowed,
    timestamp,
)
from slurmgate.outdir.layout import CONTINUED_RECORD_NAME


def try_entry(context: PoolContext, live: LiveTry) -> Try:
    """Without its error."""
    final, result = live.final, live.agent.result
    seen = final or next(iter(live.slurm.live), None)
    job = next(iter(live.jobs), None)
    nodes = hostlist.whole(live.slurm.nodes, ",".join(result["nodes"]) if result else None)
    queue_wait_s, run_s = _wait_and_run(live)
    return Try(
        slurm_job_id=job.id if context.slurm and job and job.id[0].isdigit() else None,
        slurm_state=seen.state if context.slurm and seen else None,
        nodes=nodes,
        error=None,
        folder=live.folder.name,
        submitted_at=timestamp(context.state.epoch + live.batch.at),
        queue_wait_s=round(queue_wait_s, 3),
        run_s=round(run_s, 3),
    )


def stages_with(live: LiveTry, ended: Try) -> dict[str, float]:
    """Summed over the shard's tries."""
    own = {"prepare": live.notes.prepare_s, "submit": _queued_at(live) - live.batch.at}
    if live.batch.jobs:
        own["queue_wait"] = ended["queue_wait_s"]
    if live.started:
        own["run"] = ended["run_s"]
    if live.collecting_at and live.batch.jobs:
        own["collect"] = time.monotonic() - live.collecting_at
    earlier = live.shard.stages
    return {stage: round(earlier.get(stage, 0) + own.get(stage, 0), 3) for stage in {**earlier, **own}}


def make_record(
    context: PoolContext, shard: Shard, config: ShardConfig | None, tries: list[Try], stages: dict[str, float]
) -> Record:
    record = blank_record(context.run.manifest, shard.planned, shard.attempt)
    record["ci_job"] = context.run.caller.ci_job
    record.update({"runner": context.run.runner, "tries": tries, "stages": stages})
    record["duration_s"] = round(sum(stages.values()), 3)
    record["started_at"] = tries[0]["submitted_at"] if tries else timestamp(time.time())
    if tries:
        last = tries[-1]
        record.update({"slurm_job_id": last["slurm_job_id"], "slurm_state": last["slurm_state"]})
        record.update({"nodes": last["nodes"], "error": last["error"]})
    workload = config["workload"] if config else None
    container, power = (workload["container"], workload["power"]) if workload else (None, None)
    record["image"] = config["image"] if config else None
    record["labels"] = config["labels"] if config else record["labels"]
    record["decisions"] = {
        "launch_path": _launch_path(context, shard),
        "container": container["runtime"] if container else None,
        "power": power["source"] if power else None,
        "golden_acceptance_length": config["golden_acceptance_length"] if config else None,
        "excluded_nodes": [*context.pool["exclude"], *(shard.live.batch.excluded if shard.live else ())],
    }
    return record


def write_record(
    context: PoolContext,
    shard: Shard,
    record: Record,
    cases: Sequence[CaseResult] = (),
    *,
    is_final: bool = False,
) -> None:
    own = shard.assignment.warnings if shard.assignment else []
    record["warnings"] = [*own, *(warning for warning in record["warnings"] if warning not in own)]
    if not record["error"] and needs_of(context.run.manifest, record["job"]):
        from slurmgate.driver.finish.handover import given_to

        record["given"] = given_to(shard.folder, record)
    store_record(
        context.run, shard.folder, record, cases, is_final and shard.planned.get("allow_failure", False)
    )


def store_record(run: Run, folder: Path, record: Record, cases: Sequence[CaseResult], may_fail: bool) -> None:
    """The record comes last: whoever finds it finds the rest."""
    cases = mask_record(record, cases, run.masker)
    if not os.path.isdir(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if record["cases"] is not None:
        write_atomically(folder / CASES_NAME, "".join(json.dumps(case) + "\n" for case in cases))
    record["outcome"] = "failure" if record["error"] or not record["job_passed"] else "success"
    if may_fail and can_be_allowed(record["error"]):
        record["allow_failure"] = True
    name = CONTINUED_RECORD_NAME if run.nested else RECORD_NAME
    metrics = {"schema_version": RECORD_VERSION, "shard": record["shard"], "metrics": record["metrics"]}
    write_json(f"{folder}/metrics.json", metrics)
    record["artifacts"] = sorted(path for path in _files_below(f"{folder}/") if path != name)
    if record["outcome"] == "success" and "evidence_digest" not in record:
        with suppress(OSError):  # Then it cannot be reused.
            record["evidence_digest"] = evidence_digest(folder, record["artifacts"])
    write_json(f"{folder}/{name}", record)


def _queued_at(live: LiveTry) -> float:
    return live.batch.confirmed_at or live.batch.at


def _wait_and_run(live: LiveTry) -> tuple[float, float]:
    final, now = live.final, time.monotonic()
    queued_at = _queued_at(live)
    if not live.started:
        return max(0.0, now - queued_at) if live.batch.jobs else 0.0, 0.0
    if live.agent.result:
        turn = live.agent.result.get("turn")
        run_s = live.agent.result["duration_s"] + (turn["start_s"] if turn else 0)
    elif final and final.run_s is not None and not live.follows:
        run_s = final.run_s
    else:
        run_s = max(0.0, (live.slurm.over_at or now) - live.started_at) if live.started_at else 0.0
    if live.started_at and live.has_agent:
        return max(0.0, min(live.started_at, now - run_s) - queued_at), run_s
    return (final.queue_wait_s if final else None) or 0.0, run_s


def _launch_path(context: PoolContext, shard: Shard) -> str:
    style = shard.live.batch.mode if shard.live else shard.assignment.mode if shard.assignment else None
    if style and style.known_by_id:
        return "submit" if style is LaunchMode.COMMAND else "watch"
    if not context.slurm:
        return "local"
    return "sbatch_array" if shard.live and shard.live.batch.size > 1 else "sbatch"


def _files_below(top: str, prefix: str = "") -> Iterator[str]:
    """What os.walk would find, in a third of its time."""
    with suppress(OSError):
        for entry in list(os.scandir(top + prefix)):
            if entry.is_dir(follow_symlinks=False):
                yield from _files_below(top, f"{prefix}{entry.name}/")
            elif not (entry.is_symlink() and os.path.isdir(entry)):
                yield prefix + entry.name
