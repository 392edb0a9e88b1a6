"""`shell` and `release`."""

import fnmatch
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from slurmgate.agent.failures import some
from slurmgate.driver.context import Run
from slurmgate.driver.visits import Running, running_tries
from slurmgate.errors import InputError
from slurmgate.hosts.host import Attached
from slurmgate.outdir.layout import OutFolder
from slurmgate.plan.manifest import read_manifest
from slurmgate.progress.status import current_rows


def shell_command(
    out: OutFolder,
    pattern: str | None,
    service: str | None,
    argv: Sequence[str],
    environ: Mapping[str, str],
    *,
    has_terminal: bool,
) -> Attached:
    """What the caller becomes in order to enter the shard."""
    with _running(out, environ) as running:
        found = _matching(running, pattern)
        if not found:
            raise InputError(_why_none(out, pattern, "running or held"))
        held = [one for one in found if one.is_held]
        if len(found) > 1 and len(held) != 1:
            which = f"{len(held)} shards are held" if held else f"{len(found)} shards run"
            raise InputError(f"{which}; name one with --shard: {some(one.shard for one in held or found)}")
        [chosen] = held or found
        command = chosen.way_in(argv, service, environ.get("TERM", "dumb") if has_terminal else None)
        return chosen.context.host.attach(command, has_terminal=has_terminal)


def release(out: OutFolder, pattern: str | None, environ: Mapping[str, str]) -> list[str]:
    """Returns the shards that were told."""
    with _running(out, environ) as running:
        held = [one for one in _matching(running, pattern) if one.is_held]
        if not held:
            raise InputError(_why_none(out, pattern, "held"))
        for one in held:
            one.release()
        return [one.shard for one in held]


def _running(out: OutFolder, environ: Mapping[str, str]) -> AbstractContextManager[list[Running]]:
    out = OutFolder(out.path.absolute())
    return running_tries(Run(read_manifest(out.manifest), out, None, environ, None, lambda text: None))


def _matching(running: Sequence[Running], pattern: str | None) -> list[Running]:
    return [one for one in running if fnmatch.fnmatchcase(one.shard, pattern or "*")]


def _why_none(out: OutFolder, pattern: str | None, wanted: str) -> str:
    rows = [row for row in current_rows(out) if fnmatch.fnmatchcase(row.shard, pattern or "*")]
    if not rows:
        return f"no shard matches {pattern}; `slurmgate status` lists them"
    hint = ". `slurmgate run --hold 30m` keeps a shard that fails" * any(
        row.state == "failed" for row in rows
    )
    if len(rows) > 1:
        return f"none of the {len(rows):,} shards is {wanted}{hint}"
    if rows[0].state == "held":  # The board is behind.
        return f"the hold of shard {rows[0].shard} is over"
    if rows[0].state == "running" and "running" in wanted:
        return f"shard {rows[0].shard} has no agent that could let you in: it has ended, or runs without one"
    return f"shard {rows[0].shard} is not {wanted} ({rows[0].state}){hint}"
