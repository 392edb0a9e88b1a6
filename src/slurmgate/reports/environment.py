"""What the run ran on: nodes with the same hardware and software share a row."""

from dataclasses import dataclass

from slurmgate.history.environment import RESOURCES, resources_of
from slurmgate.reports.view import RunView

USUAL_ORDER = ("gpu", "driver", "cuda", "rocm", "cpu", "os", "image", RESOURCES)
MAX_COLUMNS = 24


@dataclass(frozen=True)
class EnvironmentRow:
    pool: str
    facts: dict[str, str]
    nodes: list[str]
    shards: int


@dataclass(frozen=True)
class EnvironmentTable:
    columns: list[str]
    rows: list[EnvironmentRow]  # the commonest first, so the odd node out comes last


def environment_table(view: RunView) -> EnvironmentTable:
    seen: dict[tuple[str, tuple[tuple[str, str], ...]], tuple[set[str], set[str]]] = {}
    for shard in view.shards:
        held = resources_of(shard.record)
        for node, found in shard.record["environment"].items():
            facts = {RESOURCES: held, **found} if held else found
            key = shard.planned["pool"], tuple(sorted(facts.items()))
            nodes, shards = seen.setdefault(key, (set(), set()))
            nodes.add(node)
            shards.add(shard.id)
    rows = [
        EnvironmentRow(pool, dict(facts), sorted(nodes), len(shards))
        for (pool, facts), (nodes, shards) in seen.items()
    ]
    names = {name for row in rows for name in row.facts}
    columns = [name for name in USUAL_ORDER if name in names] + sorted(names.difference(USUAL_ORDER))
    return EnvironmentTable(columns[:MAX_COLUMNS], sorted(rows, key=lambda row: (row.pool, -row.shards)))
