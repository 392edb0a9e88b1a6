"""nccl-tests and rccl-tests."""

import re
from collections.abc import Iterator
from pathlib import Path

from slurmgate.metrics.formats import Format
from slurmgate.metrics.formats.varying import drop_constant_labels
from slurmgate.metrics.text import lines
from slurmgate.metrics.values import InvalidResult, Labels, make_metric, to_number
from slurmgate.model.config import Better
from slurmgate.model.record import Metric

_ROW = re.compile(r"\s*(\d+) +\d+ +([a-z]\w*) +(?:([a-z]\w*) +)?(.*?)(?: +\d{4}-\d\d-\d\d[ T][\d:.]+)?")
_HEADER = re.compile(r"\s*# +size +count .*?(root)? +((?:cpu)?time .*?)(?: +timestamp)?")
_COLLECTIVE = re.compile(r"# Collective test starting: (\S+)")
_AVERAGE = re.compile(r"# Avg bus bandwidth *: *(\S+)")
_VERDICT = re.compile(r"# Out of bounds values *: *(\d+) *(\w*)")
_LONGEST_ROW = 1000
_USUAL = ["time", "algbw", "busbw", "#wrong"] * 2
# The `error` column of old versions is a rounding difference, not a count.
_COLUMNS = {
    "time": ("time_us", "us"),
    "cputime": ("time_us", "us"),
    "algbw": ("algbw", "GB/s"),
    "busbw": ("busbw", "GB/s"),
    "#wrong": ("wrong", None),
}
_BETTER: dict[str, Better] = {
    "busbw": "higher",
    "algbw": "higher",
    "avg_busbw": "higher",
    "time_us": "lower",
    "wrong": "lower",
}


def _parse(path: Path) -> Iterator[Metric]:
    return drop_constant_labels(_metrics(path), keep=("size", "placement"))


def _metrics(path: Path) -> Iterator[Metric]:
    header = invalid = None
    test: Labels = {}
    for line in lines(path):
        if len(line.text) > _LONGEST_ROW:
            continue
        if row := line.whole and _ROW.fullmatch(line.text):
            for metric in _row(row, header, test):
                if metric["name"] == "wrong" and metric["value"] != 0 and not invalid:
                    invalid = InvalidResult(f"{metric['value']} wrong values at size {row[1]}", line.number)
                yield metric
        elif "#" not in line.text:
            continue
        elif titles := _HEADER.fullmatch(line.text):
            header = titles
        elif collective := _COLLECTIVE.search(line.text):
            test = {"collective": collective[1]}
        elif average := line.whole and _AVERAGE.search(line.text):
            yield make_metric("avg_busbw", to_number(average[1]), "GB/s", test)
        elif (verdict := _VERDICT.search(line.text)) and (int(verdict[1]) or verdict[2] == "FAILED"):
            invalid = invalid or InvalidResult(f"wrong values: {verdict[1]} are out of bounds", line.number)
    if invalid:
        raise invalid


def _row(row: re.Match[str], header: re.Match[str] | None, test: Labels) -> Iterator[Metric]:
    cells = row[4].split()
    if header[1] if header else len(cells) == len(_USUAL) + 1 or cells[:1] == ["-1"]:
        del cells[:1]  # the root
    columns = header[2].split() if header else _USUAL
    if len(cells) != len(columns) or any(cell != "N/A" and to_number(cell) is None for cell in cells):
        return  # torn by another rank's output, so its columns cannot be told apart
    labels = {"size": int(row[1]), **test, "type": row[2], "redop": row[3] or "none"}
    placements = iter(("out-of-place", "in-place"))
    for column, cell in zip(columns, cells, strict=True):
        if column.endswith("time"):
            labels["placement"] = next(placements)
        if column in _COLUMNS and cell != "N/A":
            name, unit = _COLUMNS[column]
            if header or name != "wrong" or cell.isdigit():
                yield make_metric(name, to_number(cell), unit, labels)


FORMAT = Format(_parse, _BETTER.get)
