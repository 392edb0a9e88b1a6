"""Time as the job had it: less what Slurm's suspension, a hung share or an absent controller took."""

from __future__ import annotations

import time

NEVER = float("inf")
HANG_S = 3.0  # away from its loop for this long, the agent is taken to wait for the share
LEAST_SUSPENSION_S = 2.0  # well over a tick: Slurm also sends CONT before other signals


class Clock:
    def __init__(self) -> None:
        # From and to, by the monotonic clock.
        self.suspensions: list[tuple[float, float]] = []
        self.hangs: list[tuple[float, float]] = []
        self.outages: list[tuple[float, float]] = []  # spent waiting for the controller
        self._awake_at = time.monotonic()

    def note_awake(self) -> None:
        last, self._awake_at = self._awake_at, time.monotonic()
        if self._awake_at - last >= HANG_S:
            self.hangs.append((last, self._awake_at))

    def note_woken(self) -> None:
        """To wake late is the sign of a busy node, and not of the share."""
        self._awake_at = time.monotonic()

    def note_continued(self) -> None:
        """A process is not told that it is frozen, only that it may go on."""
        if (now := time.monotonic()) - self._awake_at >= LEAST_SUSPENSION_S:
            self.suspensions.append((self._awake_at, now))
        self._awake_at = now

    def since(self, moment: float) -> float:
        """For a limit on the allocation, which a hang or an outage uses up too."""
        return time.monotonic() - moment - part_after(moment, self.suspensions)

    def watched_since(self, moment: float) -> float:
        """For a wait on the workload, which in a hang or an outage is neither heard nor able to do much."""
        self.note_awake()
        return self.since(moment) - part_after(moment, self.hangs) - part_after(moment, self.outages)


def part_after(moment: float, spans: list[tuple[float, float]]) -> float:
    if not spans:
        return 0.0
    now = time.monotonic()
    return sum(min(end, now) - max(start, moment) for start, end in spans if end > moment)
