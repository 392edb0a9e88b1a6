"""What the driver can hear, beside the ledger's entries in `model.entries`."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from slurmgate.agent.protocol import AgentResult
from slurmgate.driver.core.outages import Party
from slurmgate.driver.core.tries import Batch, LiveTry, Looked, Shard
from slurmgate.model.entries import TryEntry
from slurmgate.model.job_ref import JobRef
from slurmgate.model.record import Error, ErrorType
from slurmgate.schedulers.base import JobStatus, Submitted
from slurmgate.verdict.submit_command import EndedCommand


class Due(Enum):
    """Time has passed. Each asks what is to be done about one thing, so asking again is harmless."""

    CANCELLING = auto()
    QUERYING = auto()
    FINISHING = auto()
    SKIPPING = auto()
    SUBMITTING = auto()
    LEAVING = auto()
    GIVING_UP = auto()


class Stopping(NamedTuple):
    """Why the driver is to end what is live, and until when it waits to see that done."""

    type: ErrorType
    message: str
    deadline: float
    at_once: bool = False  # without a look at what has finished meanwhile


class Away(NamedTuple):
    party: Party
    why: str
    is_hopeless: bool = False  # waiting will not mend it


class Back(NamedTuple):
    party: Party


# From the jobs' files


class Signalled(NamedTuple):
    names: Collection[str]  # all that the signal folder holds


class ResultRead(NamedTuple):
    live: LiveTry
    result: AgentResult


class Claimed(NamedTuple):
    claimed: Sequence[LiveTry]
    unclaimed: Sequence[LiveTry]


class FilesLate(NamedTuple):
    live: LiveTry


# From Slurm


class Answered(NamedTuple):
    batch: Batch
    said: Submitted
    largest_array: int | None = None


class Traced(NamedTuple):
    """All that can be found of an unconfirmed submission."""

    batch: Batch
    receipt: str | None  # what sbatch printed; None while it runs
    named: Sequence[JobRef]  # in the queue
    claimed: Sequence[JobRef] = ()  # by a job that has started
    accounted: Sequence[JobRef] | None = None  # None if accounting has not said


class Listed(NamedTuple):
    statuses: Sequence[JobStatus]
    asking_to_requeue: Collection[LiveTry] = ()


class Accounted(NamedTuple):
    tries: Sequence[LiveTry]
    rows: Sequence[JobStatus] | None  # None if it does not answer
    has_accounting: bool


class MemoryLearned(NamedTuple):
    seconds: float  # for which the controller lists a job that has ended


class Queried(NamedTuple):
    """A query is complete. `leftovers` are live jobs of the run that no try stands for."""

    leftovers: Sequence[JobRef] = ()
    in_the_way: bool = False  # an earlier attempt's workload may still run


class Superseded(NamedTuple):
    shards: Collection[str]  # that a later attempt has taken over


# From a submit command, and from the last look at a try


class CommandSeen(NamedTuple):
    live: LiveTry
    command: EndedCommand | None  # None while it runs
    has_unlisted_jobs: bool = False  # newer than the query, or forgotten
    has_failed_jobs: bool = False


class LookedAt(NamedTuple):
    live: LiveTry
    found: Looked


# What came of an action


class ToldToStop(NamedTuple):
    tries: Sequence[LiveTry]


class Cancelled(NamedTuple):
    tries: Sequence[LiveTry]


class NodesExcluded(NamedTuple):
    batch: Batch
    nodes: list[str]


class NodesGivenBack(NamedTuple):
    batch: Batch


class LeftOpen(NamedTuple):
    shard: Shard
    error: Error


class Unfinished(NamedTuple):
    """These shards, of any pool, get no verdict from this call."""

    shards: Sequence[str]
    error: Error


class Unsupplied(NamedTuple):
    """The outputs that a job needs are not all there."""

    job: str
    error: Error


Event = (
    TryEntry
    | Due
    | Stopping
    | Away
    | Back
    | Signalled
    | ResultRead
    | Claimed
    | FilesLate
    | Answered
    | Traced
    | Listed
    | Accounted
    | MemoryLearned
    | Queried
    | Superseded
    | CommandSeen
    | LookedAt
    | ToldToStop
    | Cancelled
    | NodesExcluded
    | NodesGivenBack
    | LeftOpen
    | Unfinished
    | Unsupplied
)
