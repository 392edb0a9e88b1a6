"""aiperf and its forerunner genai-perf: the JSON export, the CSV export and the console table."""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from slurmgate.metrics.documents import dig, is_json, objects
from slurmgate.metrics.formats.load_test import Run, serving_format
from slurmgate.metrics.text import lines
from slurmgate.metrics.values import InvalidResult, to_number

_TOTALS = {
    "request_count": "completed",
    "error_request_count": "failed",
    "request_throughput": "request_throughput",
    "goodput": "request_goodput",
    "input_token_throughput": "input_throughput",
    "output_token_throughput": "output_throughput",
    "total_token_throughput": "total_token_throughput",
    "benchmark_duration": "duration",
    "total_isl": "total_input_tokens",
    "total_input_sequence_length": "total_input_tokens",
    "total_osl": "total_output_tokens",
    "total_output_sequence_length": "total_output_tokens",
}
# The inter-token latency here is each request's average after its first token, which vLLM calls TPOT.
_LATENCIES = {
    "time_to_first_token": ["ttft"],
    "inter_token_latency": ["tpot", "itl"],
    "request_latency": ["e2el"],
}
_STATISTIC = re.compile(r"avg|min|max|std|p\d+")
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1000, "sec": 1000}
_TITLE = re.compile(r"(.*?)\s*(?:\(([^()]*)\))?")
_BAR = re.compile("[│┃|]")
_FOLDER = re.compile(r"concurrency_?(\d+)$")
_BEFORE = re.compile(r"(?:--concurrency-range |Benchmarking with concurrency[:= ] *)(\d+)(?![\d:,])")
_AFTER = re.compile(
    r"concurrency_?(\d+)/\w+_(?:aiperf|genai_perf)\.|CLI Command:.* --concurrency (\d+)(?![\d,])"
)

Row = tuple[str, dict[str, str]]  # a title, and the cells by statistic


def _runs(path: Path) -> Iterator[Run]:
    if is_json(path):
        exports = objects(path)
        yield from (run for number, export in exports if (run := _saved_run(number, export)).values)
    elif path.suffix.lower() == ".csv":
        yield from _csv_run(path)
    else:
        yield from _printed_runs(path)


def _saved_run(number: int, export: dict[str, Any]) -> Run:
    run = Run(number, flaw="it was cancelled" if export.get("was_cancelled") else None)
    run.set_concurrency(_concurrency(export.get("input_config")))
    for key, statistics in export.items():
        if isinstance(statistics, dict):
            _put(run, key, statistics.get("unit"), statistics)
    if isinstance(export.get("error_summary"), list):
        run.put("failed", sum(to_number(dig(error, "count")) or 0 for error in export["error_summary"]))
        if "request_throughput" not in run.values:
            run.put("completed", 0)
    return run


def _concurrency(config: Any) -> Any:
    phases = dig(config, "phases")
    phases = phases if isinstance(phases, list) else []
    places = (
        dig(config, "loadgen"),
        *(phase for phase in phases if dig(phase, "name") != "warmup"),
        dig(config, "perf_analyzer", "stimulus"),
        config,
    )
    return next(filter(None, (dig(place, "concurrency") for place in places)), None)


def _csv_run(path: Path) -> Iterator[Run]:
    run, columns = Run(), []
    for cells in csv.reader(line.text for line in lines(path) if line.whole):
        if cells[0] == "Metric":
            columns = ["avg" if cell == "Value" else cell for cell in cells]
        elif len(cells) == len(columns):
            _put_row(run, (cells[0], dict(zip(columns, cells, strict=True))))
    # The CSV does not say what was run. The JSON that is exported with it does, and so does its folder.
    twin = path.with_suffix(".json")
    try:
        saved = next(_runs(twin), None) if twin.is_file() else None
    except InvalidResult:
        saved = None
    if saved and saved.values.get("completed") == run.values.get("completed"):
        run.labels, run.flaw = saved.labels, saved.flaw
    if not run.labels and (folder := _FOLDER.search(path.absolute().parent.name)):
        run.set_concurrency(folder[1])
    if run.values:
        yield run


def _printed_runs(path: Path) -> Iterator[Run]:
    run: Run | None = None
    announced = None
    for number, item in _tables(path):
        if isinstance(item, list):
            table = Run(number)
            for row in item:
                _put_row(table, row)
            if table.values:
                yield from [run] if run else []
                run = table
                run.set_concurrency(announced)
                announced = None
        elif before := _BEFORE.search(item):
            yield from [run] if run else []
            run, announced = None, before[1]
        elif run and (after := _AFTER.search(item)):
            run.set_concurrency(after[1] or after[2])
            yield run
            run = None
    yield from [run] if run else []


def _tables(path: Path) -> Iterator[tuple[int, list[Row] | str]]:
    """The tables, and the lines between them."""
    columns: list[str] = []
    rows: list[Row] = []
    first = 0
    for line in lines(path, near=("Metric", "Statistic", "concurrency")):
        cells = [cell.strip() for cell in _BAR.split(line.text)[1:-1]]
        heading = cells[:1] in (["Metric"], ["Statistic"])
        if columns and len(cells) == len(columns) and not heading and len(rows) < 1000:
            if rows and not any(cells[1:]):  # a title that was wrapped
                rows[-1] = f"{rows[-1][0]} {cells[0]}", rows[-1][1]
            else:
                rows.append((cells[0], dict(zip(columns, cells, strict=True))))
            continue
        if heading or "└" in line.text or "concurrency" in line.text:
            yield first, rows
            columns, rows, first = cells if heading else [], [], line.number
        yield line.number, line.text
    yield first, rows


def _put_row(run: Run, row: Row) -> None:
    title = _TITLE.fullmatch(" ".join(row[0].split()))
    assert title
    key = "_".join(title[1].lower().split())
    # With a spread it is "Output Token Throughput Per User", less the wrapped half of its title.
    if not (key.endswith("throughput") and to_number(row[1].get("min")) is not None):
        _put(run, key, title[2], row[1])


def _put(run: Run, key: str, unit: str | None, statistics: Mapping[str, Any]) -> None:
    if key in _TOTALS:
        run.put(_TOTALS[key], statistics.get("avg"))
    if key not in _LATENCIES or unit not in _MILLISECONDS:
        return
    for latency in _LATENCIES[key]:
        for statistic in filter(_STATISTIC.fullmatch, statistics):
            name = {"avg": "mean", "p50": "median"}.get(statistic, statistic)
            run.put(f"{name}_{latency}_ms", statistics[statistic], _MILLISECONDS[unit])


FORMAT = serving_format(_runs)
