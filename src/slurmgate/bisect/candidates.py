"""What a bisection chooses among, oldest first: the first is believed good and the last bad."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.suite.text import read_text

MAX_LIST_BYTES = 2**20


@dataclass(frozen=True)
class Candidate:
    name: str  # an image, or a commit's full hash
    subject: str | None = None  # of a commit

    @property
    def short(self) -> str:
        return self.name if self.subject is None else self.name[:12]


def image_candidates(names: Sequence[str]) -> list[Candidate]:
    if len(names) < 2:
        raise InputError("a bisection needs at least two images: a good one first, and a bad one last")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the image {repeated[0]} is listed twice")
    return [Candidate(name) for name in names]


def read_image_list(path: Path) -> list[str]:
    """One image a line. Empty lines and lines that start with # are left out."""
    names = []
    for number, line in enumerate(map(str.strip, read_text(path, MAX_LIST_BYTES).splitlines()), 1):
        if line and not line.startswith("#"):
            if len(line.split()) > 1 or not line.isprintable():
                raise InputError(f"{path}:{number}: is not one image; write each on a line of its own")
            names.append(line)
    return names
