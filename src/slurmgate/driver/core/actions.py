"""What the core can ask for. An action that a lost connection ends is asked for again while it is needed."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from slurmgate.driver.core.tries import Batch, LiveTry, Shard
from slurmgate.model.entries import TryEntry
from slurmgate.model.job_ref import JobRef
from slurmgate.model.record import Error, ErrorType


class Log(NamedTuple):
    """Writes the entries to the ledger. Only then does the core hear them."""

    entries: Sequence[TryEntry]


class Say(NamedTuple):
    text: str


class Query(NamedTuple):
    pass


class Submit(NamedTuple):
    shards: list[Shard]  # as one job, or one array
    tasks: list[int] | None = None  # for each shard, where they take turns


class Discard(NamedTuple):
    """Removes a submission's folder, so that a job that turns up after all has nothing to run."""

    batch: Batch


class KeepRefusal(NamedTuple):
    batch: Batch
    text: str


class Cancel(NamedTuple):
    """Stop files come first: they work even if the controller is away."""

    to_stop: Sequence[LiveTry]
    tries: Sequence[LiveTry] = ()
    jobs: Collection[JobRef] = ()
    reasons: Sequence[TryEntry] = ()  # logged afterwards, so that a slow or full disk keeps no job alive


class GiveBackNodes(NamedTuple):
    batch: Batch


class ClearSignal(NamedTuple):
    name: str


class LookForClaims(NamedTuple):
    tries: Sequence[LiveTry]


class FindLogs(NamedTuple):
    live: LiveTry


class Finish(NamedTuple):
    tries: Sequence[LiveTry]
    may_retry: bool


class LeaveOpen(NamedTuple):
    """Writes records for shards that this driver will not finish."""

    shards: Sequence[Shard]
    type: ErrorType
    message: str


class Skip(NamedTuple):
    """Writes records for shards that are not to run."""

    shards: Sequence[Shard]
    error: Error
    is_final: bool  # otherwise they stay open in the ledger


class MoveOut(NamedTuple):
    """Nothing is left to do."""


class GiveUp(NamedTuple):
    why: str
    has_unconfirmed_jobs: bool = False


Action = (
    Log
    | Say
    | Query
    | Submit
    | Discard
    | KeepRefusal
    | Cancel
    | GiveBackNodes
    | ClearSignal
    | LookForClaims
    | FindLogs
    | Finish
    | LeaveOpen
    | Skip
    | MoveOut
    | GiveUp
)
