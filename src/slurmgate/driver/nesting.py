"""A job that calls slurmgate again. The inner call leaves its record in the outer try, which continues it."""

import json
from pathlib import Path

from slurmgate.driver.launch import INNER_FOLDER
from slurmgate.driver.layout import CONTINUED_RECORD_NAME
from slurmgate.model.record import CASES_NAME, CaseCounts, CaseResult, Record, make_error
from slurmgate.reports.validation import BadRecordError, parse_record

WRAPPER_PREFIX = "batch_"


def continue_record(outer: Record, try_folder: Path, cases: list[CaseResult]) -> bool:
    """Folds the inner launches into the outer record, and says whether there were any."""
    paths = sorted((try_folder / INNER_FOLDER).glob(f"*/shards/*/attempt-*/{CONTINUED_RECORD_NAME}"))
    if not paths:
        return False
    inner = []
    for path in paths:
        try:
            inner.append(
                _relocated(parse_record(path.read_bytes()), path.parent.relative_to(try_folder.parent))
            )
        except BadRecordError as problem:
            outer["error"] = outer["error"] or make_error("collect", "NoRecord", f"an inner record {problem}")
        if (listed := path.with_name(CASES_NAME)).exists():
            cases += map(json.loads, listed.read_text("utf-8").splitlines())
    if inner:
        _fold(outer, inner)
    return True


def _fold(outer: Record, inner: list[Record]) -> None:
    main = next((record for record in inner if record["error"]), inner[-1])
    wrapper_error, error = outer["error"], main["error"]
    # A wrapper that merely passed the failure on adds nothing; one that was ended from outside is the cause.
    passed_on = wrapper_error is None or wrapper_error["type"] in (
        "JobFailed",
        "CheckFailed",
        "ResultInvalid",
    )
    if error and passed_on:
        outer["error"] = error
    outer["job_passed"] = all(record["job_passed"] for record in inner) and (
        outer["job_passed"] or bool(error and passed_on)
    )
    outer["batch_job_id"] = outer["slurm_job_id"]
    if main["slurm_job_id"]:
        outer.update({"slurm_job_id": main["slurm_job_id"], "slurm_state": main["slurm_state"]})
        outer["nodes"] = main["nodes"]
    outer["stages"] = {**{WRAPPER_PREFIX + name: s for name, s in outer["stages"].items()}, **main["stages"]}
    outer["decisions"] = main["decisions"]
    outer["image"] = main["image"] or outer["image"]
    outer["labels"] = {**main["labels"], **outer["labels"]}
    outer["point"] = outer["point"] or (main["point"] if len(inner) == 1 else {})
    outer["metrics"] = [metric for metric in outer["metrics"] if metric["name"] != "duration_s"]
    for record in inner:
        own = {"shard": record["shard"]} if len(inner) > 1 else {}
        outer["metrics"] += [
            {**metric, "labels": {**own, **metric["labels"]}} for metric in record["metrics"]
        ]
        outer["checks"] += [{**check, "labels": {**own, **check["labels"]}} for check in record["checks"]]
        outer["environment"].update(record["environment"])
        outer["warnings"] += record["warnings"]
        outer["cases"] = _sum(outer["cases"], record["cases"])


def _sum(one: CaseCounts | None, other: CaseCounts | None) -> CaseCounts | None:
    if one is None or other is None:
        return one or other
    return CaseCounts(
        requested=one["requested"] + other["requested"],
        ok=one["ok"] + other["ok"],
        unsupported=one["unsupported"] + other["unsupported"],
        error=one["error"] + other["error"],
        missing=one["missing"] + other["missing"],
    )


def _relocated(record: Record, folder: Path) -> Record:
    if record["error"] and record["error"]["evidence"]:
        record["error"]["evidence"] = f"{folder}/{record['error']['evidence']}"
    return record
