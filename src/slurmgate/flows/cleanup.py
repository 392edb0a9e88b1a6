"""`finalize`, `cancel` and `recover`."""

import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from slurmgate.driver.finalize import finalize
from slurmgate.driver.layout import OutFolder
from slurmgate.driver.ownership import owning
from slurmgate.driver.pool_driver import Ending
from slurmgate.driver.recover import Remains, clearing_driver, collecting_drivers, find_remains
from slurmgate.driver.session import drive, hearing_signals
from slurmgate.driver.site import Run, with_secrets
from slurmgate.errors import ExitCode, SlurmgateError
from slurmgate.flows.options import Options
from slurmgate.flows.out_folder import choose_out
from slurmgate.flows.pools import anchored
from slurmgate.model.config import Pool, default_pool
from slurmgate.model.manifest import Manifest, blank_manifest
from slurmgate.plan.identity import detect_identity
from slurmgate.plan.manifest import read_manifest, write_manifest
from slurmgate.progress.display import Display, open_display

_SLURM_CONFS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")


def finalize_run(out: Path, shard: str | None, timeout_s: float, options: Options) -> int:
    with open_display(options.environ) as display:
        return _exit_code(
            finalize(OutFolder(out.absolute()), shard, timeout_s, options.environ, display), display
        )


def recover_run(path: Path, name: str | None, timeout_s: float, options: Options) -> int:
    deadline = time.monotonic() + timeout_s
    suite_name, pools, secrets = _pools_to_search(path, name, options)
    identity = detect_identity(options.environ, path.parent, run_id=options.run_id)
    out = choose_out(options, suite_name, identity.run_id)
    with open_display(options.environ) as display:
        problems = (
            finalize(out, None, timeout_s, options.environ, display)
            if _is_same_run(out, identity.run_id)
            else []
        )
        manifest = blank_manifest(identity, suite_name, str(path))
        run = with_secrets(
            Run(manifest, out, path.parent, options.environ, identity.runner, display.say), secrets
        )
        ending = Ending("Interrupted", "the job was cancelled: the run was recovered", deadline)
        with hearing_signals(run.interrupt), owning(out, None):
            for pool in pools:
                try:
                    problems += _recover_pool(run, pool, ending)
                except SlurmgateError as problem:
                    problems.append(problem)
        return _exit_code(problems, display)


def _recover_pool(run: Run, pool: Pool, ending: Ending) -> list[SlurmgateError]:
    found = find_remains(run, pool, ending.deadline)
    for remains in found:
        _adopt_plan(run, remains)
        if problems := drive(run, collecting_drivers(run, remains, ending), lambda: None):
            return problems
    homes = [(remains.pool, remains.holders) for remains in found] or [(pool, [])]
    return drive(run, [clearing_driver(run, home, holders, ending) for home, holders in homes], lambda: None)


def _adopt_plan(run: Run, remains: Remains) -> None:
    """The manifest, as far as it was submitted."""
    if remains.manifests:
        shards = {one["id"]: one for part in (run.manifest, *remains.manifests) for one in part["shards"]}
        manifest: Manifest = {**remains.manifests[-1], "shards": list(shards.values())}
        run.manifest = manifest
        # Not manifest.json: shards that were never submitted are missing from it, so it proves no pass.
        write_manifest(run.out.path / "recovered-manifest.json", manifest)
        run.say(f"collecting {len(shards)} shard(s) into {run.out.path}")


def _is_same_run(out: OutFolder, run_id: str) -> bool:
    return out.manifest.exists() and read_manifest(out.manifest)["run_id"] == run_id


def _pools_to_search(
    path: Path, name: str | None, options: Options
) -> tuple[str, list[Pool], frozenset[str]]:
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
        if unasked and _has_slurm(options):
            pools.append(default_pool("slurm", "slurm"))
    return name or suite.name, pools, suite.secret_names


def _has_slurm(options: Options) -> bool:
    named = options.environ.get("SLURM_CONF")
    for path in [named] if named else _SLURM_CONFS:
        with suppress(OSError):
            if re.search(rb"(?im)^\s*(SlurmctldHost|ControlMachine|Include)\b", Path(path).read_bytes()):
                return bool(shutil.which("squeue", path=options.environ.get("PATH")))
    return False


def _exit_code(problems: list[SlurmgateError], display: Display) -> int:
    for problem in problems:
        for line in str(problem).split("\n"):
            display.say(line)
    if not problems:
        display.say("nothing of the run is live")
    return max((problem.exit_code for problem in problems), default=ExitCode.PASSED)
