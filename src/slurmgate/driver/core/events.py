"""What the driver can hear, beside the ledger's entries in `model.entries`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from slurmgate.agent.protocol import AgentResult
from slurmgate.driver.core.outages import Party
from slurmgate.driver.core.tries import Batch, LiveTry, Shard
from slurmgate.model.entries import TryEntry
from slurmgate.model.record import Error, ErrorType
from slurmgate.schedulers.base import JobRef, JobStatus, Submitted


class Due(Enum):
    """Time has passed. Each asks what is to be done about one thing, so asking again is harmless."""

    CANCELLING = auto()
    QUERYING = auto()
    FINISHING = auto()
    SUBMITTING = auto()
    LEAVING = auto()
    GIVING_UP = auto()


@dataclass(frozen=True)
class Stopping:
    """Why the driver is to end what is live, and until when it waits to see that done."""

    type: ErrorType
    message: str
    deadline: float
    at_once: bool = False  # without a look at what has finished meanwhile


@dataclass(frozen=True)
class Away:
    party: Party
    why: str
    is_hopeless: bool = False  # waiting will not mend it


@dataclass(frozen=True)
class Back:
    party: Party


# From the jobs' files


@dataclass(frozen=True)
class Signalled:
    names: Collection[str]  # all that the signal folder holds


@dataclass(frozen=True)
class ResultRead:
    live: LiveTry
    result: AgentResult


@dataclass(frozen=True)
class FilesLate:
    live: LiveTry


# From Slurm


@dataclass(frozen=True)
class Answered:
    batch: Batch
    said: Submitted
    largest_array: int | None = None


@dataclass(frozen=True)
class Traced:
    """All that can be found of an unconfirmed submission."""

    batch: Batch
    receipt: str | None  # what sbatch printed; None while it runs
    named: Sequence[JobRef]  # in the queue
    claimed: Sequence[JobRef] = ()  # by a job that has started
    accounted: Sequence[JobRef] | None = None  # None if accounting has not said


@dataclass(frozen=True)
class Listed:
    statuses: Sequence[JobStatus]
    asking_to_requeue: Collection[LiveTry] = ()


@dataclass(frozen=True)
class Accounted:
    tries: Sequence[LiveTry]
    rows: Sequence[JobStatus] | None  # None if it does not answer
    has_accounting: bool


@dataclass(frozen=True)
class MemoryLearned:
    seconds: float  # for which the controller lists a job that has ended


@dataclass(frozen=True)
class Queried:
    """A query is complete. `leftovers` are live jobs of the run that no try stands for."""

    leftovers: Sequence[JobRef] = ()
    in_the_way: bool = False  # an earlier attempt's workload may still run


@dataclass(frozen=True)
class Superseded:
    shards: Collection[str]  # that a later attempt has taken over


# From a submit command, and from the last look at a try


@dataclass(frozen=True)
class CommandSeen:
    live: LiveTry
    more_may_come: bool
    is_whole: bool = False  # it has ended well, and each of its calls has a job


@dataclass(frozen=True)
class Faulted:
    """A failure that any driver would find again, so the ledger need not keep it."""

    live: LiveTry
    error: Error


# What came of an action


@dataclass(frozen=True)
class ToldToStop:
    tries: Sequence[LiveTry]


@dataclass(frozen=True)
class Cancelled:
    tries: Sequence[LiveTry]


@dataclass(frozen=True)
class NodesExcluded:
    batch: Batch
    nodes: list[str]


@dataclass(frozen=True)
class NodesGivenBack:
    batch: Batch


@dataclass(frozen=True)
class LeftOpen:
    shard: Shard
    error: Error


Event = (
    TryEntry
    | Due
    | Stopping
    | Away
    | Back
    | Signalled
    | ResultRead
    | FilesLate
    | Answered
    | Traced
    | Listed
    | Accounted
    | MemoryLearned
    | Queried
    | Superseded
    | CommandSeen
    | Faulted
    | ToldToStop
    | Cancelled
    | NodesExcluded
    | NodesGivenBack
    | LeftOpen
)
