"""What the parts of a driver share: the run that they serve, and one pool's means of serving it."""

import signal
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from slurmgate.agent.masking import Masker
from slurmgate.agent.secrecy import Secrecy
from slurmgate.driver.core.tries import Batch, LiveTry
from slurmgate.driver.names import Caller, run_prefix
from slurmgate.driver.workdir.folder import Places, Workdir
from slurmgate.hosts.connect import connect
from slurmgate.hosts.host import Unreachable
from slurmgate.interrupt import Interrupt
from slurmgate.model.config import Pool
from slurmgate.model.manifest import Manifest
from slurmgate.model.record import ErrorType
from slurmgate.outdir.layout import OutFolder
from slurmgate.outdir.ledger import Ledger
from slurmgate.schedulers.base import Scheduler
from slurmgate.schedulers.local import LocalScheduler
from slurmgate.schedulers.slurm.scheduler import SlurmScheduler

if TYPE_CHECKING:
    from slurmgate.history.gate import Gate


@dataclass
class Run:
    manifest: Manifest
    out: OutFolder
    folder: Path | None  # the suite's
    environ: Mapping[str, str]
    runner: str | None
    say: Callable[[str], None]
    secrecy: Secrecy = field(default_factory=lambda: Secrecy({}))
    secret_values: frozenset[str] = frozenset()
    stages_files: bool = True
    history: Path | None = None
    gate: "Gate | None" = None
    confirm: bool = False  # a regression is run once more before it counts
    nested: bool = False  # it runs inside another driver's job, whose record it continues
    caller: Caller = field(default_factory=Caller)
    interrupt: Interrupt = field(default_factory=Interrupt)

    def __post_init__(self) -> None:
        self.prefix = run_prefix(self.manifest)
        self.ledger = Ledger(self.out.ledger, lambda text: self.say(text))
        self.masker = Masker(self.secret_values)

    def why_interrupted(self) -> tuple[ErrorType, str]:
        """The error of what the interrupt ends."""
        if self.interrupt.signal is None:
            return ErrorType.JOB_CANCELLED, "the run was cancelled from another terminal"
        return ErrorType.INTERRUPTED, f"slurmgate was stopped by {signal.Signals(self.interrupt.signal).name}"


def with_secrets(
    run: Run, names: Iterable[str], values: Iterable[str] = (), not_secrets: Iterable[str] = ()
) -> Run:
    """Adds the secrets that a suite names to those that the environment gives away."""
    secrecy = Secrecy(run.environ, names, not_secrets)
    return replace(run, secrecy=secrecy, secret_values=frozenset({*secrecy.values, *values} - {""}))


class Outages:
    """What has not been answering, and since when."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._current: dict[str, tuple[float, Unreachable]] = {}

    def begin(self, what: str, error: Unreachable) -> None:
        if what not in self._current:
            self._say(f"{what} does not answer, and will be asked again ({error})")
        self._current[what] = (self._current.get(what, (time.monotonic(),))[0], error)

    def end(self, what: str) -> None:
        if self._current.pop(what, None):
            self._say(f"{what} answers again")

    def length(self, what: str) -> float | None:
        return time.monotonic() - self._current[what][0] if what in self._current else None

    def past(self, limit_s: float) -> Unreachable | None:
        outages = self._current.values()
        return next((e for since, e in outages if e.hopeless or time.monotonic() - since > limit_s), None)


class PoolContext:
    def __init__(self, run: Run, pool: Pool, attempt: int) -> None:
        self.run = run
        self.pool = pool
        self.attempt = attempt
        self.host = connect(pool, run.environ, run.secrecy.variables, run.interrupt)
        self.workdir = Workdir(self.host, pool, run.out, run.prefix)
        self.slurm = SlurmScheduler(self.host, pool) if pool["scheduler"] == "slurm" else None
        harmless = {name: value for name, value in run.environ.items() if name not in run.secrecy.variables}
        self.scheduler: Scheduler = self.slurm or LocalScheduler(harmless, run.prefix)
        self.outages = Outages(self.say)
        self.batches: dict[str, Batch] = {}  # those with a try that has not ended
        self.past_batches: set[str] = set()  # all others of this driver's shards and attempt
        self.shared_batches: set[str] = set()  # those of them whose folders others' tasks still need
        self.superseded: set[str] = set()  # shards that a later attempt has taken over
        self.lingering = False  # a job was judged before Slurm had confirmed its release

    @property
    def places(self) -> Places:
        return self.workdir.places

    @property
    def live(self) -> list[LiveTry]:
        return [live for batch in list(self.batches.values()) for live in list(batch.tries)]

    def say(self, text: str) -> None:
        self.run.say(f"pool {self.pool['name']}: {text}")

    def tell_to_stop(self, tries: Iterable[LiveTry]) -> None:
        """Through a file that the agent watches, which works whatever Slurm believes."""
        untold = {live for live in tries if not live.told_to_stop}
        arrays = {live.batch for live in untold if live.batch.size > 1 and not live.batch.shared}
        whole = {one for one in arrays if all(live in untold or live.result for live in one.tries)}
        folders = [self.places.batch(batch.name) for batch in whole]
        folders += [self.places.try_folder(live) for live in untold if live.batch not in whole]
        if folders:
            with suppress(OSError):  # A full work folder must not keep scancel from being sent.
                self.host.touch(f"{folder}/stop" for folder in folders)
        for live in untold:
            live.told_to_stop = True

    def retire(self, batch: Batch) -> None:
        del self.batches[batch.name]
        self.past_batches.add(batch.name)
        if batch.shared:
            self.shared_batches.add(batch.name)
