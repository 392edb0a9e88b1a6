"""A driver's hold on a pool's work folder, which the last driver to leave removes.

Each holder's file lists its shards, so drivers on different machines learn of each other there.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator

from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.events import Superseded
from slurmgate.errors import InputError
from slurmgate.outdir.ledger import Past
from slurmgate.plan.identity import slug

EVERY_SHARD = "ALL"
_HOLDER = re.compile(r".*@([0-9]+)@[0-9a-f]{6}(?:@([0-9a-f]{16}))?")


def holder_name(past: Past, scope: str, pool: str, attempt: int, caller: str) -> str:
    """The same again for a driver that resumes, and another for one with another output folder."""
    start = f"{scope}@{slug(pool)}@{attempt}@"
    fresh = start + "@".join(filter(None, (os.urandom(3).hex(), caller)))
    return next((name for name in past.holders if name.startswith(start)), fresh)


def caller_of(holder: str) -> str:
    match = _HOLDER.fullmatch(holder)
    return (match and match[2]) or ""


def rival_error(what: str, attempt: int) -> InputError:
    return InputError(
        f"{what} in attempt {attempt}, for another output folder. "
        f"Resume with that --out, take over with --attempt {attempt + 1}, "
        "or make this a call of its own with --key."
    )


class Holders:
    def __init__(self, context: PoolContext, holders: Collection[str], past: Past) -> None:
        self._context = context
        self._holders = holders
        self._shards = set(context.state.shards)
        self._staged = past.staged.get((context.pool["name"], context.state.attempt))
        self._others: dict[str, set[str]] = {}
        self.is_over = bool(holders) and past.released.issuperset(holders)

    def move_in(self) -> str:
        """Returns the folder in which jobs start."""
        context, places = self._context, self._context.places
        assert context.run.folder
        [holder] = self._holders
        before_us = context.workdir.move_in(holder, "\n".join(self._shards).encode())
        if holder not in before_us and not places.in_place:
            for _, attempt, shards in self._read(before_us, context.run.caller.is_same):
                if attempt >= context.state.attempt and not shards.isdisjoint(self._shards):
                    context.host.leave(places.root, [holder])
                    raise rival_error(f"{places.root}: a shard of this run has begun", attempt)
        if places.in_place or not context.run.stages_files:
            return str(context.run.folder)
        if self._staged is None or not context.workdir.has_staged(self._staged):
            self._staged = context.workdir.stage(
                context.run.folder, context.run.caller.staging, context.run.interrupt
            )
            context.run.ledger.append(
                "staged", pool=context.pool["name"], attempt=context.state.attempt, name=self._staged
            )
        return f"{places.root}/{self._staged}"

    def note_successors(self) -> None:
        """Later attempts that have taken shards over, from another workspace."""
        context = self._context
        if context.places.in_place:
            return
        present = context.host.names(f"{context.places.root}/holders")
        if not set(self._holders).issubset(present):  # A later attempt or `recover` has cleared up after us.
            context.tell(Superseded(self._shards))
        for _, attempt, shards in self._read(present, context.run.caller.is_same):
            if attempt > context.state.attempt:
                context.tell(Superseded(shards & self._shards))

    def move_out(self) -> None:
        context = self._context
        if not self._holders:
            return
        others = self._read(context.host.names(f"{context.places.root}/holders"), context.run.caller.succeeds)
        # Earlier attempts at the same shards, whose drivers never came back to leave.
        replaced = [
            name
            for name, attempt, shards in others
            if attempt < context.state.attempt and shards <= self._shards
        ]
        context.workdir.move_out(
            [*self._holders, *replaced], context.state.past_batches - context.state.shared_batches
        )
        if not context.state.lingering:  # Otherwise `finalize` still has a release to confirm.
            context.run.ledger.append_all({"kind": "released", "holder": holder} for holder in self._holders)

    def _read(
        self, names: Collection[str], concerns: Callable[[str], bool]
    ) -> Iterator[tuple[str, int, set[str]]]:
        """The name, attempt and shards of each other holder whose caller concerns us."""
        context, names = self._context, [name for name in names if concerns(caller_of(name))]
        new = [name for name in names if name not in self._others and name not in self._holders]
        contents = context.host.read_whole(f"{context.places.root}/holders/{name}" for name in new)
        self._others.update(
            {name: set(os.fsdecode(text).split()) for name, text in zip(new, contents, strict=True) if text}
        )
        for name in filter(self._others.__contains__, names):
            if match := _HOLDER.fullmatch(name):
                yield name, int(match[1]), self._others[name]
