"""`slurmgate sbatch`"""

from typing import Any

import click

from slurmgate.cli.driving import options_from, out_option
from slurmgate.cli.options import identity_options, pool_options


@click.command("sbatch", context_settings={"allow_interspersed_args": False})
@out_option
@click.option(
    "--key", default="", help="Tells identical calls in one run apart; without it, the second resumes."
)
@click.option("--retries", default=0, type=click.IntRange(0, 100), help="For faults of the infrastructure.")
@pool_options
@identity_options
@click.argument("arguments", nargs=-1, required=True, metavar="-- [SBATCH OPTIONS] SCRIPT [ARGUMENTS]")
def command(arguments: tuple[str, ...], key: str, retries: int, **flags: Any) -> int:
    """Submit an existing batch script, follow it and judge it: in place of `sbatch --wait`."""
    from slurmgate.flows.single import submit_script

    return submit_script(arguments, key, retries, options_from(**flags))
