"""Where a shard ran, and what differs between two such places."""

from collections.abc import Iterable, Mapping

from slurmgate.model.record import Record

Environment = dict[str, str]

_MOST_NAMED = 8


def environment_of(records: Iterable[Record]) -> Environment:
    """One text per fact. Where the nodes disagree, it lists each answer."""
    facts: dict[str, set[str]] = {}
    for record in records:
        own = {
            "image": record["image"],
            "nodes": record["nodes"],
            "slurmgate": record["producer"].removeprefix("slurmgate").strip(),
        }
        reported = [item for node in record["environment"].values() for item in node.items()]
        for name, value in [*own.items(), *reported]:
            if value:
                facts.setdefault(name, set()).add(str(value))
    return {name: _listing(values) for name, values in sorted(facts.items())}


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each as (name, before, after). Nodes come last: they change most often and matter least."""
    names = sorted(before.keys() | after.keys(), key=lambda name: (name == "nodes", name))
    both = [(name, before.get(name, "(none)"), after.get(name, "(none)")) for name in names]
    return [(name, old, new) for name, old, new in both if old != new]


def _listing(values: set[str]) -> str:
    """Stored, and compared with what earlier versions stored, so its spelling never changes."""
    named = ", ".join(sorted(values)[:_MOST_NAMED])
    return named if len(values) <= _MOST_NAMED else f"{named} and {len(values) - _MOST_NAMED} more"
