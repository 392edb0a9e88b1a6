"""The form of a baseline file."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

from slurmgate.errors import InputError
from slurmgate.metrics.reading.documents import syntax_problem, without_repeats
from slurmgate.metrics.reading.text import open_text
from slurmgate.metrics.values import Labels, matches, shorten, to_number
from slurmgate.model.config import Better, Scalar, Tolerance

BASELINE_VERSION = 1
MAX_BYTES = 2**26
DEFAULT_WITHIN = "10%"


class Entry(TypedDict, total=False):
    """Has a `value` or `steps`. Without `job`, `pool` or a variable of `point`, it holds for all."""

    job: str
    pool: str
    point: Labels
    metric: str
    labels: Labels
    within: str | float
    better: Better
    compare: Literal["each", "mean"]
    note: str
    runs: int
    value: float
    steps: dict[str, float]


@dataclass(frozen=True)
class Baseline:
    document: dict[str, Any]
    by_metric: dict[str, list[Entry]]


def read_baseline(path: Path) -> Baseline:
    """Shared between shards: callers leave it unchanged."""
    try:
        status = path.stat()
        if status.st_size > MAX_BYTES:
            raise InputError(f"{path}: a baseline may have at most {MAX_BYTES >> 20} MiB")
        return _read(path, status.st_mtime_ns, status.st_size)
    except FileNotFoundError:
        remedy = "make it with `slurmgate baseline`, from a run without the check"
        raise InputError(f"{path}: there is no such baseline; {remedy}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the baseline: {error.strerror}") from None


def is_toolbox(document: Mapping[str, Any]) -> bool:
    return "schema_version" not in document and "loss_values" in document


def parse_tolerance(given: object) -> Tolerance | None:
    relative = isinstance(given, str) and given.strip().endswith("%")
    amount = to_number(str(given).strip()[:-1] if relative else given)
    if amount is None or not 0 <= amount < math.inf:
        return None
    return Tolerance(amount=amount / 100 if relative else amount, relative=relative)


def applies(entry: Entry, job: str, pool: str, point: Mapping[str, Scalar]) -> bool:
    return (
        entry.get("job", job) == job
        and entry.get("pool", pool) == pool
        and matches(point, entry.get("point", {}))
    )


def specificity(entry: Entry) -> int:
    return ("job" in entry) + ("pool" in entry) + len(entry.get("point", {}))


@lru_cache(maxsize=32)
def _read(path: Path, *_version: int) -> Baseline:
    try:
        with open_text(path) as file:
            document = json.load(file, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: the baseline is not JSON: {syntax_problem(error)}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: the baseline cannot be read: {error}") from None
    if problems := _file_problems(document):
        raise InputError("\n".join(f"{path}: {problem}" for problem in problems[:20]))
    by_metric: dict[str, list[Entry]] = {}
    for entry in [] if is_toolbox(document) else document["entries"]:
        by_metric.setdefault(entry["metric"], []).append(cast(Entry, entry))
    return Baseline(document, by_metric)


def _file_problems(document: Any) -> list[str]:
    if isinstance(document, dict) and is_toolbox(document):
        return _toolbox_problems(document)
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > BASELINE_VERSION:
        return [
            f"the baseline has version {version}, and this slurmgate reads {BASELINE_VERSION}; upgrade it"
        ]
    if version != BASELINE_VERSION or not isinstance(document.get("entries"), list):
        return [f'expected {{"schema_version": {BASELINE_VERSION}, "entries": [...]}}']
    problems = _key_problems(document, _FILE_KEYS)
    for number, entry in enumerate(document["entries"], 1):
        problems += [f"entry {number}: {problem}" for problem in _entry_problems(entry)]
    return problems


def _entry_problems(entry: Any) -> list[str]:
    if not isinstance(entry, dict):
        return ["expected an object"]
    problems = _key_problems(entry, _ENTRY_KEYS)
    if "metric" not in entry or ("value" in entry) == ("steps" in entry):
        problems.append('it needs "metric", and either "value" or "steps"')
    return problems


def _key_problems(mapping: dict[str, Any], rules: Mapping[str, "_Rule"]) -> list[str]:
    problems = []
    for key, value in mapping.items():
        if key not in rules:
            problems.append(f"unknown key {key!r}; the keys are {', '.join(rules)}")
        elif not rules[key][0](value):
            problems.append(f"{key} is {shorten(json.dumps(value))}; expected {rules[key][1]}")
    return problems


def _toolbox_problems(document: dict[str, Any]) -> list[str]:
    problems = [
        f"{key} has to be a list of numbers"
        for key in ("loss_values", "step_times")
        if not (isinstance(document.get(key), list) and document[key] and all(map(_is_finite, document[key])))
    ]
    problems += [
        f"{key} has to be a whole number"
        for key in ("start_step", "step_interval")
        if not isinstance(document.get(key), int)
    ]
    if not _is_finite(document.get("e2e_time_seconds")):
        problems.append("e2e_time_seconds has to be a number")
    return problems


def _is_finite(value: object) -> bool:
    number = None if isinstance(value, str) else to_number(value)
    return number is not None and math.isfinite(number)


def _is_labels(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str | int | float) for item in value.values())


def _is_series(value: object) -> bool:
    if not isinstance(value, dict) or not value:
        return False
    return all(_is_finite(to_number(step)) and _is_finite(item) for step, item in value.items())


_Rule = tuple[Callable[[Any], bool], str]
_TEXT: _Rule = (lambda value: isinstance(value, str), "text")
_LABELS: _Rule = (_is_labels, 'an object such as {"size": 8}')
_WITHIN: _Rule = (lambda value: parse_tolerance(value) is not None, 'a tolerance such as 0.01 or "10%"')
_ANY: _Rule = (lambda value: True, "")
_FILE_KEYS = {"schema_version": _ANY, "note": _TEXT, "within": _WITHIN, "entries": _ANY}
_ENTRY_KEYS: dict[str, _Rule] = {
    "job": _TEXT,
    "pool": _TEXT,
    "point": _LABELS,
    "metric": _TEXT,
    "labels": _LABELS,
    "within": _WITHIN,
    "better": (lambda value: value in ("higher", "lower"), "higher or lower"),
    "compare": (lambda value: value in ("each", "mean"), "each or mean"),
    "note": _TEXT,
    "runs": (_is_finite, "a number"),
    "value": (_is_finite, "a finite number"),
    "steps": (_is_series, 'finite numbers by step, such as {"100": 2.5}'),
}
