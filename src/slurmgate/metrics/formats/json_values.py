"""Any JSON or JSON Lines: every number is a metric, named by its keys."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from slurmgate.metrics.documents import documents
from slurmgate.metrics.formats import Format
from slurmgate.metrics.formats.rows import is_label, step_key, step_label
from slurmgate.metrics.results import line_metrics
from slurmgate.metrics.values import Labels, make_metric, to_number
from slurmgate.model.record import Metric


def _parse(path: Path) -> Iterator[Metric]:
    found = documents(path)
    start = list(islice(found, 2))
    are_rows = len(start) > 1 or path.suffix in (".jsonl", ".ndjson")
    for number, document in chain(start, found):
        if isinstance(document, dict) and document.keys() == {"metrics", "labels"}:
            yield from line_metrics(document, number)
        else:
            yield from _walk(document, "", {}, is_row=are_rows)


def _walk(value: Any, name: str, labels: Labels, *, is_row: bool = False) -> Iterator[Metric]:
    if isinstance(value, dict):
        step = step_key(value)
        labels = labels | (step_label(value[step]) if step else {}) | (_texts(value) if is_row else {})
        for key, item in value.items():
            if key != step:
                yield from _walk(item, f"{name}.{key}" if name else key, labels)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            position: Labels = {} if isinstance(item, dict) else {"index": index}
            yield from _walk(item, name, labels | position, is_row=True)
    elif name and (value is None or to_number(value) is not None):
        yield make_metric(name, to_number(value), None, labels)


def _texts(row: dict[str, Any]) -> Labels:
    texts = {key: value for key, value in row.items() if isinstance(value, str)}
    return {key: text for key, text in texts.items() if to_number(text) is None and is_label(text)}


FORMAT = Format(_parse)
