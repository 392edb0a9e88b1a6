"""`slurmgate sbatch`"""

from typing import Any

import click

from slurmgate.cli.driving import key_option, options_from, out_option
from slurmgate.cli.options import identity_options, pool_options


@click.command("sbatch", context_settings={"allow_interspersed_args": False})
@out_option
@key_option
@click.option("--retries", default=0, type=click.IntRange(0, 100), help="For faults of the infrastructure.")
@pool_options
@identity_options
@click.argument("arguments", nargs=-1, required=True, metavar="-- [SBATCH OPTIONS] SCRIPT [ARGUMENTS]")
def command(arguments: tuple[str, ...], retries: int, **flags: Any) -> int:
    """Submit an existing batch script, follow it and judge it: in place of `sbatch --wait`."""
    from slurmgate.flows.single import submit_script

    return submit_script(arguments, retries, options_from(**flags))
