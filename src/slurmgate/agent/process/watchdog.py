"""A twin of the agent that ends the workload when the agent cannot: it is killed, or the share hangs.

Until it has done so, it touches nothing but /proc, and imports nothing.
"""

from __future__ import annotations

import os
import select
import time

from . import processes
from .clock import HANG_S, NEVER
from .contact import LOOK_S, Contact
from .output import enlarge
from .processes import SIGKILL, SIGTERM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SWEEPS = 20
GRACE_S = 3.0
# Why it has acted
DUE, SIGNALLED, CUT_OFF = b"d", b"s", b"c"


class Watchdog:
    """Knows the workload by its process groups, and by `marker`, an assignment in its environment."""

    def __init__(self, marker: bytes, farewell: str, contact: Contact, signal_grace_s: float) -> None:
        """Call this while signals are held: the twin must outlive Slurm's TERM to every process.

        It creates the file `farewell` after a killed agent, so that the driver need not wait for a query.
        """
        news, self._news = os.pipe()
        self._reasons, reasons = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._reason = b""
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._news)
                os.setsid()
                twin = _Twin(news, marker, contact)
                twin.watch(reasons, signal_grace_s)
                os.close(os.open(twin.farewell or farewell, os.O_CREAT | os.O_WRONLY, 0o666))
            finally:
                os._exit(0)
        os.close(news)
        os.close(reasons)

    def tell(self, word: str, *numbers: float) -> None:
        """The words are those of `_Twin._hear`."""
        try:
            os.write(self._news, " ".join([word, *map(str, numbers)]).encode() + b"\n")
        except OSError:  # someone killed the twin; the job can do without
            pass

    def begin_again(self, farewell: str) -> None:
        self.tell(f"again {os.fsencode(farewell).hex()}")

    def expect_much_news(self) -> None:
        """The twin sleeps for as long as hundreds of short tries take."""
        enlarge(self._news)

    def reason(self) -> bytes:
        """Empty unless it has begun to end the workload."""
        try:
            self._reason = self._reason or os.read(self._reasons, 1)
        except BlockingIOError:
            pass
        return self._reason

    def dismiss(self) -> None:
        try:
            os.kill(self.pid, SIGKILL)
            os.waitpid(self.pid, 0)
        except OSError:
            pass


class _Twin:
    def __init__(self, news: int, marker: bytes, contact: Contact) -> None:
        self._agent = os.getppid()
        self._news, self._unread = news, b""
        self._marker = marker
        self._contact = contact
        self._groups: set[int] = set()
        self._told: set[bytes] = set()
        self._is_alone = False
        self.farewell = b""  # of a later try
        self._beat_at, self._due_at = 0.0, NEVER  # by the contact's clock
        os.set_blocking(news, False)
        processes.let_go_of_files()

    def watch(self, reasons: int, signal_grace_s: float) -> None:
        """Returns when the agent and the workload are gone."""
        while self._listen():
            if b"done" not in self._told and (reason := self._reason_to_act()):
                os.write(reasons, reason)
                self._end_workload(reason, signal_grace_s if reason == SIGNALLED else GRACE_S)
                self._told.add(b"done")
        kill_found(self._workload)

    def _listen(self) -> bool:
        """Whether the agent lives. Only its end cuts the sleep short."""
        poll = select.poll()
        poll.register(self._news, 0)
        self._is_alone = bool(poll.poll(LOOK_S * 1000))
        self._contact.tick()
        try:
            *lines, self._unread = (self._unread + os.read(self._news, 1 << 20)).split(b"\n")
        except BlockingIOError:
            lines = []
        for word, *numbers in map(bytes.split, lines):
            if word == b"again":
                self.farewell = bytes.fromhex(numbers[0].decode()) if numbers else self.farewell
                self._told -= {b"warned", b"done"}
            else:
                self._hear(word, *map(float, numbers))
        return not self._is_alone

    def _hear(self, word: bytes, *numbers: float) -> None:
        if word == b"add":
            self._groups.add(int(numbers[0]))
        elif word == b"forget":
            self._groups.discard(int(numbers[0]))
        elif word == b"beat":  # the seconds that the workload has left, and whether the share answers
            self._beat_at = self._contact.now
            self._due_at = self._beat_at + numbers[0]
            if numbers[1]:
                self._contact.note()
        else:  # the agent was `signalled`, has `warned` the workload, or is `done` with it
            self._told.add(word)

    def _reason_to_act(self) -> bytes | None:
        if self._contact.now - self._beat_at >= HANG_S:
            if b"signalled" in self._told or processes.is_pending(self._agent, SIGTERM):
                return SIGNALLED
            if self._contact.now >= self._due_at:
                return DUE
        return CUT_OFF if self._contact.is_lost() else None

    def _end_workload(self, reason: bytes, grace_s: float) -> None:
        # Slurm's own TERM has reached the ranks, and without cgroups everything.
        find = self._descendants if reason == SIGNALLED else self._workload
        if b"warned" not in self._told and not processes.is_pending(os.getpid(), SIGTERM):
            processes.send(_all_but_srun(find()), SIGTERM)
        self._wait(lambda: _all_but_srun(self._workload()), grace_s)
        processes.send(filter(processes.is_srun, self._workload()), SIGTERM)  # It kills its ranks.
        self._wait(self._workload, GRACE_S)
        kill_found(self._workload)

    def _wait(self, find: Callable[[], object], seconds: float) -> None:
        until = self._contact.now + seconds
        while find() and self._contact.now < until and self._listen():
            pass

    def _descendants(self) -> set[int]:
        return processes.find_trees(lambda pid, parent, group: parent == self._agent or group in self._groups)

    def _workload(self) -> set[int]:
        agent = None if self._is_alone else self._agent
        found = processes.find_trees(
            lambda pid, parent, group: (
                parent == agent or group in self._groups or processes.has_variable(pid, self._marker)
            )
        )
        return found - {self._agent}


def _all_but_srun(pids: set[int]) -> list[int]:
    return [pid for pid in pids if not processes.is_srun(pid)]


def kill_found(find: Callable[[], set[int]]) -> None:
    for _ in range(SWEEPS):
        if not (found := find()):
            return
        processes.send(found, SIGKILL)
        time.sleep(0.05)
