"""Any JSON or JSON Lines: every number is a metric, named by its keys."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from slurmgate.metrics.admissions import FIELDS, admitted_failure
from slurmgate.metrics.formats import Format
from slurmgate.metrics.formats.rows import is_label, row_failure, step_key, step_label
from slurmgate.metrics.owed import Excuse, Row
from slurmgate.metrics.reading.documents import documents, is_json
from slurmgate.metrics.results import line_with_row
from slurmgate.metrics.values import Admitted, InvalidResult, Labels, make_metric, to_number
from slurmgate.model.record import Metric

_MAX_NAMES = 100_000
_STARTING = re.compile(r"\b(?:loading|starting|not ready)\W*$", re.IGNORECASE)  # a polled server's reply
_LEVELS = frozenset(("level", "levelname", "log.level", "severity"))


def _parse(path: Path) -> Iterator[Metric | Row]:
    # Text under a key that holds a number elsewhere, such as "n/a", is a bad value and no label.
    numeric: set[str] = set()
    with suppress(InvalidResult):
        for metric in _metrics(path, ()):
            if not isinstance(metric, Row) and metric["value"] is not None and len(numeric) < _MAX_NAMES:
                numeric.add(metric["name"])
    return _metrics(path, numeric)


def _metrics(path: Path, numeric: Collection[str]) -> Iterator[Metric | Row]:
    found = documents(path) if is_json(path) else _heeding_failures(documents(path))
    are_rows = path.suffix in (".jsonl", ".ndjson")
    start = list(islice(found, 0 if are_rows else 2))
    are_rows |= len(start) > 1
    for number, document in chain(start, found):
        if isinstance(document, dict) and document.keys() == {"metrics", "labels"}:
            yield from line_with_row(document, number)
            continue
        yield from _Document(number, numeric).walk(document, "", {}, is_row=are_rows)
        is_whole_file = not are_rows and isinstance(document, dict) and is_json(path)
        if is_whole_file and (failure := admitted_failure(document)):
            raise Admitted(f"the result calls itself failed: {failure}", number, document)


def _heeding_failures(found: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """An object in a log that calls itself failed speaks for the whole, unless it is one more row.

    A logger's record may tell of what the program got over, so it counts only as the last word.
    """
    keys: set[str] = set()  # of the objects that hold results
    failures: dict[frozenset[str], InvalidResult] = {}  # by their keys
    last_word: dict[frozenset[str], InvalidResult] = {}
    for number, document in found:
        last_word = {}
        for item in document if isinstance(document, list) else [document]:
            if not isinstance(item, dict):
                continue
            if failure := admitted_failure(item):
                problem = InvalidResult(f"the result calls itself failed: {failure}", number)
                if not _LEVELS.isdisjoint(map(str.lower, item)) or (not keys and _is_starting(item)):
                    last_word[frozenset(item)] = problem
                elif len(failures) < _MAX_NAMES:
                    failures.setdefault(frozenset(item), problem)
            elif len(keys) < _MAX_NAMES and _has_number(item):
                keys.update(item)
        yield number, document
    for own, problem in (failures | last_word).items():
        if keys and keys & own <= FIELDS:
            raise problem


def _is_starting(reply: dict[str, Any]) -> bool:
    return reply.keys() == {"error"} and bool(_STARTING.search(str(reply["error"])))


def _has_number(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_number, value.values() if isinstance(value, dict) else value))
    return to_number(value) is not None


class _Document(NamedTuple):
    line_number: int
    numeric: Collection[str]

    def walk(self, value: Any, name: str, labels: Labels, *, is_row: bool) -> Iterator[Metric | Row]:
        if is_row and not isinstance(value, dict | list):
            yield Row(self.line_number, frozenset(), labels, group=name)
        if isinstance(value, dict):
            yield from self._object(value, name, labels, is_row=is_row)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                position: Labels = {} if isinstance(item, dict) else {"index": index}
                yield from self.walk(item, name, labels | position, is_row=True)
        elif name and (value is None or name in self.numeric or to_number(value) is not None):
            yield make_metric(name, to_number(value), None, labels)

    def _object(
        self, value: dict[str, Any], name: str, labels: Labels, *, is_row: bool
    ) -> Iterator[Metric | Row]:
        step, prefix = step_key(value), f"{name}." if name else ""
        labels = labels | (step_label(value[step]) if step else {})
        if is_row:
            labels |= {
                key: item for key, item in value.items() if _names(item) and prefix + key not in self.numeric
            }
        found: Iterable[Metric | Row] = chain.from_iterable(
            self.walk(item, prefix + key, labels, is_row=False) for key, item in value.items() if key != step
        )
        failure = row_failure(value)
        if is_row or failure:
            found = list(found)
            names = frozenset(metric["name"] for metric in found if not isinstance(metric, Row))
            # A training log gives some numbers only now and then.
            excuse = Excuse.ANY_NUMBER if step or "epoch" in value else Excuse.OTHER_NUMBER
            fields = frozenset(prefix + key for key in value)
            yield Row(self.line_number, names, labels, excuse, group=name, fields=fields, failure=failure)
        yield from found


def _names(value: object) -> bool:
    return isinstance(value, str) and to_number(value) is None and is_label(value)


FORMAT = Format(_parse)
