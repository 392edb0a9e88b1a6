"""What has not been answering, and since when."""

from dataclasses import dataclass
from enum import Enum

from slurmgate.driver.core.actions import Action, Say


class Party(Enum):
    HOST = "the login host"
    CONTROLLER = "the controller"
    ACCOUNTING = "accounting"
    SBATCH = "sbatch"
    EARLIER_SBATCH = "an earlier sbatch"
    WORKDIR = "the work folder"


@dataclass(frozen=True)
class _Outage:
    since: float
    why: str
    is_hopeless: bool


class Outages:
    def __init__(self) -> None:
        self._current: dict[Party, _Outage] = {}

    def __contains__(self, party: Party) -> bool:
        return party in self._current

    def begin(self, party: Party, why: str, now: float, *, is_hopeless: bool = False) -> list[Action]:
        known = self._current.get(party)
        self._current[party] = _Outage(known.since if known else now, why, is_hopeless)
        return [] if known else [Say(f"{party.value} does not answer, and will be asked again ({why})")]

    def end(self, party: Party) -> list[Action]:
        return [Say(f"{party.value} answers again")] if self._current.pop(party, None) else []

    def length(self, party: Party, now: float) -> float | None:
        return now - self._current[party].since if party in self._current else None

    def past(self, limit_s: float, now: float) -> str | None:
        """Why one of them is not worth waiting for."""
        outages = self._current.values()
        return next((one.why for one in outages if one.is_hopeless or now - one.since > limit_s), None)
