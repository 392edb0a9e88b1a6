"""Jobs of the run that this driver does not follow: an earlier attempt's, or another driver's."""

import json
import time
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Any

from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.deadlines import FENCE_S
from slurmgate.driver.core.events import Queried, Superseded
from slurmgate.driver.holders import rival_error
from slurmgate.driver.launch.submitter import INTENT_NAME, JOBS_NAME
from slurmgate.driver.names import Name, name_of, read_name
from slurmgate.driver.workdir.folder import tries_folder
from slurmgate.model.assignment import LaunchMode
from slurmgate.model.job_ref import is_named
from slurmgate.model.states import Phase
from slurmgate.outdir.layout import attempt_path, try_name
from slurmgate.schedulers.base import JobStatus

_CANCEL_AGAIN_S = 5.0
_CLEANUP_S = 90.0  # A job that has been COMPLETING for this long is past its SIGKILL.


class Leftovers:
    def __init__(self, context: PoolContext, *, whole_run: bool) -> None:
        """With `whole_run`, every job of the run is this driver's to end."""
        self._context = context
        self._shards = None if whole_run else set(context.state.shards)
        self._refuse_rivals = context.state.stopping is None
        self._members: dict[str, list[tuple[int, str]] | None] = {}  # each task and shard
        self._announced: dict[str, str] | None = None
        self._cancelled_at = -_CANCEL_AGAIN_S
        self._fenced: list[str] = []  # try folders
        self._fenced_at = 0.0
        self._in_flight: list[str] = []  # batches with no agent to obey the fence, whose sbatch may still run

    def fence(self) -> bool:
        """Stops earlier attempts' tries that Slurm may not list: in flight, or on a node that is cut off.

        Call it after moving in: their driver writes its files, and only then looks for successors.
        """
        context, root = self._context, self._context.places.root
        if context.places.in_place:
            return False
        notes = context.host.read_whole(
            f"{context.places.batch(name.text)}/{INTENT_NAME}" for name in self._earlier_batches()
        )
        intents = [json.loads(note)["intent"] for note in notes if note]
        self._in_flight = [
            context.places.batch(intent["name"])
            for intent in intents
            if intent["style"] == LaunchMode.BARE_SCRIPT
            if any(shard in context.state.shards for shard, _ in intent["tries"])
            if context.host.receipt(context.places.batch(intent["name"])) is None
        ]
        self._fenced = [
            "/".join(
                (tries_folder(root, intent["name"]), attempt_path(shard, intent["attempt"]), try_name(number))
            )
            for intent in intents
            for shard, number in intent["tries"]
            if shard in context.state.shards
        ]
        if self._fenced:
            context.host.touch(f"{folder}/stop" for folder in self._fenced)
            self._fenced_at = time.monotonic()
        return bool(self._fenced)

    def sweep(self, statuses: Sequence[JobStatus]) -> Queried:
        """Cancels them."""
        context, earlier, own = self._context, [], []
        if self._announced is None:
            self._announced = self._announced_earlier()
        for status in statuses:
            if status.phase is Phase.FINAL:
                continue
            name = name_of(status)
            if is_named(status.name, self._announced.get(status.job.parent.id)):
                earlier.append(status)
            elif name is None or not self._concerns_us(name) or name.text in context.state.batches:
                continue
            elif self._shards is None:
                own.append(status)
            elif shards := self._shards_of(name, status):
                if name.text in context.state.past_batches:
                    own.append(status)
                elif name.attempt < context.state.attempt:
                    earlier.append(status)
                elif self._refuse_rivals:
                    raise rival_error(f"job {status.job.id} already runs a shard of this run", name.attempt)
                elif name.attempt > context.state.attempt:
                    context.tell(Superseded(shards))
        self._refuse_rivals = False  # From now on, a later attempt may take over from this one.
        live = [*earlier, *own]
        patient = time.monotonic() - context.state.began < _CLEANUP_S
        in_the_way = any(patient or status.phase is not Phase.ENDING for status in earlier)
        in_the_way = in_the_way or self._may_run_unlisted()
        doomed = [status.job for status in live if status.phase is not Phase.ENDING]
        if doomed and time.monotonic() - self._cancelled_at > _CANCEL_AGAIN_S:
            context.say(f"cancelling {len(doomed)} job(s) left over from earlier in this run")
            self._cancelled_at = time.monotonic()
            context.scheduler.cancel(doomed)
        return Queried([status.job for status in live], in_the_way)

    def _concerns_us(self, name: Name) -> bool:
        """The jobs of a sibling call in the same run do not."""
        run, is_earlier = self._context.run, name.attempt < self._context.state.attempt
        return name.prefix == run.prefix and (run.caller.succeeds if is_earlier else run.caller.is_same)(
            name.caller
        )

    def _shards_of(self, name: Name, status: JobStatus) -> Collection[str]:
        """Those of ours that the job may be for."""
        assert self._shards is not None
        if name.shard:
            return [name.shard] if name.shard in self._shards else []
        if name.text not in self._members:
            [intent] = self._context.host.read_whole(
                [str(PurePosixPath(status.script).with_name(INTENT_NAME))]
            )
            self._members[name.text] = _members_of(json.loads(intent)["intent"]) if intent else None
        members = self._members[name.text]
        if members is None:  # Its folder is gone, so it can run nothing.
            doomed = (
                name.attempt < self._context.state.attempt or name.text in self._context.state.past_batches
            )
            return self._shards if doomed else []
        shards = [shard for task, shard in members if task == status.job.task]
        ours = [shard for shard in shards if shard in self._shards]
        # Ours have had their turns, and the job may have gone on to those of others.
        return [] if name.text in self._context.state.past_batches and ours != shards else ours

    def _announced_earlier(self) -> dict[str, str]:
        """The jobs that earlier attempts' submit commands announced, whose names may not be ours."""
        context = self._context
        ours = [name for name in self._earlier_batches() if name.shard in (self._shards or ())]
        notes = context.host.read_whole(f"{context.places.batch(name.text)}/{JOBS_NAME}" for name in ours)
        return {job: name for note in notes if note for job, name in json.loads(note)["job_names"].items()}

    def _earlier_batches(self) -> list[Name]:
        context, attempt = self._context, self._context.state.attempt
        names = filter(
            None, map(read_name, context.host.names(context.places.batches) if attempt > 1 else ())
        )
        return [name for name in names if name.attempt < attempt and self._concerns_us(name)]

    def _may_run_unlisted(self) -> bool:
        if not self._fenced or time.monotonic() - self._fenced_at > FENCE_S:
            return False
        if self._in_flight:  # One more query, since the job may have come after this one.
            self._in_flight = [one for one in self._in_flight if self._context.host.receipt(one) is None]
            return True
        wanted = (f"{folder}/{name}" for folder in self._fenced for name in ("claim", "result.json"))
        found = set(self._context.host.existing(wanted))
        return any(f"{one}/claim" in found and f"{one}/result.json" not in found for one in self._fenced)


def _members_of(intent: dict[str, Any]) -> list[tuple[int, str]]:
    shards = [shard for shard, _ in intent["tries"]]
    return list(zip(intent.get("tasks") or range(len(shards)), shards, strict=True))
