"""What can be known to be wrong with metrics and checks before any GPU time is spent."""

from collections.abc import Iterable
from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.metrics.formats import require_format
from slurmgate.model.config import Check, ShardConfig


def check_before_submission(configs: Iterable[ShardConfig], suite_folder: Path | None) -> None:
    formats: dict[str, str] = {}
    baselines: dict[tuple[str, str, str], Check] = {}
    for config in configs:
        formats |= {source["format"]: config["job"] for source in config["metrics"] if source["format"]}
        for check in config["checks"]:
            if check["baseline"]:
                baselines[config["job"], check["baseline"], check["metric"]] = check
    problems = []
    for name, job in formats.items():
        try:
            require_format(name)
        except InputError as error:
            problems.append(f"job {job}: {error}")
    for (job, _, _), check in baselines.items():
        from slurmgate.metrics.baseline.compare import load_for

        try:
            load_for(check, suite_folder)
        except InputError as error:
            problems.append(f"{error} (job {job})")
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
