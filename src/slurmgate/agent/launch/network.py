"""The nodes' addresses, and ports that stay this job's until it ends."""

from __future__ import annotations

import os
import socket
import time

from .. import disk
from ..failures import Ended
from .controller import await_controller
from .tasks import GRACE_S, Task, start_helper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job import Job
    from ..protocol import FailureKind

LOOPBACK = "127.0.0.1"
PORTS = range(20000, 32768)
ATTEMPTS = 2000
LOOKUP_TIMEOUT_S = 30.0
HOLD_TIMEOUT_S = 120.0


class Network:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._shown: dict[str, dict[str, str]] | None = None
        self._reservations: list[socket.socket] = []
        self._ports: dict[tuple[int, str], int] = {}

    def address(self, index: int) -> str:
        nodes = self._job.allocation.nodes
        if len(nodes) == 1:
            return LOOPBACK
        # A node's name need not resolve; its NodeAddr does.
        return self._nodes().get(nodes[index], {}).get("NodeAddr", nodes[index])

    def threads_per_core(self) -> int:
        """That Slurm counts as CPUs, which need not be all that the hardware has."""
        layouts = (
            [int(node.get(name, 1)) for name in ("CPUTot", "Sockets", "CoresPerSocket")]
            for node in self._nodes().values()
        )
        return max([1, *(cpus // (sockets * cores) for cpus, sockets, cores in layouts)])

    def port(self, index: int, purpose: str) -> int:
        """A free port on that node; the same one each time for one purpose."""
        if (index, purpose) not in self._ports:
            node = self._job.allocation.nodes[index]
            here = node == self._job.allocation.here
            self._ports[index, purpose] = reserve_port(self._reservations) if here else self._reserve_on(node)
        return self._ports[index, purpose]

    def _nodes(self) -> dict[str, dict[str, str]]:
        if self._shown is None:
            self._shown = self._ask_slurm(self._job.allocation.nodes)
        return self._shown

    def _ask_slurm(self, nodes: list[str]) -> dict[str, dict[str, str]]:
        await_controller(self._job)
        output = bytearray()
        argv = ["scontrol", "--oneliner", "show", "node", ",".join(nodes)]
        task = Task(self._job, [self._job.spawn(argv, {}, output.extend)])
        if not self._job.wait(task.exit, LOOKUP_TIMEOUT_S):
            self._job.loop.stop(task.children, GRACE_S)
        shown = {}
        for line in output.decode(errors="replace").splitlines():
            fields = dict(word.split("=", 1) for word in reversed(line.split()) if "=" in word)
            if "NodeName" in fields:
                shown[fields["NodeName"]] = fields
        return shown

    def _reserve_on(self, node: str) -> int:
        output = bytearray()

        def announced() -> list[bytes]:
            return [line for line in bytes(output).split(b"\n")[:-1] if line.startswith(b"port=")]

        task = start_helper(self._job, ["hold-port"], [node], output.extend)
        self._job.wait(lambda: announced() or task.exit(), HOLD_TIMEOUT_S)
        if not announced():
            self._job.rule_out_cancellation(task.children[0].code)
            reason = " ".join(output.decode(errors="replace").split())[-300:] or "no answer"
            kind: FailureKind = "launch" if task.children[0].code == 0 else "agent"  # it never ends by itself
            raise Ended(kind, f"cannot reserve a port on {node}: {reason}", node=node)
        return int(announced()[0].partition(b"=")[2])


def reserve_port(reservations: list[socket.socket]) -> int:
    """A port that nothing listens on, and that no other job takes while `reservations` stays open.

    The service binds it only later, perhaps after loading a model for minutes. So it lies outside the range
    that the kernel gives to clients, and other agents are kept off it by an abstract socket of its name.
    """
    ephemeral = _ephemeral_ports()
    for attempt in range(ATTEMPTS):
        port = PORTS[int.from_bytes(os.urandom(4), "big") % len(PORTS)]
        if port in ephemeral and attempt < ATTEMPTS / 2:
            continue
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0slurmgate-port-{port}")
            with socket.socket() as trial:
                trial.bind(("", port))
        except OSError:
            reservation.close()
        else:
            reservations.append(reservation)
            return port
    raise OSError(f"no free port from {PORTS[0]} to {PORTS[-1]}")


def _ephemeral_ports() -> range:
    try:
        low, high = map(int, disk.read("/proc/sys/net/ipv4/ip_local_port_range").split())
    except (OSError, ValueError):
        return range(0)
    return range(low, high + 1)


def main(argv: list[str]) -> int:
    """`hold-port`: reserves a port on this node, prints it, and holds it until the job ends."""
    reservations: list[socket.socket] = []
    print(f"port={reserve_port(reservations)}", flush=True)
    while True:
        time.sleep(3600)
