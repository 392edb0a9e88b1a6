"""What each of several Slurm jobs owes. Tasks of an array run one script; another job may only build."""

from collections.abc import Mapping, Sequence

from slurmgate.agent.failures import some
from slurmgate.agent.logs.globs import fits, glob_parts
from slurmgate.metrics.reading.outputs import takes_every_log
from slurmgate.metrics.sources import Collector
from slurmgate.model.config import MetricSource


def require_of_each_job(
    collector: Collector, logs: Mapping[str, Sequence[str]], sources: Sequence[MetricSource]
) -> None:
    """`logs` are each job's. One that writes to /dev/null has none."""
    if any(map(_asks_every_output, sources)):
        for job in (job for job in logs if not logs[job]):
            collector.reject(f"job {job} has no output file, and `file` needs numbers from every output")
    read = {job: names for job, names in logs.items() if not names or collector.searched.intersection(names)}
    printed = {
        job: {metric for metric, files in collector.files.items() if not files.isdisjoint(names)}
        for job, names in read.items()
    }
    _compare(collector, printed, read, "give the source `file: 'run*.log'`")
    results = {job: [f"results/submit-{job.removesuffix('+0')}.jsonl"] for job in logs}
    written = {job: collector.checked_results.get(names[0], set()) for job, names in results.items()}
    _compare(collector, written, results, "give the check a `count`")


def _compare(
    collector: Collector, given: Mapping[str, set[str]], files: Mapping[str, Sequence[str]], remedy: str
) -> None:
    reporting = [job for job in given if given[job]]
    arrays: dict[str, dict[frozenset[str], str]] = {}  # a task for each set of metrics
    for job in reporting:
        arrays.setdefault(job.partition("_")[0], {}).setdefault(frozenset(given[job]), job)
    silent = []
    for job, metrics in given.items():
        fellows = arrays.get(job.partition("_")[0], {})
        name = next(iter(files[job]), None)
        if fuller := next((others for others in fellows if others > metrics), None):
            reason = f"the task {job} gives no {min(fuller - metrics)}, which {fellows[fuller]} gives"
            collector.reject(f"{name}: {reason}" if name else f"{reason}; it has no output file", name)
        elif reporting and not metrics:
            silent.append(f"{job} ({name or 'no output file'})")
    if silent:
        collector.warnings.append(
            f"job {some(silent, 5)} gave no checked metric, though job {reporting[0]} did. "
            f"If every job has to, {remedy}"
        )


def _asks_every_output(source: MetricSource) -> bool:
    glob = source["file"] or "*.log"
    return not takes_every_log(glob) and all(
        fits([name], glob_parts(glob)) for name in ("run.log", "run-2.log")
    )
