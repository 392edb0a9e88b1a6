"""Reading a try's metrics from its result lines and from the sources that the suite declares."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from slurmgate.metrics.derived import serving_gpus, with_derived
from slurmgate.metrics.formats import direction, find_format
from slurmgate.metrics.outputs import OUT, Outputs
from slurmgate.metrics.reduce import reduced
from slurmgate.metrics.results import read_results
from slurmgate.metrics.values import InvalidResult, shorten
from slurmgate.model.config import Better, MetricSource, ShardConfig
from slurmgate.model.record import Error, Metric, make_error

MAX_VALUES = 200_000
_EVENT_FILES = "**/*tfevents*"


class Collector:
    """Keeps every number that it can read, and the first problem."""

    def __init__(self, config: ShardConfig, outputs: Outputs) -> None:
        self.metrics: list[Metric] = []
        self.warnings: list[str] = []
        self.error: Error | None = None
        self.awaits_files = False
        self._config = config
        self._outputs = outputs
        self._declared_better: dict[str, Better] = {}
        self._only: set[str] | None = None
        self._logs: dict[str, str] = {}  # by metric: the last log that it was read from

    def read_results(self, *, killed: bool) -> None:
        has_cases = self._config["workload"]["cases"] is not None
        for name in self._outputs.result_files():
            path = self._outputs.folder / name
            self._keep(self._guarded(read_results(path, killed=killed, has_cases=has_cases), name))

    def read_source(self, source: MetricSource) -> None:
        names = self.files_of(source)
        metrics = self._read_files(source, names)
        if source["reduce"]:
            metrics = self._guarded(reduced(metrics, source["reduce"]), None)
        if not self._keep(self._as_declared(metrics, source)) and names:
            self.reject(f"{_title(source)} found nothing in {_some(names)}", names[0])

    def files_of(self, source: MetricSource) -> list[str]:
        glob = source["file"] or {"tensorboard": _EVENT_FILES, "junit": "**/*.xml"}.get(
            source["format"] or ""
        )
        names = self._outputs.matching(glob) if glob else self._outputs.step_logs()
        if glob and source["format"] == "tensorboard":
            names = [name for name in names if name.startswith(OUT)]
            names = names or self._outputs.matching(f"{glob.rstrip('/')}/{_EVENT_FILES}")
        if not names:
            self.awaits_files |= glob is not None and not self._names_a_log(glob)
            present = self._outputs.logs + [name.removeprefix(OUT) for name in self._outputs.written]
            self.reject(
                f"{_title(source)} has no file to read: nothing matches {glob or '*.log'!r} among the "
                f"logs and in $SLURMGATE_OUT. The job left {_some(present) or 'no file'}"
            )
        return names

    def better(self, name: str) -> Better | None:
        formats = [source["format"] for source in self._config["metrics"] if source["format"]]
        return self._declared_better.get(name) or direction(name, formats)

    def log_of(self, metric_name: str) -> str | None:
        """As evidence: the log that the metric was read from, else the last step's."""
        name = self._logs.get(metric_name) or next(reversed(self._outputs.step_logs()), None)
        return name and f"{self._outputs.folder.name}/{name}"

    def reject(self, message: str, name: str | None = None, line_number: int | None = None) -> None:
        if self.error is None:
            evidence = name and f"{self._outputs.folder.name}/{name}"
            self.error = make_error(
                "collect", "ResultInvalid", message, evidence=evidence, line_number=line_number
            )

    def reject_file(self, name: str | None, problem: InvalidResult | OSError) -> None:
        if isinstance(problem, OSError):
            problem = InvalidResult(f"cannot be read: {problem.strerror}")
        self.reject(problem.at(name) if name else str(problem), name, problem.line_number)

    def _names_a_log(self, glob: str) -> bool:
        workload = self._config["workload"]
        return any(glob == f"{part['name']}.log" for part in (*workload["steps"], *workload["services"]))

    def _read_files(self, source: MetricSource, names: list[str]) -> Iterator[Metric]:
        folders = {PurePosixPath(name).parent for name in names}
        for name in names:
            for metric in self._guarded(self._read_file(source, name), name):
                if source["format"] == "tensorboard" and len(folders) > 1:
                    metric["labels"]["run"] = str(PurePosixPath(name.removeprefix(OUT)).parent)
                if name.endswith(".log"):
                    self._logs[metric["name"]] = name
                yield metric

    def _read_file(self, source: MetricSource, name: str) -> Iterator[Metric]:
        path = self._outputs.folder / name
        if source["regex"] is not None:
            from slurmgate.metrics.patterns import read_pattern

            yield from read_pattern(source["regex"], path)
            return
        format = find_format(source["format"] or "")
        if format is None:
            raise InvalidResult(f"the format {source['format']} is not installed")
        gpus = serving_gpus(self._config["workload"])
        yield from with_derived(format.read(path), gpus) if format.serving else format.read(path)

    def _guarded(self, metrics: Iterable[Metric], name: str | None) -> Iterator[Metric]:
        try:
            yield from metrics
        except (InvalidResult, OSError) as problem:
            self.reject_file(name, problem)

    def _as_declared(self, metrics: Iterable[Metric], source: MetricSource) -> Iterator[Metric]:
        for metric in metrics:
            metric["unit"] = metric["unit"] or source["unit"]
            metric["labels"] = source["labels"] | metric["labels"]
            if source["better"]:
                self._declared_better[metric["name"]] = source["better"]
            yield metric

    def _keep(self, metrics: Iterable[Metric]) -> bool:
        found = False
        for metric in metrics:
            found = True
            if self._only is None or metric["name"] in self._only:
                self.metrics.append(metric)
            if len(self.metrics) > MAX_VALUES and not self._make_room():
                del self.metrics[MAX_VALUES:]
                self.reject(f"the checks cover more than {MAX_VALUES:,} values; give their source `reduce`")
                break
        return found

    def _make_room(self) -> bool:
        if self._only is None:
            self._only = {check["metric"] for check in self._config["checks"]}
            self.metrics = [metric for metric in self.metrics if metric["name"] in self._only]
            self.warnings.append(f"more than {MAX_VALUES:,} values: only the checked metrics were kept")
        return len(self.metrics) <= MAX_VALUES


def _title(source: MetricSource) -> str:
    if source["regex"] is not None:
        return f"the regex '{shorten(source['regex'], 200)}'"
    return f"the format {source['format']}"


def _some(names: list[str], limit: int = 6) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
