"""Time as a job's limits count it: as for Slurm's own, a suspended job's stands still."""

from __future__ import annotations

import time

LEAST_SUSPENSION_S = 2.0  # well over a tick: Slurm also sends CONT before other signals


class Clock:
    def __init__(self) -> None:
        self.suspensions: list[tuple[float, float]] = []  # from and to, by the monotonic clock
        self._awake_at = time.monotonic()

    def note_awake(self) -> None:
        self._awake_at = time.monotonic()

    def note_continued(self) -> None:
        """A process is not told that it is frozen, only that it may go on."""
        if (now := time.monotonic()) - self._awake_at >= LEAST_SUSPENSION_S:
            self.suspensions.append((self._awake_at, now))
        self._awake_at = now

    def since(self, moment: float) -> float:
        passed_s = time.monotonic() - moment
        return passed_s - sum(end - max(start, moment) for start, end in self.suspensions if end > moment)
