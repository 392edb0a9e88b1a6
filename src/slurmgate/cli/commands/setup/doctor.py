"""`slurmgate doctor`"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from slurmgate.cli.options import FILE, FOLDER, pools_option


@click.command("doctor")
@click.argument("suite", required=False, type=FILE)
@click.option("--pool", metavar="P", help="Check this pool alone. Default: every pool of the suite.")
@pools_option
@click.option(
    "--out", type=FOLDER, help="The output folder of your runs: a pool without `workdir` works there."
)
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.IntRange(0, 86400),
    default=60,
    show_default=True,
    help="How long the job that checks a node may wait in the queue.",
)
def command(suite: Path | None, wait: int, **flags: Any) -> int:
    """Check that pools are fit to run jobs, and say how to mend what is not.

    It needs no suite. Each Slurm pool gets one job of a few seconds. Exits 1 if a check failed.
    """
    from slurmgate.doctor.examine import examine
    from slurmgate.flows.options import Options

    return examine(suite, Options(environ=dict(os.environ), **flags), wait, _print)


def _print(line: str) -> None:
    with suppress(OSError):  # A closed pipe or terminal must not get in the way of the clean-up.
        click.echo(line)
