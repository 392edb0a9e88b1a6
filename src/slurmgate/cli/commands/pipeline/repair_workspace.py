from pathlib import Path

import click

from slurmgate.cli.options import FOLDER
from slurmgate.errors import ExitCode
from slurmgate.workspace.repair import repair_workspace


@click.command("repair-workspace")
@click.argument("folder", metavar="DIR", type=FOLDER)
def command(folder: Path) -> int:
    """Make a damaged CI checkout fit to check out into, and print each change.

    What is beyond repair is removed, uncommitted work included, so that checkout clones it again.
    """
    changes = []

    def report(line: str) -> None:
        changes.append(line)
        click.echo(line)

    repair_workspace(folder, report)
    if not changes:
        click.echo(f"nothing to repair in {folder}")
    return ExitCode.PASSED
