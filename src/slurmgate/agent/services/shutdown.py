"""`stop-services`: gives the replicas on this node their signal, and kills what outlasts their grace."""

from __future__ import annotations

import os
import select
import signal
import time

from ..launch.background import SHORT_FILTER_WAIT_S, pipe_state, reads_a_pipe
from ..process import processes

POLL_S = 0.05
# Apptainer's own would pass the signal on a second time, or take the image's files from under the server.
_OF_THE_RUNTIME = (b"starter", b"appinit", b"sinit", b"squashfuse", b"fuse-overlayfs", b"fuse2fs")


class Shutdown:
    """Of one replica on this node."""

    def __init__(self, mark: str, name: str, grace_s: float, groups: set[int]) -> None:
        self.mark = mark
        self._signal: int = getattr(signal, f"SIG{name}")
        self._groups = groups
        self._known: set[int] = set()
        found = self._find()
        # A `tee` ends by itself, once it has passed on the server's last words.
        self._filters = {pid for pid in found if reads_a_pipe(pid) and pipe_state(pid) != select.POLLHUP}
        # As what a script starts with `&` ignores INT.
        self._deaf = {pid for pid in found if processes.ignores(pid, self._signal)}
        self._kill_at = time.monotonic() + grace_s
        self._unfed_at: dict[int, float] = {}  # when each filter was first seen at the end of its input
        self._pass_on(found - self._filters)

    def outcome(self) -> str | None:
        """None while it is still shutting down."""
        found, now = self._find(), time.monotonic()
        if not found:
            return "gone"
        if now >= self._kill_at:
            processes.send(found, signal.SIGKILL)
            return "killed"
        for pid in found & self._filters:
            # One that outlives its input was no filter, but a server that reads a pipe.
            is_unfed = found <= self._filters or pipe_state(pid) == select.POLLHUP
            if is_unfed and now - self._unfed_at.setdefault(pid, now) >= SHORT_FILTER_WAIT_S:
                self._filters.remove(pid)
                self._pass_on({pid})
        if found - self._filters <= self._deaf and (deaf := found & self._deaf - self._filters):
            processes.send(deaf, signal.SIGTERM)
            self._deaf -= deaf
        return None

    def _pass_on(self, pids: set[int]) -> None:
        processes.send(pids, self._signal)
        processes.send(pids, signal.SIGCONT)

    def _find(self) -> set[int]:
        """A server may rewrite its environment, so its parents and its group count too."""
        wrappers: set[int] = set()

        def is_root(pid: int, parent: int, group: int) -> bool:
            if pid in self._known or group in self._groups:
                return True
            try:
                environ = processes.environment(pid)
            except OSError:
                return False
            # Several slurmd can share a host.
            if environ.get("SLURMGATE_STOP_MARK") != self.mark or environ.get("SLURMD_NODENAME") != _node():
                return False
            if self._groups or "SLURMGATE_RANK_MARK" in environ:
                return True
            wrappers.add(pid)  # srun, and what it starts around the script
            return processes.program(pid) == b"bash"

        found = processes.find_trees(is_root) - wrappers
        self._known = {pid for pid in found if not processes.program(pid).startswith(_OF_THE_RUNTIME)}
        return set(self._known)


def _node() -> str | None:
    return os.environ.get("SLURMD_NODENAME")


def main(orders: list[str]) -> int:
    """Each is `MARK SIGNAL GRACE on=[NODE,...] GROUP...`. Prints `sent`, `gone` or `killed`, and MARK."""
    pending = []
    for mark, name, grace_s, where, *groups in map(str.split, orders):
        if where == "on=" or _node() in where[3:].split(","):
            pending.append(Shutdown(mark, name, float(grace_s), set(map(int, groups))))
            print("sent", mark, flush=True)
    while pending:
        time.sleep(POLL_S)
        for shutdown in list(pending):
            if outcome := shutdown.outcome():
                print(outcome, shutdown.mark, flush=True)
                pending.remove(shutdown)
    return 0
