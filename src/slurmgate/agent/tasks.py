"""Commands that have been started, and how they ended."""

from __future__ import annotations

import os
import time

from . import disk
from .failures import Exit
from .loop import NEVER, TICK_S

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .job import Job
    from .loop import Child

LAST_OUTPUT_WAIT_S = 0.25
OTHER_RANKS_WAIT_S = 1.0


class Task:
    """One child, or one for each local rank."""

    def __init__(self, job: Job, children: list[Child], has_ranks: bool = False) -> None:
        self.children = children
        self._job = job
        self._has_ranks = has_ranks

    def exit(self, any_rank: bool = False) -> Exit | None:
        """None until a rank fails or all succeed; with `any_rank`, until one ends."""
        ended = [child for child in self.children if child.code or (any_rank and child.code == 0)]
        if not ended:
            return Exit(0) if all(child.code == 0 for child in self.children) else None
        first = min(ended, key=lambda child: child.ended_at)
        rank = self.children.index(first) if self._has_ranks else None
        return Exit(first.code or 0, self._job.allocation.here, rank)

    def is_ending(self) -> bool:
        """Whether a rank is known to have ended, even if `exit` does not say so yet."""
        return any(child.code is not None for child in self.children)

    def wait(self) -> Exit:
        while (ending := self.exit()) is None:
            self._job.wait(self.exit)
        ending.at = time.monotonic()
        self.await_last_output()
        self._job.rule_out_cancellation(ending.code)
        return ending

    def await_last_output(self) -> None:
        """A `tee` may still be writing; a daemon may hold the pipe for ever."""
        streams = [stream for child in self.children if child.code is not None for stream in child.streams]
        self._job.loop.wait(lambda: all(stream.closed for stream in streams), LAST_OUTPUT_WAIT_S)


class SrunTask(Task):
    """One srun, whose ranks leave word in files that start with `notes`."""

    def __init__(self, job: Job, srun: Child, has_ranks: bool, notes: str) -> None:
        super().__init__(job, [srun], has_ranks)
        self._srun = srun
        self._notes = notes
        self._first_failure: Exit | None = None
        self._noted_at = NEVER
        self._looked_at = time.monotonic()

    def exit(self, any_rank: bool = False) -> Exit | None:
        code, now = self._srun.code, time.monotonic()
        if self._first_failure is None and (code is not None or now - self._looked_at >= TICK_S):
            self._looked_at, note = now, self._note("exit")
            if len(note) == 3:
                self._first_failure = Exit(int(note[0]), note[2], int(note[1]) if self._has_ranks else None)
                self._noted_at = now
        if code is not None:
            return self._first_failure or Exit(code)
        # Ranks that ignore TERM would keep srun, and the verdict, for Slurm's KillWait.
        return self._first_failure if now - self._noted_at >= OTHER_RANKS_WAIT_S else None

    def is_ending(self) -> bool:
        return super().is_ending() or bool(self._note("exit"))

    def running_step(self) -> str | None:
        """As scancel names it."""
        note = self._note("step") if self._srun.code is None else []
        return note[0] if note else None

    def _note(self, kind: str) -> list[str]:
        folder, name = os.path.split(f"{self._notes}.{kind}")
        try:
            # Listing makes NFS forget that the file was not there.
            return (
                disk.read(os.path.join(folder, name)).decode().split() if name in os.listdir(folder) else []
            )
        except OSError:
            return []
