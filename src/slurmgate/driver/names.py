"""The names of submissions. A name alone says which run, shard and attempt a job belongs to."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from slurmgate.model.manifest import Manifest
from slurmgate.schedulers.base import JobStatus

_ARRAY = "ARRAY"  # Shard ids are in lower case.
_NAME = re.compile(r"(sg-[0-9a-f]{12})\.([\w-]+)\.a([0-9]+)\.t[0-9]+\.[0-9a-f]{6}")


class Name(NamedTuple):
    text: str
    prefix: str
    shard: str | None  # None for an array
    attempt: int


def run_prefix(manifest: Manifest) -> str:
    parts = [manifest["project"], manifest["suite"], manifest["run_id"]]
    return "sg-" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def batch_name(prefix: str, shards: Sequence[str], attempt: int, number: int, unique: str = "") -> str:
    """Every sbatch call has a name of its own, as Slurm also remembers the calls that it refused."""
    what = shards[0] if len(shards) == 1 else _ARRAY
    return f"{prefix}.{what}.a{attempt}.t{number}.{unique or os.urandom(3).hex()}"


def read_name(text: str) -> Name | None:
    match = _NAME.fullmatch(text)
    return Name(text, match[1], None if match[2] == _ARRAY else match[2], int(match[3])) if match else None


def name_of(status: JobStatus) -> Name | None:
    """A user's script may keep its own job name; its copy still lies in a folder named by us."""
    return read_name(status.name) or read_name(PurePosixPath(status.script).parent.name)
