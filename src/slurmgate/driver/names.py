"""The names of submissions. A name alone says which run, call, shard and attempt a job belongs to."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from slurmgate.model.manifest import Manifest
from slurmgate.schedulers.base import JobStatus

_ARRAY, _SHARED = "ARRAY", "SHARED"  # Shard ids are in lower case.
_NAME = re.compile(r"(sg-[0-9a-f]{12})(?:-([0-9a-f]{16}))?\.([\w-]+)\.a([0-9]+)\.t[0-9]+\.[0-9a-f]{6}")


class Name(NamedTuple):
    text: str
    prefix: str
    shard: str | None  # None for several
    attempt: int
    caller: str  # a Caller's id


class Caller(NamedTuple):
    """Tells apart the calls that share a run, as the jobs of one CI pipeline do.

    The first half of its id stands for the CI job, and is the same when that job is retried.
    """

    id: str = ""  # Empty, as in what slurmgate 0.1 began, it stands for every call of the run.
    is_retriable: bool = False  # the CI system numbers its attempts, and starts one when the last has ended
    ci_job: str | None = None  # for the record: whose retry a later attempt is
    staging: str = ""  # Calls share a staged copy, which jobs may write to, only where this is equal.

    def is_same(self, other: str) -> bool:
        return not self.id or other in ("", self.id)

    def succeeds(self, other: str) -> bool:
        """Whether an earlier attempt of that call is this one's to end."""
        return self.is_same(other) or (self.is_retriable and other[:8] == self.id[:8])

    def prefix(self, run: str) -> str:
        return f"{run}-{self.id}" if self.id else run


def run_prefix(manifest: Manifest) -> str:
    parts = [manifest["project"], manifest["suite"], manifest["run_id"]]
    return "sg-" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def batch_name(
    prefix: str,
    shards: Sequence[str],
    attempt: int,
    number: int,
    unique: str = "",
    *,
    takes_turns: bool = False,
) -> str:
    """Every sbatch call has a name of its own, as Slurm also remembers the calls that it refused."""
    what = shards[0] if len(shards) == 1 else _SHARED if takes_turns else _ARRAY
    return f"{prefix}.{what}.a{attempt}.t{number}.{unique or os.urandom(3).hex()}"


def read_name(text: str) -> Name | None:
    match = _NAME.fullmatch(text)
    if match is None:
        return None
    prefix, caller, shard, attempt = match.groups("")
    return Name(text, prefix, None if shard in (_ARRAY, _SHARED) else shard, int(attempt), caller)


def caller_in(batch: str) -> str:
    return batch.partition(".")[0].removeprefix("sg-").partition("-")[2]


def name_of(status: JobStatus) -> Name | None:
    """A user's script may keep its own job name; its copy still lies in a folder named by us."""
    return read_name(status.name) or read_name(PurePosixPath(status.script).parent.name)


def by_batch(statuses: Iterable[JobStatus]) -> defaultdict[str, list[JobStatus]]:
    named = defaultdict(list)
    for status in statuses:
        if name := name_of(status):
            named[name.text].append(status)
    return named
