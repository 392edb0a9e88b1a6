"""Made-up manifests and records, laid out as a run leaves them."""

import json
from pathlib import Path
from typing import Any

from slurmgate.model.manifest import Manifest, PlannedShard
from slurmgate.model.record import Error, Record, blank_record, timestamp

START = 1_780_000_000


def planned(shard_id: str, job: str = "bench", **changes: Any) -> PlannedShard:
    shard = {"id": shard_id, "job": job, "pool": "h100", "point": {}, "labels": {}, "chunk": None}
    return shard | {"cases": None, "checks": 0, "nodes": 1, "gpus": 8, "priority": 0} | changes


def manifest_of(*shards: PlannedShard, **changes: Any) -> Manifest:
    return {
        "schema_version": 1,
        "producer": "slurmgate 0",
        "project": "acme/kernels",
        "run_id": "4711",
        "source_sha": "9f2c41d7be03" + "0" * 28,
        "suite": "nightly",
        "recipe": "ci/nightly.yaml",
        "suite_digest": "0" * 64,
        "badge_label": "nightly",
        "selection": {"select": [], "set": {}, "pool": None, "pools_file": None, "variables": {}},
        "jobs": {shard["job"]: {"description": None, "excluded_cases": 0} for shard in shards},
        "shards": list(shards),
    } | changes


def metric(name: str, value: float | None, unit: str | None = None, **labels: Any) -> dict[str, Any]:
    return {"name": name, "value": value, "unit": unit, "labels": labels}


def check(name: str, value: float, passed: bool | None, reason: str = "") -> dict[str, Any]:
    return {"metric": name, "labels": {}, "value": value, "passed": passed, "kind": "range", "reason": reason}


def counts(ok: int = 0, unsupported: int = 0, error: int = 0, missing: int = 0) -> dict[str, int]:
    answers = {"ok": ok, "unsupported": unsupported, "error": error, "missing": missing}
    return {"requested": sum(answers.values()), **answers}


def case(name: str, status: str = "ok", message: str | None = None) -> dict[str, Any]:
    return {"id": name, "name": name, "status": status, "message": message, "duration_s": 0.5}


def one_try(
    error: Error | None = None, *, at: float = 0, wait: float = 60, run: float = 450
) -> dict[str, Any]:
    return {
        "slurm_job_id": "101",
        "slurm_state": "FAILED" if error else "COMPLETED",
        "nodes": "gpu-01",
        "error": error,
        "folder": "try-1",
        "submitted_at": timestamp(START + at),
        "queue_wait_s": wait,
        "run_s": run,
    }


def record_of(
    manifest: Manifest, shard: PlannedShard, error: Error | None = None, *, attempt: int = 1, **changes: Any
) -> Record:
    tries = changes.get("tries") or [one_try(error)]
    last = tries[-1]
    return (
        blank_record(manifest, shard, attempt)
        | {"outcome": "failure" if error else "success", "job_passed": error is None, "error": error}
        | {"tries": tries, "stages": {"queue_wait": last["queue_wait_s"], "run": last["run_s"]}}
        | {key: last[key] for key in ("slurm_job_id", "slurm_state", "nodes")}
        | changes
    )


def store(out: Path, record: Record, *, log: str | None = None, cases: list[Any] | None = None) -> Path:
    """Returns the record's folder. The log becomes `try-1/run.log`."""
    folder = out / "shards" / record["shard"] / f"attempt-{record['run_attempt']}"
    (folder / "try-1").mkdir(parents=True, exist_ok=True)
    (folder / "job_event.json").write_text(json.dumps(record))
    if log is not None:
        (folder / "try-1/run.log").write_bytes(log.encode(errors="replace"))
    if cases is not None:
        (folder / "cases.jsonl").write_text("".join(json.dumps(one) + "\n" for one in cases))
    return folder
