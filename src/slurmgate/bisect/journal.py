"""`bisect.json`: the question, and every probe, written down before it starts."""

import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from slurmgate.errors import InputError
from slurmgate.files import write_json

JOURNAL_VERSION = 1
JOURNAL_NAME = "bisect.json"


@dataclass
class Probe:
    position: int  # of its candidate
    number: int  # among that candidate's probes
    state: Literal["started", "done", "discarded"] = "started"
    problem: str | None = None  # why it left no record

    @property
    def name(self) -> str:
        return f"{self.position}-{self.number}"


@dataclass
class Journal:
    path: Path
    question: dict[str, Any]
    token: str  # keeps the run ids of two bisections apart
    probes: list[Probe]

    def add(self, position: int) -> Probe:
        probe = Probe(position, 1 + sum(other.position == position for other in self.probes))
        self.probes.append(probe)
        self.save()
        return probe

    def save(self) -> None:
        content = {"question": self.question, "token": self.token, "probes": list(map(asdict, self.probes))}
        write_json(self.path, {"schema_version": JOURNAL_VERSION, **content}, indent=1)


def open_journal(out: Path, question: dict[str, Any]) -> Journal:
    path = out / JOURNAL_NAME
    try:
        stored = json.loads(path.read_bytes())
        if stored["schema_version"] > JOURNAL_VERSION:
            raise InputError(f"{path}: was written by a newer slurmgate. Upgrade, or choose another --out.")
        journal = Journal(
            path, dict(stored["question"]), stored["token"], [Probe(**p) for p in stored["probes"]]
        )
    except FileNotFoundError:
        return Journal(path, question, secrets.token_hex(4), [])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: is damaged ({error}). Choose another --out.") from error
    if differing := [name for name in question if journal.question.get(name) != question[name]]:
        raise InputError(
            f"{out}: holds a bisection that differs in its {' and '.join(differing)}. Choose another --out."
        )
    return journal
