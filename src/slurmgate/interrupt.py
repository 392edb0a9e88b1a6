"""A request to stop, shared by every thread of a driver."""

import threading
import time

# Jenkins kills 5 s after its SIGTERM, and the records must be written by then.
WIND_DOWN_S = 2.5


class Abandoned(Exception):
    """A call was left unanswered because the driver is stopping."""


class Interrupt:
    def __init__(self) -> None:
        self._event = threading.Event()
        self.deadline = float("inf")  # for a command with a time limit of its own
        self.at: float | None = None
        self.signal: int | None = None  # None where `slurmgate cancel` asked

    def request(self, number: int | None) -> None:
        if self.at is None:
            self.signal, self.at = number, time.monotonic()
            self._event.set()

    @property
    def requested(self) -> bool:
        return self.at is not None

    @property
    def exit_code(self) -> int | None:
        return 128 + self.signal if self.signal else None

    def wait(self, seconds: float) -> bool:
        return self._event.wait(seconds)

    def abandons(self, started: float, grace: float = 0.0) -> bool:
        """Calls that were under way at the request get `grace`; later ones, the rest of the wind-down."""
        if self.at is None:
            return time.monotonic() > self.deadline
        return time.monotonic() > self.at + (grace if started < self.at else WIND_DOWN_S)
