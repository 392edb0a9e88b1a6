"""The process that starts a lab's daemons, and adopts whatever they leave behind.

slurmstepd detaches itself, and so may a job. As a subreaper the keeper stays the ancestor of them all,
so taking the lab down ends exactly the lab's processes. It also holds the reservation of the ports.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import socket
import sys
import time
from collections import defaultdict
from pathlib import Path

from slurmgate.lab.layout import Layout

PR_SET_CHILD_SUBREAPER = 36


def ask(layout: Layout, request: str) -> int | None:
    """`start DAEMON` and `pid DAEMON` answer with its pid, if it runs. Raises OSError without a keeper."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        connection.connect(str(layout.socket("keeper")))
        connection.sendall(request.encode())
        return int(connection.recv(64) or 0) or None


class Keeper:
    def __init__(self, layout: Layout, owner: int) -> None:
        self._layout = layout
        self._owner = owner
        self._pids: dict[str, int] = {}

    def serve(self, listener: socket.socket) -> None:
        listener.settimeout(0.5)
        while not self._owner or os.getppid() == self._owner:
            self._reap()
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.settimeout(5)
                verb, _, daemon = connection.recv(64).decode().partition(" ")
                self._reap()
                if verb == "down":
                    self.end_everything()
                    return
                if verb == "start" and daemon not in self._pids:
                    self._start(daemon)
                connection.sendall(b"%d" % self._pids.get(daemon, 0))
        self.end_everything()
        shutil.rmtree(self._layout.folder, ignore_errors=True)

    def end_everything(self) -> None:
        while pids := descendants(os.getpid()):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
            self._reap()

    def _start(self, daemon: str) -> None:
        name, *arguments = self._layout.command(daemon)
        # sshd runs itself again for each connection, and needs its absolute path for that.
        program = shutil.which(name) or name
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        log = [(os.POSIX_SPAWN_OPEN, 1, self._layout.log(daemon), flags, 0o644), (os.POSIX_SPAWN_DUP2, 1, 2)]
        self._pids[daemon] = os.posix_spawn(
            program,
            [program, *arguments],
            os.environ,
            file_actions=log,
            setsid=True,
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitpid(-1, os.WNOHANG)[0]:
                self._pids = {daemon: pid for daemon, pid in self._pids.items() if pid != ended}


def descendants(ancestor: int) -> list[int]:
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = (stat / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(stat.name))
    found = list(children[ancestor])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def main(folder: str, listener_fd: str, reservation_fd: str, owner: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for descriptor in (listener_fd, reservation_fd):
        os.set_inheritable(int(descriptor), False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    keeper = Keeper(Layout.read(Path(folder)), int(owner))
    try:
        keeper.serve(socket.socket(fileno=int(listener_fd)))
    finally:
        keeper.end_everything()


if __name__ == "__main__":
    main(*sys.argv[1:])
