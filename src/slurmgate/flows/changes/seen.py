"""The output folder's `seen/`: what each shard's workload could see, kept for a later `--reuse`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from slurmgate.files import write_json
from slurmgate.model.shapes import TEXT, Each, Fields, mismatch
from slurmgate.outdir.hidden_names import Rename

SEEN_VERSION = 1


class SeenShard(TypedDict):
    parts: dict[str, str]  # of its definition
    lists: dict[str, int]  # by what each is a list of


class _Dated(TypedDict, total=False):
    began_at: str  # dates an attempt that left no record


class Seen(_Dated):
    schema_version: int
    run_id: str
    key: str  # names the key of the digests
    shards: dict[str, SeenShard]
    lists: list[dict[str, str]]  # files or variables, each with a name for its content
    ended: bool  # so the next three are complete
    outputs: list[str]  # logs and the like that its jobs wrote, which never count
    made: dict[str, str]  # other files that they made, which count once they change again
    unsteady: list[str]  # the rest of what changed while it ran


_SEEN = Fields(
    {
        "schema_version": (int,),
        "run_id": TEXT,
        "key": TEXT,
        "shards": Each(dict, Fields({"parts": Each(dict, TEXT), "lists": Each(dict, (int,))})),
        "lists": Each(list, (dict,)),
        "ended": (bool,),
        "outputs": Each(list, TEXT),
        "made": Each(dict, TEXT),
        "unsteady": Each(list, TEXT),
    },
    {"began_at": TEXT},
)


def read_seen(path: Path) -> Seen | None:
    with suppress(OSError, ValueError, RecursionError):
        seen: Seen = json.loads(path.read_bytes())
        if not mismatch(seen, _SEEN) and seen["schema_version"] == SEEN_VERSION:
            used = {at for shard in seen["shards"].values() for at in shard["lists"].values()}
            return seen if used <= set(range(len(seen["lists"]))) else None
    return None


def renamed(seen: Seen, rename: Rename) -> Seen:
    return {
        **seen,
        "lists": list(map(rename, seen["lists"])),
        "outputs": list(rename(dict.fromkeys(seen["outputs"]))),
        "made": rename(seen["made"]),
        "unsteady": list(rename(dict.fromkeys(seen["unsteady"]))),
    }


def write_seen(path: Path, seen: Seen) -> None:
    path.parent.mkdir(exist_ok=True)
    write_json(path, seen)
