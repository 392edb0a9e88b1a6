"""Any JSON or JSON Lines: every number is a metric, named by its keys."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from slurmgate.metrics.documents import documents
from slurmgate.metrics.formats import Format
from slurmgate.metrics.formats.rows import is_label, step_key, step_label
from slurmgate.metrics.results import line_metrics
from slurmgate.metrics.values import InvalidResult, Labels, make_metric, to_number
from slurmgate.model.record import Metric

_MAX_NAMES = 100_000


def _parse(path: Path) -> Iterator[Metric]:
    # Text under a key that holds a number elsewhere, such as "n/a", is a bad value and no label.
    numeric: set[str] = set()
    with suppress(InvalidResult):
        for metric in _metrics(path, ()):
            if metric["value"] is not None and len(numeric) < _MAX_NAMES:
                numeric.add(metric["name"])
    return _metrics(path, numeric)


def _metrics(path: Path, numeric: Collection[str]) -> Iterator[Metric]:
    found = documents(path)
    are_rows = path.suffix in (".jsonl", ".ndjson")
    start = list(islice(found, 0 if are_rows else 2))
    for number, document in chain(start, found):
        if isinstance(document, dict) and document.keys() == {"metrics", "labels"}:
            yield from line_metrics(document, number)
        else:
            yield from _walk(document, "", {}, numeric, is_row=are_rows or len(start) > 1)


def _walk(
    value: Any, name: str, labels: Labels, numeric: Collection[str], *, is_row: bool
) -> Iterator[Metric]:
    if isinstance(value, dict):
        step, prefix = step_key(value), f"{name}." if name else ""
        labels = labels | (step_label(value[step]) if step else {})
        if is_row:
            labels |= {
                key: item for key, item in value.items() if _names(item) and prefix + key not in numeric
            }
        for key, item in value.items():
            if key != step:
                yield from _walk(item, prefix + key, labels, numeric, is_row=False)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            position: Labels = {} if isinstance(item, dict) else {"index": index}
            yield from _walk(item, name, labels | position, numeric, is_row=True)
    elif name and (value is None or name in numeric or to_number(value) is not None):
        yield make_metric(name, to_number(value), None, labels)


def _names(value: object) -> bool:
    return isinstance(value, str) and to_number(value) is None and is_label(value)


FORMAT = Format(_parse)
