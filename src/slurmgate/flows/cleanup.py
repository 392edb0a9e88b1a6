"""`finalize`, `cancel` and `recover`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from slurmgate.driver.context import Run, with_secrets
from slurmgate.driver.core.events import Stopping
from slurmgate.driver.finalize import finalize
from slurmgate.driver.recover import Remains, clearing_driver, collecting_drivers, find_remains
from slurmgate.driver.session import drive, hearing_signals
from slurmgate.errors import ExitCode, InputError, SlurmgateError
from slurmgate.flows.options import Options
from slurmgate.flows.out_folder import choose_out
from slurmgate.flows.pools import anchored, has_slurm
from slurmgate.interrupt import Interrupt
from slurmgate.model.config import Pool, default_pool
from slurmgate.model.manifest import Manifest, PlannedJob, PlannedShard, blank_manifest
from slurmgate.model.record import ErrorType
from slurmgate.outdir.layout import OutFolder
from slurmgate.outdir.locks import owning
from slurmgate.plan.identity import detect_identity
from slurmgate.plan.manifest import read_manifest, write_manifest
from slurmgate.progress.display import Display, open_display

_NOT_RECOVERED = "not-recovered"
_LAST_CALL_S = 5.0  # A call that is under way at the timeout may be the one that cancels.


def finalize_run(out: Path, shard: str | None, timeout_s: float, options: Options) -> int:
    with _cleaning_up(timeout_s, options) as (display, interrupt):
        problems = finalize(OutFolder(out.absolute()), shard, timeout_s, options.environ, display, interrupt)
        return _exit_code(problems, display, interrupt)


def recover_run(path: Path, name: str | None, timeout_s: float, options: Options) -> int:
    ending = Stopping(
        ErrorType.INTERRUPTED, "the job was cancelled: the run was recovered", time.monotonic() + timeout_s
    )
    suite_name, pools, secrets, not_secrets = _pools_to_search(path, name, options)
    identity = detect_identity(options.environ, path.parent, run_id=options.run_id)
    manifest = blank_manifest(identity, suite_name, str(path))
    out = choose_out(options, suite_name, identity.run_id)
    problems = []
    with _cleaning_up(timeout_s, options) as (display, interrupt):
        if _holds_run(out, manifest):
            problems += finalize(out, None, timeout_s, options.environ, display, interrupt)
        run = Run(
            manifest, out, path.parent, options.environ, identity.runner, display.say, interrupt=interrupt
        )
        run = with_secrets(run, secrets, not_secrets=not_secrets)
        with owning(out, None):
            for pool in pools:
                try:
                    problems += _recover_pool(run, pool, ending)
                except SlurmgateError as problem:
                    problems.append(problem)
        return _exit_code(problems, display, interrupt)


@contextmanager
def _cleaning_up(timeout_s: float, options: Options) -> Iterator[tuple[Display, Interrupt]]:
    interrupt = Interrupt()
    interrupt.deadline = time.monotonic() + timeout_s + _LAST_CALL_S
    with hearing_signals(interrupt.request), open_display(options.environ) as display:
        yield display, interrupt


def _recover_pool(run: Run, pool: Pool, ending: Stopping) -> list[SlurmgateError]:
    found = find_remains(run, pool, ending)
    for remains in found:
        own = run if remains.out == run.out else replace(run, out=remains.out)
        _adopt_plan(own, remains, run.manifest["shards"] if own is run else [])
        if problems := drive(own, collecting_drivers(own, remains, ending), lambda: None):
            return problems
    homes = [(one.pool, one.holders) for one in found if one.out == run.out] or [(pool, [])]
    return drive(run, [clearing_driver(run, home, holders, ending) for home, holders in homes], lambda: None)


def _adopt_plan(run: Run, remains: Remains, known: list[PlannedShard]) -> None:
    """The manifest, as far as it was submitted."""
    if remains.manifests:
        shards = {one["id"]: one for one in known}
        shards.update({one["id"]: one for part in remains.manifests for one in part["shards"]})
        manifest: Manifest = {**remains.manifests[-1], "shards": list(shards.values())}
        run.manifest = manifest
        write_manifest(run.out.recovered_manifest, _filled_up(manifest, remains.planned))
        run.say(f"collecting {len(shards)} shard(s) into {run.out.path}")


def _filled_up(manifest: Manifest, planned: int) -> Manifest:
    """Of the other shards only the number is known. Each is owed a record, so that a part is no pass."""
    found = manifest["shards"]
    blank: PlannedShard = {**found[0], "job": _NOT_RECOVERED, "point": {}, "labels": {}, "checks": 0}
    others: list[PlannedShard] = [
        {**blank, "id": f"{_NOT_RECOVERED}-{number + 1}", "chunk": None, "cases": None}
        for number in range(planned - len(found))
    ]
    job = PlannedJob(description="planned, and not found to have been submitted", excluded_cases=0)
    jobs = {**manifest["jobs"], _NOT_RECOVERED: job} if others else manifest["jobs"]
    return {**manifest, "jobs": jobs, "shards": [*found, *others]}


def _holds_run(out: OutFolder, manifest: Manifest) -> bool:
    if not out.manifest.exists():
        return False
    present = read_manifest(out.manifest)
    if (present["suite"], present["run_id"]) != (manifest["suite"], manifest["run_id"]):
        raise InputError(
            f"{out.path} holds run {present['run_id']} of {present['suite']}; choose another --out"
        )
    return present["project"] == manifest["project"]


def _pools_to_search(
    path: Path, name: str | None, options: Options
) -> tuple[str, list[Pool], frozenset[str], frozenset[str]]:
    """The run may have used a built-in pool by --pool, so those are searched too."""
    from slurmgate.plan.resolve import resolve_pools
    from slurmgate.suite.loader import load_pools, load_suite

    suite = (
        load_pools(options.pools_file) if name and not path.exists() else load_suite(path, options.pools_file)
    )
    names = [options.pool] if options.pool else list(suite.pools)
    pools = [anchored(pool, suite.folder) for pool in resolve_pools(suite, options.environ, names).values()]
    if not options.pool:
        pools.append(default_pool("local", "local"))
        unasked = not any(pool["scheduler"] == "slurm" for pool in pools)
        if unasked and has_slurm(options.environ):
            pools.append(default_pool("slurm", "slurm"))
    return name or suite.name, pools, suite.secret_names, suite.not_secrets


def _exit_code(problems: list[SlurmgateError], display: Display, interrupt: Interrupt) -> int:
    for problem in problems:
        for line in str(problem).split("\n"):
            display.say(line)
    if problems and interrupt.exit_code:
        return interrupt.exit_code
    if not problems:
        display.say("nothing of the run is live")
    return max((problem.exit_code for problem in problems), default=ExitCode.PASSED)
