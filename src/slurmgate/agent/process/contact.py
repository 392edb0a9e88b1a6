"""Whether this node could still be told to end its work: by a stop file, or by Slurm.

The driver retries a job whose node has failed once `CUT_OFF_S` and a grace have passed.
"""

from __future__ import annotations

import os
import time

from ..failures import CUT_OFF_S
from . import processes

LOOK_S = 1.0
ASK_EVERY_S = 20.0
_HELD_STATES = (b"RUNNING", b"SUSPENDED", b"STOPPED")


class Contact:
    def __init__(self, job_id: str | None) -> None:
        """Without Slurm's `job_id` nothing takes the node for dead, so contact is never lost."""
        self.now = 0.0  # a clock that stands still while the job is suspended
        self._ticked_at = time.monotonic()
        self._job_id = job_id
        # Now, as a folder on the PATH may hang later.
        paths = (f"{folder}/squeue" for folder in os.environ.get("PATH", "").split(":")) if job_id else ()
        self._squeue = next((os.path.abspath(path) for path in paths if os.access(path, os.X_OK)), "")
        self._heard_at = self._asked_at = 0.0
        self._query: tuple[int, int] | None = None  # its process and its output

    def tick(self) -> None:
        """Call this every `LOOK_S`."""
        last, self._ticked_at = self._ticked_at, time.monotonic()
        self.now += min(self._ticked_at - last, 2 * LOOK_S)

    def note(self) -> None:
        self._heard_at = self.now

    def is_lost(self) -> bool:
        """Never blocks. Slurm is asked only while the share does not answer."""
        if not self._job_id:
            return False
        if self._query and self._answer(self._query[1]) in _HELD_STATES:
            self._heard_at = max(self._heard_at, self._asked_at)
        if self.now - max(self._heard_at, self._asked_at) >= ASK_EVERY_S:
            self._ask()
        return self.now - self._heard_at >= CUT_OFF_S

    def _answer(self, output: int) -> bytes:
        try:
            return os.read(output, 256).strip()
        except BlockingIOError:
            return b""

    def _ask(self) -> None:
        if self._query:
            processes.send([self._query[0]], processes.SIGKILL)
            os.waitpid(self._query[0], os.WNOHANG)
            os.close(self._query[1])
        output, its_end = os.pipe()
        os.set_blocking(output, False)
        if (pid := os.fork()) == 0:  # posix_spawn would wait for the program to be loaded
            try:
                os.dup2(its_end, 1)
                env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
                os.execve(self._squeue, ["squeue", "-h", "-o", "%T", f"--jobs={self._job_id}"], env)
            finally:
                os._exit(1)
        os.close(its_end)
        self._query, self._asked_at = (pid, output), self.now
