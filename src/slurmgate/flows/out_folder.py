"""Choosing a run's output folder, and making sure that it holds no other run."""

from pathlib import Path

from slurmgate.driver.layout import DEFAULT_PARENT, OutFolder
from slurmgate.driver.ownership import editing
from slurmgate.errors import InputError
from slurmgate.flows.options import Options
from slurmgate.model.manifest import Manifest, RunIdentity
from slurmgate.plan.identity import ci_run_id, detect_identity, slug
from slurmgate.plan.manifest import read_manifest, write_manifest

_WHAT_CHANGED = {
    "suite": "it holds the suite {}, not {}",
    "project": "it holds a run of the project {!r}, not {!r}",
    "run_id": "it holds run {}, not {}",
    "source_sha": "its run began at commit {}, and this is {} (--source-sha overrides that)",
    "suite_digest": "the suite, its pools, its testlists or --image have changed since its run began",
    "shards": "the plan has changed since its run began: --select, --set, --pool or a variable differs",
}


def identify(options: Options, folder: Path) -> RunIdentity:
    """Outside CI, the run that the output folder already holds is the one meant."""
    run_id, out = options.run_id, options.outer or options.out
    if run_id is None and out and not ci_run_id(options.environ) and OutFolder(out).manifest.exists():
        run_id = read_manifest(OutFolder(out).manifest)["run_id"]
    return detect_identity(options.environ, folder, run_id=run_id, source_sha=options.source_sha)


def choose_out(options: Options, suite: str, run_id: str) -> OutFolder:
    default = Path(DEFAULT_PARENT, f"{slug(suite)}-{slug(run_id)}")
    return OutFolder((options.outer or options.out or default).absolute())


def settle_in(out: OutFolder, manifest: Manifest, *, accumulate: bool = False) -> Manifest:
    """With `accumulate`, the manifest's shards join those that the folder already has."""
    with editing(out):
        if out.manifest.exists():
            present = read_manifest(out.manifest)
            if accumulate:
                shards = {shard["id"]: shard for shard in (*present["shards"], *manifest["shards"])}
                manifest = {**manifest, "shards": list(shards.values())}
                manifest["jobs"] = present["jobs"] | manifest["jobs"]
                present["shards"], present["source_sha"] = manifest["shards"], manifest["source_sha"]
            _refuse_if_another(out, present, manifest)
            if not accumulate:
                return manifest
        write_manifest(out.manifest, manifest)
    return manifest


def _refuse_if_another(out: OutFolder, present: Manifest, manifest: Manifest) -> None:
    before, now = dict(present), dict(manifest)
    for side, whole in ((before, present), (now, manifest)):
        side["shards"] = {shard["id"] for shard in whole["shards"]}
    for key, reason in _WHAT_CHANGED.items():
        if before[key] != now[key]:
            raise InputError(
                f"{out.path} cannot be resumed: "
                f"{reason.format(before[key], now[key])}. Put that back, or use "
                f"another --out; `slurmgate finalize --out {out.path}` ends whatever is still live there."
            )
