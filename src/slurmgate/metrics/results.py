"""The lines that a job appends to $SLURMGATE_RESULTS."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from slurmgate.metrics.values import InvalidResult, make_metric, shorten, to_label, to_number
from slurmgate.model.record import Metric

MAX_LINE = 2**24
_EXAMPLE = '{"metrics": {"latency_us": 12.5}, "labels": {"size": 8}}'


def read_objects(path: Path, *, killed: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """A JSON Lines file's objects by line. A writer that was killed may have torn the last."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), b""), 1):
            text = line.decode("utf-8-sig", "replace").strip()
            if not text:
                continue
            if len(line) == MAX_LINE:
                raise InvalidResult(f"the line is longer than {MAX_LINE >> 20} MiB", number)
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                if killed and not line.endswith(b"\n"):
                    return
                value = None
            if not isinstance(value, dict):
                raise InvalidResult(f"expected JSON such as {_EXAMPLE}, found {shorten(text)!r}", number)
            yield number, value


def read_results(path: Path, *, killed: bool, has_cases: bool) -> Iterator[Metric]:
    for number, line in read_objects(path, killed=killed):
        if has_cases and "id" in line:
            continue  # an answer, which the agent has already matched to its case
        if "metrics" not in line:
            raise InvalidResult(f'the line has no "metrics"; write it as {_EXAMPLE}', number)
        yield from line_metrics(line, number)


def line_metrics(line: Mapping[str, Any], number: int | None) -> list[Metric]:
    values, labels = line.get("metrics") or {}, line.get("labels") or {}
    if not isinstance(values, dict) or not isinstance(labels, dict):
        raise InvalidResult(f'"metrics" and "labels" must be objects, as in {_EXAMPLE}', number)
    labels = {name: to_label(value) for name, value in labels.items()}
    metrics = []
    for name, given in values.items():
        value = int(given) if isinstance(given, bool) else to_number(given)
        if value is None and given is not None:
            raise InvalidResult(f"the metric {name} is {shorten(json.dumps(given))}, not a number", number)
        metrics.append(make_metric(name, value, None, labels))
    return metrics
