"""What a check found, and how it is printed."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

from slurmgate.reports.text import for_terminal, plural


class Status(Enum):
    OK = "ok"
    WARNING = "warning"  # runs work, with a drawback
    FAILED = "FAILED"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Finding:
    status: Status
    topic: str
    text: str
    remedy: str | None = None


class Report:
    """Writes each finding as it comes, since the checks on nodes may wait in the queue."""

    def __init__(self, write: Callable[[str], None], mask: Callable[[str], str]) -> None:
        self._write = write
        self._mask = mask
        self._counts: Counter[Status] = Counter()

    @property
    def failures(self) -> int:
        return self._counts[Status.FAILED]

    def begin(self, pool: str) -> None:
        self._line(f"pool {pool}")

    def add(self, finding: Finding) -> None:
        self._counts[finding.status] += 1
        self._line(f"  {finding.status.value:<13}{finding.topic:<13}{finding.text}")
        if finding.remedy:
            self._line(f"{'':<28}To mend: {finding.remedy}")

    def ok(self, topic: str, text: str) -> None:
        self.add(Finding(Status.OK, topic, text))

    def warn(self, topic: str, text: str, remedy: str) -> None:
        self.add(Finding(Status.WARNING, topic, text, remedy))

    def fail(self, topic: str, text: str, remedy: str) -> None:
        self.add(Finding(Status.FAILED, topic, text, remedy))

    def skip(self, topics: Iterable[str], reason: str) -> None:
        for topic in topics:
            self.add(Finding(Status.NOT_CHECKED, topic, reason))

    def end(self) -> None:
        ok, warnings, failed, unchecked = (self._counts[status] for status in Status)
        self._line(f"{failed} failed, {unchecked} not checked, {plural(warnings, 'warning')}, {ok} ok")

    def _line(self, text: str) -> None:
        self._write(for_terminal(self._mask(text), 2000))
