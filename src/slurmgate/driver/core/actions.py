"""What the core can ask for. An action that a lost connection ends is asked for again while it is needed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from slurmgate.driver.core.tries import Batch, LiveTry, Shard
from slurmgate.model.entries import TryEntry
from slurmgate.model.record import ErrorType
from slurmgate.schedulers.base import JobRef


@dataclass(frozen=True)
class Log:
    """Writes the entries to the ledger. Only then does the core hear them."""

    entries: Sequence[TryEntry]


@dataclass(frozen=True)
class Say:
    text: str


@dataclass(frozen=True)
class Query:
    pass


@dataclass(frozen=True)
class Submit:
    shards: list[Shard]  # as one job, or one array


@dataclass(frozen=True)
class Discard:
    """Removes a submission's folder, so that a job that turns up after all has nothing to run."""

    batch: Batch


@dataclass(frozen=True)
class KeepRefusal:
    batch: Batch
    text: str


@dataclass(frozen=True)
class Cancel:
    """Stop files come first: they work even if the controller is away."""

    to_stop: Sequence[LiveTry]
    tries: Sequence[LiveTry] = ()
    jobs: Collection[JobRef] = ()
    reasons: Sequence[TryEntry] = ()  # logged afterwards, so that a slow or full disk keeps no job alive


@dataclass(frozen=True)
class GiveBackNodes:
    batch: Batch


@dataclass(frozen=True)
class ClearSignal:
    name: str


@dataclass(frozen=True)
class FindLogs:
    live: LiveTry


@dataclass(frozen=True)
class Finish:
    tries: Sequence[LiveTry]
    may_retry: bool


@dataclass(frozen=True)
class LeaveOpen:
    """Writes records for shards that this driver will not finish."""

    shards: Sequence[Shard]
    type: ErrorType
    message: str


@dataclass(frozen=True)
class MoveOut:
    """Nothing is left to do."""


@dataclass(frozen=True)
class GiveUp:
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
    | FindLogs
    | Finish
    | LeaveOpen
    | MoveOut
    | GiveUp
)
