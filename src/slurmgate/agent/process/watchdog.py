"""A sleeping twin of the agent that kills the workload if the agent itself is killed outright."""

import os
import time

from . import processes

SWEEPS = 20


class Watchdog:
    """Knows the workload by its process groups, and by `marker`, an assignment in its environment."""

    def __init__(self, marker: bytes, farewell: str) -> None:
        """Call this while signals are held: the twin must outlive Slurm's TERM to every process.

        It creates the file `farewell` when it has acted, so that the driver need not wait for its next query.
        """
        news, self._news = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._news)
                os.setsid()
                _kill_workload(_groups_when_agent_ends(news), marker)
                os.close(os.open(farewell, os.O_CREAT | os.O_WRONLY, 0o666))
            finally:
                os._exit(0)
        os.close(news)

    def add(self, group: int) -> None:
        self._tell(group)

    def forget(self, group: int) -> None:
        self._tell(-group)

    def dismiss(self) -> None:
        try:
            os.kill(self.pid, processes.SIGKILL)
            os.waitpid(self.pid, 0)
        except OSError:
            pass

    def _tell(self, number: int) -> None:
        try:
            os.write(self._news, b"%d\n" % number)
        except OSError:  # someone killed the twin; the job can do without
            pass


def _groups_when_agent_ends(news: int) -> set[int]:
    groups = set()
    with open(news, "rb") as lines:
        for number in map(int, lines):
            if number > 0:
                groups.add(number)
            else:
                groups.discard(-number)
    return groups


def _kill_workload(groups: set[int], marker: bytes) -> None:
    for _ in range(SWEEPS):
        found = processes.find_trees(
            lambda pid, _, group: group in groups or processes.has_variable(pid, marker)
        )
        if not found:
            return
        processes.send(found, processes.SIGKILL)
        time.sleep(0.05)
