"""What can be known to be wrong with metrics and checks before any GPU time is spent."""

from collections.abc import Iterable
from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.metrics.formats import require_format
from slurmgate.model.config import ShardConfig


def check_before_submission(configs: Iterable[ShardConfig], suite_folder: Path | None) -> None:
    formats: dict[str, str] = {}
    baselines: dict[str, str] = {}
    for config in configs:
        formats |= {source["format"]: config["job"] for source in config["metrics"] if source["format"]}
        baselines |= {check["baseline"]: config["job"] for check in config["checks"] if check["baseline"]}
    problems = []
    for name, job in formats.items():
        try:
            require_format(name)
        except InputError as error:
            problems.append(f"job {job}: {error}")
    for name, job in baselines.items():
        from slurmgate.metrics.baseline.file import read_baseline

        try:
            read_baseline((suite_folder or Path()) / name)
        except InputError as error:
            problems.append(f"{error} (job {job})")
    if problems:
        raise InputError("\n".join(problems))
