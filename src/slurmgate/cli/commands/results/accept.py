"""`slurmgate accept`"""

from pathlib import Path

import click

from slurmgate.cli.options import EXISTING_FOLDER, warn_of_unmatched
from slurmgate.compare.runs import read_latest
from slurmgate.history.acceptance import accept, recorded_runs, reported_runs
from slurmgate.reports.text import for_terminal, number, plural


@click.command("accept")
@click.argument("out", required=False, type=EXISTING_FOLDER)
@click.option("--history", required=True, metavar="DIR", type=EXISTING_FOLDER)
@click.option("--run-id", metavar="ID", help="The run whose level is right.  [default: the latest]")
@click.option("--job", "jobs", multiple=True, metavar="GLOB", help="Accept only for these jobs.")
@click.option("--metric", "metrics", multiple=True, metavar="GLOB", help="Accept only these metrics.")
@click.option("--reason", default="", help="Why; it is kept in the history.")
def command(
    out: Path | None,
    history: Path,
    run_id: str | None,
    jobs: tuple[str, ...],
    metrics: tuple[str, ...],
    reason: str,
) -> int:
    """Make the values that regressed in a run the level that later runs are judged against.

    The run is taken from the history, or from its output folder OUT if it was not recorded.
    """
    runs = reported_runs(history, read_latest(out), run_id) if out else recorded_runs(history, run_id)
    regressed = [regression.series for run in runs for regression in run.regressions]
    warn_of_unmatched("--job", jobs, {series.job for series in regressed}, "job that regressed")
    warn_of_unmatched("--metric", metrics, {series.metric for series in regressed}, "metric that regressed")
    for run in runs:
        levels = accept(history, run, jobs=jobs, metrics=metrics, reason=reason)
        for level in levels:
            before = "" if level.before is None else f"{number(level.before)} -> "
            after = f"{number(level.after)} (from {plural(level.runs, 'run')})"
            click.echo(for_terminal(f"accepted {level.series}: {before}{after}"))
        if not levels:
            matching = "matching " if jobs or metrics else ""
            note = f"run {run.run_id} of {run.suite} has no {matching}regression left to accept"
            click.echo(for_terminal(note), err=True)
    return 0
