"""Keeps work away from nodes that have failed it, for as long as enough others remain."""

import time
from collections.abc import Iterable
from urllib.parse import quote, unquote

from slurmgate.agent import sbatch_options
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.tries import LiveTry, Shard
from slurmgate.model import hostlist
from slurmgate.model.record import Error, ErrorType
from slurmgate.model.states import Phase
from slurmgate.schedulers.slurm import commands
from slurmgate.schedulers.slurm.replies import read_usable_nodes

NODE_TABLE_NAME = "sinfo.txt"
_BROKEN_NODE = ("gpu_hardware", "interconnect", "node_failure")  # these would fail any shard
_NOT_THE_NODE = ("preemption", "download")
_TABLE_LIFE_S = 2.0
_SECOND_CHANCE_S = 90.0
_SCHEDULER_SIDE = (
    ErrorType.JOB_NODE_FAIL,
    ErrorType.JOB_BOOT_FAIL,
    ErrorType.JOB_PREEMPTED,
    ErrorType.JOB_LOST,
    ErrorType.QUEUE_TIMEOUT,
    ErrorType.JOB_STATUS_UNKNOWN,
)


class BadNodes:
    def __init__(self, site: PoolContext, shards: Iterable[Shard]) -> None:
        self._site = site
        self._broken = dict.fromkeys(
            node
            for shard in shards
            for ended in shard.tries
            if (error := ended["error"]) and error["cause"] in _BROKEN_NODE and (node := error["node"])
        )
        self._unrestricted: set[str] = set()
        self._relented_at: dict[str, float] = {}
        self._table: tuple[float, str] | None = None

    def excluded_for(self, shard: Shard) -> list[str]:
        site = self._site
        if not site.slurm or shard.id in self._unrestricted:
            return []
        if not site.places.in_place:  # Other drivers of the run share what they have found.
            self._broken.update(dict.fromkeys(map(unquote, site.host.names(self._shared_folder()))))
        return self._affordable([*reversed(shard.avoid), *self._broken], shard.planned["nodes"])

    def stop_excluding(self, shards: Iterable[Shard]) -> None:
        self._unrestricted.update(shard.id for shard in shards)

    def relents(self, live: LiveTry) -> bool:
        """Whether a job that cannot start may only lack the nodes that we took, which it gets back."""
        site, batch, assignment = self._site, live.batch, live.shard.assignment
        if batch.excluded and site.slurm and assignment:
            self.stop_excluding(other.shard for other in batch.tries)
            flags = [*site.pool["sbatch"], *assignment.resolved.config["sbatch"]]
            own = [*sbatch_options.values(flags, "exclude"), *site.pool["exclude"]]
            pending = [job for other in batch.tries if not other.started for job in other.jobs]
            site.slurm.keep_off(pending, own)
            site.slurm.release(pending)  # Slurm holds a job whose constraints cannot be met.
            batch.excluded, batch.since = [], time.monotonic()
            self._relented_at[batch.name] = time.monotonic()
        return time.monotonic() - self._relented_at.get(batch.name, -_SECOND_CHANCE_S) < _SECOND_CHANCE_S

    def learn(self, live: LiveTry, error: Error, nodes: str | None) -> list[str]:
        """Saves the nodes' states beside a failure of the scheduler's, and returns the nodes to avoid."""
        site = self._site
        if not site.slurm or error["blame"] == "cancelled":
            return []
        if error["type"] in _SCHEDULER_SIDE or error["stage"] in ("submit", "queue_wait"):
            (live.shard.folder / NODE_TABLE_NAME).write_text(self._node_table(), "utf-8", "replace")
        if (
            error["blame"] != "infra"
            or error["cause"] in _NOT_THE_NODE
            or error["type"] == ErrorType.LEASE_EXPIRED
        ):
            return []
        suspects = self._suspects(error, hostlist.expand(nodes))
        if len(suspects) == 1:
            error["node"] = suspects[0]
        if error["cause"] in _BROKEN_NODE and (
            new := [node for node in suspects if node not in self._broken]
        ):
            self._broken.update(dict.fromkeys(new))
            site.say(f"keeping the run's other jobs off {', '.join(new)}")
            if not site.places.in_place:
                site.host.write({f"{self._shared_folder()}/{quote(node, '')}": b"" for node in new})
            self._redirect_pending()
        return suspects

    def _suspects(self, error: Error, nodes: list[str]) -> list[str]:
        named = (error["node"] or "").partition(".")[0]
        if named in nodes or len(nodes) <= 1:
            return [named] if named in nodes else nodes
        if error["cause"] == "node_failure":
            usable = read_usable_nodes(self._node_table(), self._site.pool["partition"])
            return [node for node in nodes if node not in usable] if usable else []
        return []

    def _redirect_pending(self) -> None:
        site = self._site
        for batch in list(site.batches.values()):
            pending = [
                job
                for live in batch.tries
                if not live.started and not live.is_ending and live.has_agent
                if all(row.phase is Phase.WAITING for row in live.slurm.live)
                for job in live.jobs
            ]
            shard = batch.tries[0].shard
            if pending and site.slurm and shard.assignment and not shard.assignment.script:
                batch.excluded = self.excluded_for(shard)
                flags = shard.assignment.resolved.config["sbatch"]
                if excluded := commands.excluded_nodes(site.pool, flags, batch.excluded):
                    site.slurm.keep_off(pending, excluded)

    def _affordable(self, suspects: list[str], needed: int) -> list[str]:
        if not suspects:
            return []
        pool = self._site.pool
        usable = read_usable_nodes(self._node_table(), pool["partition"])
        usable -= set(hostlist.expand(",".join(pool["exclude"])))
        excluded = []
        for node in dict.fromkeys(suspects):
            if len(usable - {node}) >= needed:
                usable.discard(node)
                excluded.append(node)
        return sorted(excluded)

    def _node_table(self) -> str:
        assert self._site.slurm
        if self._table is None or time.monotonic() - self._table[0] > _TABLE_LIFE_S:
            table = self._site.slurm.node_table()
            self._table = time.monotonic(), table
        return self._table[1]

    def _shared_folder(self) -> str:
        return f"{self._site.places.root}/bad-nodes/{quote(self._site.pool['name'], '')}"
