"""Where a shard ran, and what differs between two such places."""

from collections.abc import Iterable, Mapping

from slurmgate.model.record import Record

Environment = dict[str, str]

RESOURCES = "allocation"
_MOST_NAMED = 8


def environment_of(records: Iterable[Record]) -> Environment:
    """One text per fact. Where the nodes disagree, it lists each answer."""
    facts: dict[str, set[str]] = {}
    for record in records:
        own = {
            "image": record["image"],
            "nodes": record["nodes"],
            RESOURCES: resources_of(record),
            "slurmgate": record["producer"].removeprefix("slurmgate").strip(),
        }
        reported = [item for node in record["environment"].values() for item in node.items()]
        for name, value in [*own.items(), *reported]:
            if value:
                facts.setdefault(name, set()).add(str(value))
    return {name: _listing(values) for name, values in sorted(facts.items())}


def resources_of(record: Record) -> str | None:
    """Stored, like `_listing`. Memory is rounded, as equal nodes differ in their last megabytes."""
    held = record.get("resources")
    if held is None:
        return None
    cpus, usable, gpus = held["cpus"], held["usable_cpus"], held["gpus"]
    parts = [
        f"{cpus} CPU{'s' * (cpus != 1)}" + (f" ({usable} usable)" if usable < cpus else ""),
        f"{float(format(held['memory_mb'] / 1024, '.2g')):g} GiB",
        f"{gpus} GPU{'s' * (gpus != 1)}" if gpus else "",
    ]
    return ", ".join(filter(None, parts))


def resource_change(before: str | None, after: str | None) -> str | None:
    """A sentence to stand beside a step in a series. A run that recorded none may have had other ones."""
    if before == after or not after:
        return None
    if before:
        return f"The job's resources changed too, from {before} to {after}, so the cause may not be the code"
    return (
        f"The job now has {after}. Earlier runs recorded no resources and may have had others, "
        "so the cause may not be the code"
    )


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each as (name, before, after). Nodes come last: they change most often and matter least."""
    names = sorted(before.keys() | after.keys(), key=lambda name: (name == "nodes", name))
    both = [(name, before.get(name, _absent(name)), after.get(name, _absent(name))) for name in names]
    return [(name, old, new) for name, old, new in both if old != new]


def _absent(name: str) -> str:
    return "(not recorded)" if name == RESOURCES else "(none)"


def _listing(values: set[str]) -> str:
    """Stored, and compared with what earlier versions stored, so its spelling never changes."""
    named = ", ".join(sorted(values)[:_MOST_NAMED])
    return named if len(values) <= _MOST_NAMED else f"{named} and {len(values) - _MOST_NAMED} more"
