"""One loop that compares the ledger with a pool until the two agree that nothing is left to do.

`run`, `execute`, `finalize` and `recover` are all this loop; the last two begin at the ending.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from slurmgate.driver.canceller import Canceller
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.deadlines import is_ripe
from slurmgate.driver.core.polling import Polling
from slurmgate.driver.core.tries import Shard
from slurmgate.driver.finish.collector import Collector
from slurmgate.driver.finish.finisher import Finisher
from slurmgate.driver.holders import Holders
from slurmgate.driver.launch.bad_nodes import BadNodes
from slurmgate.driver.launch.launcher import Launcher
from slurmgate.driver.launch.submitter import Submitter
from slurmgate.driver.restore import restore
from slurmgate.driver.watch.leftovers import Leftovers
from slurmgate.driver.watch.monitor import Monitor
from slurmgate.errors import NoVerdictError
from slurmgate.hosts.host import Unreachable
from slurmgate.interrupt import WIND_DOWN_S, Abandoned
from slurmgate.model.record import ErrorType
from slurmgate.outdir.ledger import Past
from slurmgate.schedulers.base import ControllerAway

_HOST, _CONTROLLER = "the login host", "the controller"
_MOST_PER_TURN = 200  # so that a wave of endings does not keep the queue from being refilled


class Withdrawn(Exception):
    """Another pool could not be prepared."""


@dataclass(frozen=True)
class Ending:
    """Why the driver ends what is live, and until when it waits to see that done."""

    type: str
    message: str
    deadline: float


class PoolDriver:
    def __init__(
        self,
        site: PoolContext,
        shards: Mapping[str, Shard],
        past: Past,
        holders: Collection[str],
        ending: Ending | None = None,
        *,
        whole_run: bool = False,
    ) -> None:
        """`holders` are the claims on the pool's work folder that it gives up when it is done."""
        restore(site, shards, past)
        self.site = site
        self.shards = shards
        self._ending = ending
        self._is_new = ending is None and not site.batches and not site.past_batches
        self._tenancy = Holders(site, holders, shards, past)
        bad_nodes = BadNodes(site, shards.values())
        self._submitter = Submitter(site, shards.values(), bad_nodes)
        self._strays = Leftovers(site, None if whole_run else shards, refuse_rivals=ending is None)
        self._monitor = Monitor(site, self._submitter, self._strays)
        self._canceller = Canceller(site, bad_nodes)
        self._collector = Collector(site)
        self._concluder = Finisher(site, self._collector, bad_nodes, self._submitter.waiting)
        self._pace = Polling(site.scheduler.cheap_queries, time.monotonic())
        self._launcher: Launcher | None = None
        self._asked = self._heard = False
        self._mirrored_at = 0.0
        self._finished = threading.Event()

    @property
    def waiting_reason(self) -> str | None:
        return "an earlier attempt is ending" if self._strays.in_the_way else self._submitter.allowance.reason

    def drive(self, all_prepared: Callable[[], bool]) -> None:
        """Nothing is submitted before `all_prepared` agrees, so that a fault of any pool's stops them all."""
        if self._tenancy.is_over and not (self._ending or self._submitter.waiting or self.site.batches):
            all_prepared()
            return
        if self._ending is None:
            threading.Thread(target=self._keep_leases, daemon=True).start()
        try:
            self._guarded(self._prepare)
            if not all_prepared():
                raise Withdrawn
            self._loop()
        finally:
            self._finished.set()
            self.site.host.close()

    def leave_open(self, type: str, message: str) -> None:
        for shard in self.shards.values():
            if not shard.closed:
                self._concluder.leave_open(shard, type, message)

    def _loop(self) -> None:
        site = self.site
        while not self._guarded(self._turn):
            if self._ending and time.monotonic() > self._ending.deadline:
                raise NoVerdictError(self._unconfirmed())
            if outage := site.outages.past(float("inf") if self._ending else site.pool["outage_timeout_s"]):
                raise NoVerdictError(f"pool {site.pool['name']} is unreachable: {outage}")
            away_s = site.outages.length(_HOST)
            pause = self._tick_s() if away_s is None else min(0.2 + away_s / 4, 15)
            if self._ending:
                time.sleep(min(pause, 1))
            else:
                site.run.interrupt.wait(pause)

    def _guarded(self, action: Callable[[], bool | None]) -> bool:
        try:
            done = action()
        except Unreachable as error:
            self.site.outages.begin(_HOST, error)
        except Abandoned:
            pass
        else:
            self.site.outages.end(_HOST)
            return bool(done)
        return False

    def _prepare(self) -> None:
        if self._ending is None and not self.site.batches:
            self._ask()
            if self._submitter.waiting and self._heard:
                self._launcher = self._tenancy.move_in()

    def _turn(self) -> bool:
        site, waiting = self.site, self._submitter.waiting
        self._notice_interrupt()
        self._monitor.read_signals()
        self._end_doomed()
        if self._query_is_due():
            self._ask()
            self._end_doomed()
        self._conclude_ripe()
        if self._ending is None and waiting:
            self._submit()
        self._mirror_logs()
        if self._ending is None and (site.batches or waiting):
            return False
        if self._ending:
            released = (self._heard and not site.lingering) or (self._is_new and not site.past_batches)
            if not released or any(live.is_ours for live in site.live):
                return False
            self.leave_open(self._ending.type, self._ending.message)
        self._tenancy.move_out()
        return True

    def _end_doomed(self) -> None:
        # A fresh driver looks before it ends anything: jobs may have finished while nobody watched.
        if self._ending and self._asked:
            self._canceller.end_all(self._ending.type, self._ending.message)
        self._canceller.end_hopeless()

    def _notice_interrupt(self) -> None:
        interrupt = self.site.run.interrupt
        if interrupt.at is not None:
            self._ending = Ending(*self.site.run.why_interrupted(), interrupt.at + WIND_DOWN_S)
            self._asked = True

    def _query_is_due(self) -> bool:
        site, live, allowance = self.site, self.site.live, self._submitter.allowance
        ended = sum(one.is_ending for one in live)
        return self._pace.is_due(
            time.monotonic(),
            live,
            outage_s=site.outages.length(_CONTROLLER),
            holding_up=bool(self._submitter.waiting) and ended >= allowance.worthwhile,
            strays=self._strays.in_the_way or bool(self._ending and not live),
        )

    def _ask(self) -> None:
        site = self.site
        try:
            self._monitor.query()
        except ControllerAway as error:
            site.outages.begin(_CONTROLLER, error)
        else:
            site.outages.end(_CONTROLLER)
            self._heard, site.lingering = True, bool(self._strays.live)
        self._asked = True
        self._pace.asked(time.monotonic())

    def _conclude_ripe(self) -> None:
        site, now = self.site, time.monotonic()
        ripe = [live for live in site.live if live.collect_after <= now and is_ripe(live, site.pool, now)]
        if ripe:
            self._monitor.finish(ripe[:_MOST_PER_TURN])
            self._concluder.conclude(ripe[:_MOST_PER_TURN], may_retry=self._ending is None)

    def _submit(self) -> None:
        site = self.site
        if not self._heard or site.outages.length(_CONTROLLER) is not None:
            return
        self._submitter.check_patience(in_the_way=self._strays.in_the_way)
        if not self._strays.in_the_way:
            self._launcher = self._launcher or self._tenancy.move_in()
            if self._submitter.has_room():
                self._yield_to_successors()
                self._submitter.submit_some(self._launcher)

    def _yield_to_successors(self) -> None:
        site, waiting = self.site, self._submitter.waiting
        self._tenancy.note_successors()
        for shard in [shard for shard in waiting if shard.id in site.superseded] if site.superseded else ():
            waiting.remove(shard)
            self._concluder.leave_open(
                shard, ErrorType.JOB_CANCELLED, "a later attempt or `recover` took its place"
            )

    def _mirror_logs(self) -> None:
        running = [live for live in self.site.live if live.started and not live.is_ending]
        if running and time.monotonic() - self._mirrored_at > min(0.2 + len(running) / 20, 10):
            self._collector.mirror_logs(running)
            self._mirrored_at = time.monotonic()

    def _tick_s(self) -> float:
        site = self.site
        if not site.slurm:
            return 0.01 if self._submitter.waiting or any(live.is_ending for live in site.live) else 0.05
        if any(live.is_ending for live in site.live):
            return 0.02 if len(self.shards) < 50 else 0.05
        return 0.15 if site.pool["ssh"] else 0.05

    def _keep_leases(self) -> None:
        """A thread of its own, which neither a hanging query nor a long collection holds up."""
        site, interrupt = self.site, self.site.run.interrupt
        period = min((site.pool["lease_s"] or 150) / 5, 30)
        pause = 0.0
        while not interrupt.wait(pause) and not self._finished.is_set():
            pause = min(period, 1)
            with contextlib.suppress(Unreachable, Abandoned, OSError):
                if site.batches:
                    leases = [f"{site.places.batch(name)}/lease" for name in list(site.batches)]
                    site.host.touch(leases, os.urandom(8).hex().encode())
                pause = period
        if not self._finished.is_set():
            with contextlib.suppress(Unreachable, Abandoned, OSError, NoVerdictError):
                self._canceller.end_all(*self.site.run.why_interrupted())

    def _unconfirmed(self) -> str:
        site = self.site
        jobs = [job.id for live in site.live for job in live.jobs] + [row.job.id for row in self._strays.live]
        named = f"job {', '.join(jobs[:10])}" if jobs else "the run's jobs"
        why = site.outages.past(0)
        return (
            f"pool {site.pool['name']}: the release of {named} is not confirmed{f' ({why})' if why else ''}. "
            f"The work folder is kept; `slurmgate finalize --out {site.run.out.path}` tries again"
        )
