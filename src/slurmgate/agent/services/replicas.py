"""Starts a job's services in dependency order, and ends the job if one dies or never gets ready."""

from __future__ import annotations

import time

from ..commands import replica_commands
from ..failures import Ended, duration
from ..process.loop import TICK_S
from ..process.output import Stream
from .readiness import await_ready, is_listening_here, refuses

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..commands import Command
    from ..launch.launcher import Launcher
    from ..launch.tasks import Task
    from ..process.loop import Child
    from ..protocol import Service

# A dying server drops its connections first, and may then take seconds to let go of its GPUs and exit.
DEATH_WAIT_S = 1.0
CLOSED_PORT_WAIT_S = 5.0
LEAST_LIFE_S = 1.0  # of a service without `ready`, or a quick step would outrun its failure to start
START_WAIT_S = 600.0  # for the ranks of a service without `ready`; a container may take minutes to unpack
START_POLL_S = 0.05
LAST_OUTPUT_WAIT_S, QUIET_S = 2.0, 0.5


class Replica:
    def __init__(self, launcher: Launcher, service: Service, command: Command) -> None:
        self.service = service
        command.nodes = launcher.job.allocation.in_rank_order(command.nodes)
        self.host = launcher.network.address(command.nodes[0])
        self.port = launcher.network.port(command.nodes[0], f"service {command.name}")
        self.url = (
            f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"
        )
        self.name = command.name
        self.log_name = f"{command.name}.log"
        self.task: Task | None = None
        self._launcher = launcher
        self._command = command
        self._waiter: Child | None = None
        self._reasons = bytearray()
        self._started_at = 0.0
        self._has_listened = False
        self._port_looked_at = 0.0

    @property
    def is_ready(self) -> bool:
        """Rank 0 may answer while others have never started."""
        answers = self._waiter is None or self._waiter.code == 0
        return self.task is not None and answers and self.task.has_started()

    def start(self) -> None:
        job, ready = self._launcher.job, self.service["ready"]
        self._command.env["PORT"] = str(self.port)
        self.task, self._started_at = self._launcher.start(self._command), time.monotonic()
        if ready:
            path, reasons = job.log(self._command.name).path, Stream(self._reasons.extend, job.masker)
            self._waiter = job.loop.fork(lambda: await_ready(ready, self.host, self.port, path), reasons)

    def check(self) -> None:
        name, ready = self._command.name, self.service["ready"]
        ending = self.task.exit(any_rank=True) if self.task else None
        if ending and ending.lost:
            self._launcher.job.rule_out_cancellation(ending.code)
            raise ending.launch_failure(f"service {name}", self.log_name)
        if ending:
            when = "while in use" if self.is_ready else "before it was ready"
            message = f"service {name} {ending} {when}"
            raise Ended("service", message, log=self.log_name, exit_code=ending.code, node=ending.node)
        if self.task and time.monotonic() - self._port_looked_at >= TICK_S:
            self.look_at_port()
        if self.task is None or self.is_ready:
            return
        if self._waiter and self._waiter.code:
            self._launcher.job.rule_out_cancellation(self._waiter.code)
            raise Ended("agent", f"the readiness check of service {name} ended with code {self._waiter.code}")
        timeout_s = ready["timeout_s"] if ready else START_WAIT_S
        if self._launcher.job.loop.clock.watched_since(self._started_at) < timeout_s:
            return
        if absent := self.task.absent():
            raise absent.launch_failure(f"service {name}, after {duration(timeout_s)}", self.log_name)
        if self._waiter and self._waiter.code is None:
            reason = (self._reasons.decode("utf-8", "replace").splitlines() or ["it gave no answer"])[-1]
            raise self.failure(f"was not ready within {duration(timeout_s)}: {reason}")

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
        return ready is not None and ready["kind"] != "log"

    def failure(self, what: str) -> Ended:
        node = self._launcher.job.allocation.nodes[self._command.nodes[0]]
        return Ended("service", f"service {self._command.name} {what}", log=self.log_name, node=node)


class Services:
    def __init__(self, launcher: Launcher) -> None:
        self._job = job = launcher.job
        self._replicas: list[Replica] = []
        for service in job.workload["services"]:
            replicas = [Replica(launcher, service, each) for each in replica_commands(service, job.workload)]
            launcher.shared_env.update(_address_variables(service["name"], replicas))
            self._replicas += replicas
        job.checks.append(self._check)

    def start(self) -> None:
        """Returns when all are ready."""
        while not self._job.wait(self._start_what_can, self._pause_s()):
            pass
        self._job.current_log = None
        for replica in self._replicas:
            replica.look_at_port()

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
        job, began = self._job, time.monotonic()
        names = [each.name for each in self._replicas if each.task and each.task.is_srun]

        def is_quiet() -> bool:
            return all(time.monotonic() - max(job.log(name).grown_at, began) >= QUIET_S for name in names)

        job.loop.wait(lambda: is_quiet() or job.loop.signal, LAST_OUTPUT_WAIT_S)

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

    def _check(self) -> None:
        """The first to have died is the cause: a router follows its workers."""
        for replica in sorted(self._replicas, key=_ended_at):
            replica.check()


def _ended_at(replica: Replica) -> float:
    return min(child.ended_at for child in replica.task.children) if replica.task else float("inf")


def _address_variables(service: str, replicas: list[Replica]) -> dict[str, str]:
    name = "".join(character if character.isalnum() else "_" for character in service.upper())
    variables = {}
    for suffix, values in (
        ("URL", [replica.url for replica in replicas]),
        ("HOST", [replica.host for replica in replicas]),
        ("PORT", [str(replica.port) for replica in replicas]),
    ):
        variables[f"{name}_{suffix}"] = values[0]
        variables[f"{name}_{suffix}S"] = " ".join(values)
    return variables
