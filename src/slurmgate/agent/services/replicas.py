"""Starts a job's services in dependency order, and ends the job if one dies or never gets ready."""

from __future__ import annotations

import time

from .. import marks
from ..commands import may_resize, own_srun_flags, ready_command, replica_commands
from ..failures import Ended, duration, some
from ..launch.tasks import Task
from ..process.loop import TICK_S
from ..process.output import Stream
from .readiness import await_ready, is_listening_here, refuses
from .stopping import new_mark, stop_replicas

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..commands import Command
    from ..launch.addresses import Endpoint
    from ..launch.launcher import Launcher
    from ..protocol import Service

# A dying server drops its connections first, and may then take seconds to let go of its GPUs and exit.
DEATH_WAIT_S = 1.0
CLOSED_PORT_WAIT_S = 5.0
LEAST_LIFE_S = 1.0  # of a service without `ready`, or a quick step would outrun its failure to start
START_WAIT_S = 600.0  # for the ranks of a service without `ready`; a container may take minutes to unpack
START_POLL_S = 0.05
LAST_OUTPUT_WAIT_S, QUIET_S, NEAR_QUIET_S = 2.0, 0.5, 0.15
KEPT_REASON_BYTES, LONGEST_REASON = 1 << 16, 300


class Replica:
    def __init__(self, launcher: Launcher, service: Service, command: Command, endpoint: Endpoint) -> None:
        self.service = service
        command.nodes = launcher.job.allocation.in_rank_order(command.nodes)
        own = endpoint.values(service["name"])  # In its own `env`, a service's address is the replica's.
        command.env = {name: marks.fill(value, own) for name, value in command.env.items()}
        command.env.update(endpoint.variables())
        if command.stop:
            command.env["SLURMGATE_STOP_MARK"] = new_mark()
        self.host, self.port = endpoint.host, endpoint.port
        self.name = command.name
        self.log_name = f"{command.name}.log"
        self.task: Task | None = None
        self._launcher = launcher
        self._command = command
        self._waiter: Task | None = None  # until the replica is ready
        self._timeout_s = service["ready"]["timeout_s"] if service["ready"] else START_WAIT_S
        self._log_start = 0
        self._was_ready = False
        self._reasons = bytearray()
        self._started_at = self._asked_at = 0.0
        self._has_listened = False
        self._port_looked_at = 0.0

    @property
    def is_ready(self) -> bool:
        """Rank 0 may answer while others have never started."""
        if self._waiter and (answer := self._waiter.exit()) and not answer.code:
            self._waiter = None
        return self.task is not None and self._waiter is None and self.task.has_started()

    def start(self) -> None:
        self._log_start = self._launcher.job.log(self.name).size()
        task = self._launcher.start(self._command)
        self._started_at = time.monotonic()
        try:
            self._ask()
        finally:
            self.task = task  # only now, or it would count as ready while its check is being started

    def ask_again(self, timeout_s: float | None = None) -> None:
        """It is not ready until it has answered anew. What its log has said stays said."""
        if (ready := self.service["ready"]) and ready["kind"] != "log" and self.is_ready:
            self._was_ready, self._timeout_s = True, timeout_s or ready["timeout_s"]
            self._ask()

    def _ask(self) -> None:
        job, ready = self._launcher.job, self.service["ready"]
        self._reasons.clear()
        if command := ready_command(self.service, self._command):
            # Into no log: `fail_on` and `stall` must not hear what a check says of a server that is loading.
            self._waiter = self._launcher.start(command, self._hear)
        elif ready:
            log, reasons = job.log(self.name).path, Stream(self._hear, job.masker)
            child = job.loop.fork(
                lambda: await_ready(ready, self.host, self.port, log, self._log_start), reasons
            )
            self._waiter = Task(job, [child])
        self._asked_at = time.monotonic()

    def _hear(self, reasons: bytes) -> None:
        self._reasons += reasons
        del self._reasons[:-KEPT_REASON_BYTES]

    def _last_reason(self) -> str:
        lines = self._reasons.decode("utf-8", "replace").splitlines()
        of_the_check = [line for line in lines if "its check exited" in line]  # rather than srun's
        return (of_the_check or lines or ["it gave no answer"])[-1][:LONGEST_REASON]

    def stop_asking(self) -> None:
        if self._waiter and not self._waiter.is_gone():
            self._launcher.stop(self._waiter)

    def to_stop(self) -> list[tuple[Command, Task]]:
        is_running = self._command.stop and self.task and not self.task.is_gone()
        return [(self._command, self.task)] if is_running and self.task else []

    def check(self) -> None:
        name, ready = self._command.name, self.service["ready"]
        ending = self.task.exit(any_rank=True) if self.task else None
        if ending and ending.lost:
            self._launcher.job.rule_out_cancellation(ending.code)
            raise ending.launch_failure(f"service {name}", self.log_name)
        if ending:
            when = " while in use" if self._was_ready or self.is_ready else " before it was ready"
            message = f"service {name} {ending}{when if ending.started else self._blame_flags()}"
            raise Ended("service", message, log=self.log_name, exit_code=ending.code, node=ending.node)
        if self.task and self.task.has_started():
            self._count_ranks(self.task)
        if self.task and time.monotonic() - self._port_looked_at >= TICK_S:
            self.look_at_port()
        if self.task is None or self.is_ready:
            return
        if self._waiter and (answer := self._waiter.exit()) and answer.code:
            self._launcher.job.rule_out_cancellation(answer.code)
            if answer.lost:
                raise answer.launch_failure(f"the readiness check of service {name}", self.log_name)
            if ready and ready["kind"] == "run":
                raise self.failure(f"cannot get ready: {self._last_reason()}")
            raise Ended("agent", f"the readiness check of service {name} ended with code {answer.code}")
        timeout_s = self._timeout_s
        if self._launcher.job.loop.clock.watched_since(self._asked_at) < timeout_s:
            return
        if absent := self.task.absent():
            raise absent.launch_failure(f"service {name}, after {duration(timeout_s)}", self.log_name)
        if self._waiter and not self._waiter.is_gone():
            ready_now = "ready again" if self._was_ready else "ready"
            raise self.failure(f"was not {ready_now} within {duration(timeout_s)}: {self._last_reason()}")

    def _count_ranks(self, task: Task) -> None:
        """Its address and GPUs were given out for the planned nodes. Each try of a shared job is warned."""
        if empty := task.empty_nodes():
            raise self.failure(f"has no rank on {some(empty)}, where it was to run{self._blame_flags()}")
        warnings = self._launcher.job.warnings
        warnings += [one for one in task.miscount(f"service {self.name}") if one not in warnings]

    def _blame_flags(self) -> str:
        flags = own_srun_flags(self._command, self._launcher.job.workload)
        sizing = [flag for flag in flags if may_resize([flag])]
        return f"; `srun` has {some(sizing)}, which overrides its `nodes` or `tasks`" if sizing else ""

    def look_at_port(self) -> None:
        """A port that has been open is owed to stay so, whatever `ready` says."""
        self._port_looked_at = time.monotonic()
        if not (self._has_listened or self._is_asked or self._command.nodes[0]):
            self._has_listened = is_listening_here(self.port)

    def seems_alive(self) -> bool:
        if self.task and self.task.is_ending():
            return False
        if self._is_asked:
            return not refuses(self.host, self.port)
        return not self._has_listened or is_listening_here(self.port)

    def unproven_s(self) -> float:
        return 0 if self.service["ready"] else self._started_at + LEAST_LIFE_S - time.monotonic()

    @property
    def _is_asked(self) -> bool:
        ready = self.service["ready"]
        return ready is not None and ready["kind"] in ("http", "tcp")

    def failure(self, what: str) -> Ended:
        node = self._launcher.job.allocation.nodes[self._command.nodes[0]]
        return Ended("service", f"service {self._command.name} {what}", log=self.log_name, node=node)


class Services:
    """One start of the job's services. Another may follow `stop` and the clean-up, at the same addresses."""

    def __init__(self, launcher: Launcher) -> None:
        self._job = job = launcher.job
        self._launcher = launcher
        self._replicas = [
            Replica(launcher, service, command, endpoint)
            for service in job.workload["services"]
            for command, endpoint in zip(
                replica_commands(service, job.workload), launcher.addresses.endpoints[service["name"]]
            )
        ]
        launcher.shared_env.update(launcher.addresses.variables())
        job.checks.append(self.check)

    def start(self) -> None:
        """Returns when all are ready."""
        while not self._job.wait(self._start_what_can, self._pause_s()):
            pass
        self._job.current_log = None
        for replica in self._replicas:
            replica.look_at_port()

    def confirm_ready(self, timeout_s: float | None = None) -> None:
        """Asks the running replicas again, as a server may hang. Raises Ended unless all answer in time."""
        for replica in self._replicas:
            replica.ask_again(timeout_s)
        self.start()

    def stop(self) -> None:
        """Those with a `stop` get its signal and grace. `Launcher.stop_everything` then ends the rest."""
        job, replicas, self._replicas = self._job, self._replicas, []
        if self.check in job.checks:
            job.checks.remove(self.check)
        for replica in replicas:
            replica.stop_asking()
        stopping = [each for replica in replicas for each in replica.to_stop()]
        if stopping and not job.has_had_term():
            for step in job.workload["steps"]:
                self._launcher.stop_command(step["name"])
            stop_replicas(job, stopping)

    def confirm_alive(self, client_failed: bool) -> None:
        """After a step: a client can notice a server's death before the agent does, and even exit 0."""
        self._job.loop.turn(0)
        unproven_s = (replica.unproven_s() for replica in self._replicas)
        self._job.wait(lambda: False, max([DEATH_WAIT_S if client_failed else 0, *unproven_s]))
        for replica in self._replicas:
            # Its exit, if it comes in time, ends the wait and says more than a closed port does.
            if not self._job.wait(replica.seems_alive, CLOSED_PORT_WAIT_S):
                raise replica.failure(f"stopped listening on port {replica.port} while in use")

    def await_last_output(self) -> None:
        """Slurm's TERM reaches a rank's `tee` with its server, so what that holds must come first."""
        logs = [self._job.log(each.name) for each in self._replicas if each.task and each.task.is_srun]
        self._job.await_quiet(logs, QUIET_S, LAST_OUTPUT_WAIT_S)

    def hear_out(self) -> None:
        """Between two shards: a server may print its part of a result just after its answer."""
        job, began = self._job, time.monotonic()
        quiet_s = QUIET_S if any(one.task and one.task.is_srun for one in self._replicas) else NEAR_QUIET_S
        logs = [job.log(one.name) for one in self._replicas]
        while not job.loop.signal and time.monotonic() - began < LAST_OUTPUT_WAIT_S / 2:
            grown_at = max(began, *(log.grown_at for log in logs))
            job.loop.wait(lambda: job.loop.signal, grown_at + quiet_s - time.monotonic())
            job.loop.drain()
            if all(log.grown_at <= grown_at for log in logs):
                return

    def has_ended(self) -> bool:
        self._job.loop.turn(0)
        return any(replica.task and replica.task.is_ending() for replica in self._replicas)

    def _pause_s(self) -> float:
        """Nothing wakes the loop when a rank leaves its note."""
        started = all(replica.task and replica.task.has_started() for replica in self._replicas)
        return TICK_S if started else START_POLL_S

    def _start_what_can(self) -> bool:
        for replica in self._replicas:
            needed = [other for other in self._replicas if other.service["name"] in replica.service["after"]]
            if replica.task is None and all(other.is_ready for other in needed):
                replica.start()
        awaited = [replica for replica in self._replicas if not replica.is_ready]
        if awaited:
            self._job.current_log = awaited[0].log_name
        return not awaited

    def check(self) -> None:
        """The first to have died is the cause: a router follows its workers."""
        for replica in sorted(self._replicas, key=_ended_at):
            replica.check()


def _ended_at(replica: Replica) -> float:
    return min(child.ended_at for child in replica.task.children) if replica.task else float("inf")
