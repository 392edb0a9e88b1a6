"""Answers the knocks of `slurmgate shell`. A try that nobody knocks at never imports this."""

from __future__ import annotations

import select
import socket

from .. import disk
from . import wire
from .welcome import welcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..protocol import Hold
    from ..steps import Run

TALK_S = 2.0
LEAVE_S = 6.0
WHILE_RUNNING = (
    "someone entered the shard with `slurmgate shell` while it ran, "
    "so its files and timings may not be the workload's alone"
)


class Door:
    def __init__(self, run: Run, knocks: str) -> None:
        self._run = run
        self._knocks = knocks
        self._links: list[socket.socket] = []
        self.hold: Hold | None = None
        run.job.after_stop.insert(0, self.send_out)

    def answer(self) -> None:
        for token in disk.names(self._knocks):
            link = socket.socket(socket.AF_UNIX)
            link.settimeout(TALK_S)
            try:
                disk.remove(f"{self._knocks}/{token}")
                link.connect(wire.address(token))
                if wire.is_own_user(link):
                    self._let_in(link)
                    continue
            except (OSError, ValueError):  # The visitor has given up.
                pass
            link.close()

    def has_visitors(self) -> bool:
        poll = select.poll()
        for link in self._links:
            poll.register(link, select.POLLIN)
        return len(poll.poll(0)) < len(self._links)

    def send_out(self) -> None:
        """Returns once what the visitors started has ended."""
        for link in self._links:
            link.shutdown(socket.SHUT_WR)
        self._run.job.loop.wait(lambda: not self.has_visitors(), LEAVE_S)
        while self._links:
            self._links.pop().close()

    def _let_in(self, link: socket.socket) -> None:
        run = self._run
        reply = welcome(run, wire.receive(link), run.job.visits)
        if reply["argv"]:
            run.job.visits += 1
            if self.hold:
                self.hold["entered"] = True
                run.note_hold(self.hold)
            else:
                run.job.warnings.append(WHILE_RUNNING)
        wire.send(link, reply)
        self._links.append(link)
