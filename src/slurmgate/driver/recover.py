"""Ends a run whose output folder is lost.

Its jobs are found by their names. Each submission has left its intent in the work folder, so a ledger
is made again from those, and the rest is what `finalize` does.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import cast

from slurmgate.driver.canceller import Canceller
from slurmgate.driver.context import PoolContext, Run
from slurmgate.driver.core.events import Stopping
from slurmgate.driver.core.tries import Shard
from slurmgate.driver.hangs import WorkdirHang
from slurmgate.driver.launch.launcher import CONFIG_NAME, SCRIPT_NAME
from slurmgate.driver.launch.submitter import INTENT_NAME, JOBS_NAME
from slurmgate.driver.loop import PoolDriver
from slurmgate.driver.names import Caller, caller_in, name_of
from slurmgate.driver.workdir.folder import tries_folder
from slurmgate.errors import NoVerdictError
from slurmgate.hosts.host import Unreachable
from slurmgate.interrupt import Abandoned
from slurmgate.model.config import Pool
from slurmgate.model.entries import Confirmed, Intended, read_entry
from slurmgate.model.manifest import Manifest
from slurmgate.outdir.layout import OutFolder, attempt_path, try_name
from slurmgate.outdir.ledger import Past


@dataclass
class Remains:
    """Of a run in one work folder."""

    pool: Pool
    holders: list[str]
    out: OutFolder  # where its results go
    past: Past = field(default_factory=Past)
    manifests: list[Manifest] = field(default_factory=list)  # each with one submission's shards
    planned: int = 0  # shards in the whole plan; 0 where the intents do not say

    @property
    def intents(self) -> list[Intended]:
        return [entry for entry in self.past.entries if isinstance(entry, Intended)]


def find_remains(run: Run, pool: Pool, ending: Stopping) -> list[Remains]:
    """In the pool's work folder, and wherever the run's jobs say that theirs is."""
    context = PoolContext(run, pool, 0, {})
    context.tell(ending)
    hang = WorkdirHang(context, Canceller(context, whole_run=True).without_files)
    try:
        while True:
            try:
                return [remains for root in _roots(context) for remains in _read_remains(context, root)]
            except Unreachable as error:
                if error.hopeless or time.monotonic() > ending.deadline or run.interrupt.wait(1):
                    raise NoVerdictError(f"pool {pool['name']} is unreachable: {error}") from None
            except Abandoned:
                why = f"pool {pool['name']} had not answered when the search ended"
                raise NoVerdictError(f"{why} ({hang.complaint})" if hang.complaint else why) from None
    finally:
        context.host.close()


def collecting_drivers(run: Run, remains: Remains, ending: Stopping) -> list[PoolDriver]:
    planned = {shard["id"]: shard for manifest in remains.manifests for shard in manifest["shards"]}
    by_attempt: dict[int, dict[str, Shard]] = {}
    for intent in remains.intents:
        attempt = intent.attempt
        for name, _ in intent.tries:
            shard = Shard(planned[name], attempt, run.out.attempt(name, attempt), None)
            by_attempt.setdefault(attempt, {})[name] = shard
    return [
        PoolDriver(PoolContext(run, remains.pool, attempt, shards), remains.past, [], ending)
        for attempt, shards in by_attempt.items()
    ]


def clearing_driver(run: Run, pool: Pool, holders: Sequence[str], ending: Stopping) -> PoolDriver:
    """Cancels whatever else bears the run's name, and then removes the work folder."""
    return PoolDriver(PoolContext(run, pool, 0, {}), Past(), holders, ending, whole_run=True)


def _roots(context: PoolContext) -> list[str]:
    prefix = context.run.prefix
    ours = (
        status for status in context.scheduler.query() if (name := name_of(status)) and name.prefix == prefix
    )
    roots = {PurePosixPath(status.script).parent.parent.parent for status in ours if status.script}
    if not context.places.in_place:
        roots.add(PurePosixPath(context.places.root))
    # The folders of jobs that worked in place belong to an output folder, and are not ours to take.
    return context.host.existing(sorted(str(root) for root in roots if root.name == prefix))


def _read_remains(context: PoolContext, root: str) -> list[Remains]:
    """Sibling calls that ran the same shard cannot share an output folder, so each gets one below it."""
    host, out = context.host, context.run.out
    pool: Pool = {**context.pool, "workdir": str(PurePosixPath(root).parent)}
    holders = host.names(f"{root}/holders") or ["nobody"]
    folders = [f"{root}/batches/{name}" for name in host.names(f"{root}/batches")]
    notes = host.read_whole(f"{folder}/{INTENT_NAME}" for folder in folders)
    announced = host.read_whole(f"{folder}/{JOBS_NAME}" for folder in folders)
    pairs = [(json.loads(note), jobs) for note, jobs in zip(notes, announced, strict=True) if note]
    found = [(cast(Intended, read_entry(note["intent"])), note, jobs) for note, jobs in pairs]
    found.sort(key=lambda one: one[0].at)
    apart = _overlapping_callers([intent for intent, _, _ in found])
    by_folder = {out: Remains(pool, holders, out)}
    for intent, note, jobs in found:
        caller = caller_in(intent.name)
        own = OutFolder(out.path / f"call-{caller}") if caller in apart else out
        remains = by_folder.setdefault(own, Remains(pool, holders, own))
        remains.manifests.append(note["manifest"])
        remains.planned = max(remains.planned, note.get("planned", 0))
        remains.past.add(intent)
        if jobs:
            remains.past.add(read_entry({"kind": Confirmed.kind, "name": intent.name, **json.loads(jobs)}))
    for remains in by_folder.values():
        _fetch_configurations(context, root, remains)
    return list(by_folder.values())


def _overlapping_callers(intents: Sequence[Intended]) -> set[str]:
    """Those that have a shard of an earlier caller's, other than as its retry."""
    first: dict[str, tuple[str, int]] = {}
    overlapping = set()
    for intent in intents:
        caller = Caller(caller_in(intent.name), is_retriable=True)
        for shard, _ in intent.tries:
            other, attempt = first.setdefault(shard, (caller.id, intent.attempt))
            if other != caller.id and not (caller.succeeds(other) and attempt < intent.attempt):
                overlapping.add(caller.id)
    return overlapping


def _fetch_configurations(context: PoolContext, root: str, remains: Remains) -> None:
    """The files that a driver keeps its own copy of, and so never collects."""
    sources = {
        f"{attempt_path(shard, intent.attempt)}/{try_name(earlier)}/{name}": tries_folder(root, intent.name)
        for intent in remains.intents
        for shard, number in intent.tries
        for earlier in {1, number}
        for name in (CONFIG_NAME, SCRIPT_NAME, "cases.jsonl")
    }
    contents = context.host.read_whole(f"{folder}/{path}" for path, folder in sources.items())
    for path, content in zip(sources, contents, strict=True):
        if content is not None and ".." not in PurePosixPath(path).parts:
            target = remains.out.path / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
