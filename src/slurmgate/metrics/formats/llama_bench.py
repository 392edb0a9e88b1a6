"""llama.cpp's `llama-bench`, with `-o md`, `json`, `jsonl` or `csv`."""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from slurmgate.metrics.documents import is_json, objects
from slurmgate.metrics.formats import Format
from slurmgate.metrics.formats.varying import drop_constant_labels
from slurmgate.metrics.text import lines
from slurmgate.metrics.values import make_metric, text_label, to_label, to_number
from slurmgate.model.record import Metric

NAME = "tokens_per_second"
_NOT_SETTINGS = re.compile(r"(avg|stddev|samples)_(ns|ts)|test_time|n_(prompt|gen|depth)|t/s|test")


def _parse(path: Path) -> Iterator[Metric]:
    return drop_constant_labels(_metrics(path), keep=("test",))


def _metrics(path: Path) -> Iterator[Metric]:
    found = False
    for metric in () if is_json(path) else _printed(path):
        found = True
        yield metric
    if not found:
        yield from (_from_fields(fields) for _, fields in objects(path) if "avg_ts" in fields)


def _printed(path: Path) -> Iterator[Metric]:
    table: list[str] = []
    columns: list[str] = []
    for line in lines(path):
        if line.text.lstrip().startswith("|"):
            cells = [cell.strip() for cell in line.text.split("|")[1:-1]]
            if "t/s" in cells and "test" in cells:
                table = cells
            elif table and len(cells) == len(table) and line.text.strip("|-: "):
                row = dict(zip(table, cells, strict=True))
                test = re.sub(r"(pp|tg) ", r"\1", row["test"])  # old versions wrote "pp 512"
                settings = {column: text_label(cell) for column, cell in row.items()}
                yield _metric(test, row["t/s"].partition("±")[0], settings)
        elif line.text.startswith("build_commit,"):
            columns = line.text.split(",")
        elif columns and line.text.startswith('"') and line.text.endswith('"'):
            cells = next(csv.reader([line.text]))
            if len(cells) == len(columns):
                yield _from_fields(dict(zip(columns, map(text_label, cells), strict=True)))


def _from_fields(fields: Mapping[str, Any]) -> Metric:
    parts = [f"{kind}{fields[key]}" for kind, key in (("pp", "n_prompt"), ("tg", "n_gen")) if fields.get(key)]
    depth = f" @ d{fields['n_depth']}" if fields.get("n_depth") else ""
    return _metric("+".join(parts) + depth, fields["avg_ts"], fields)


def _metric(test: str, value: object, fields: Mapping[str, Any]) -> Metric:
    settings = {name: to_label(field) for name, field in fields.items() if not _NOT_SETTINGS.fullmatch(name)}
    return make_metric(NAME, to_number(value), "tok/s", {"test": test, **settings})


FORMAT = Format(_parse, lambda name: "higher" if name == NAME else None)
