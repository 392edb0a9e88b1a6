"""A driver's hold on a pool's work folder, which the last driver to leave removes."""

import os
from collections.abc import Collection

from slurmgate.driver.launch import Launcher
from slurmgate.driver.ledger import Past
from slurmgate.driver.site import Site
from slurmgate.plan.identity import slug

EVERY_SHARD = "ALL"


def holder_name(past: Past, scope: str, pool: str, attempt: int) -> str:
    """The same again for a driver that resumes, and another for one with another output folder."""
    start = f"{scope}@{slug(pool)}@{attempt}@"
    return next((name for name in past.holders if name.startswith(start)), start + os.urandom(3).hex())


class Tenancy:
    def __init__(self, site: Site, holders: Collection[str], past: Past) -> None:
        self._site = site
        self._holders = holders
        self._staged = past.staged.get((site.pool["name"], site.attempt))
        self.is_over = bool(holders) and past.released.issuperset(holders)

    def move_in(self) -> Launcher:
        site, places = self._site, self._site.places
        assert site.run.folder
        for holder in self._holders:
            site.workplace.move_in(holder)
        if places.in_place or not site.run.stages_files:
            return Launcher(site.pool, places, str(site.run.folder))
        if self._staged is None or not site.workplace.has_staged(self._staged):
            self._staged = site.workplace.stage(site.run.folder)
            site.run.ledger.append("staged", pool=site.pool["name"], attempt=site.attempt, name=self._staged)
        return Launcher(site.pool, places, f"{places.root}/{self._staged}")

    def move_out(self) -> None:
        site = self._site
        if not self._holders:
            return
        present = site.host.names(f"{site.places.root}/holders")
        replaced = [other for other in present if any(_replaces(ours, other) for ours in self._holders)]
        site.workplace.move_out([*self._holders, *replaced], site.past_batches)
        if not site.lingering:  # Otherwise `finalize` still has a release to confirm.
            site.run.ledger.append_all({"kind": "released", "holder": holder} for holder in self._holders)


def _replaces(ours: str, other: str) -> bool:
    """An earlier attempt at the same shards, whose driver never came back to leave."""
    (scope, pool, attempt, _), parts = ours.split("@"), other.split("@")
    if len(parts) != 4 or not parts[2].isdecimal():
        return False
    return scope in (parts[0], EVERY_SHARD) and parts[1] == pool and int(parts[2]) < int(attempt)
