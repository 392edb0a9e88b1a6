"""Collects what is wrong with a suite, so that all of it is reported at once."""

from collections.abc import Iterable
from typing import NamedTuple

from slurmgate.errors import InputError

MOST_SHOWN = 100


class Place(NamedTuple):
    file: str
    line: int = 0  # 0 where no line is at fault

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Problems:
    def __init__(self) -> None:
        self._found: dict[tuple[Place, str], None] = {}
        self.times_added = 0  # a problem is listed once, however often it is met

    def add(self, place: Place, message: str) -> None:
        self.times_added += 1
        self._found[place, message] = None

    def raise_if_any(self) -> None:
        if not self._found:
            return
        found = sorted(self._found, key=lambda problem: problem[0])
        lines = [f"{place}: {message}" for place, message in found[:MOST_SHOWN]]
        if len(found) > MOST_SHOWN:
            lines.append(f"... and {len(found) - MOST_SHOWN} more")
        raise InputError("\n".join(lines))


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that does not exist: the nearest one, or else all of them."""
    from difflib import get_close_matches

    names = list(dict.fromkeys(known))
    nearest = get_close_matches(word.lower(), names, n=1)
    if nearest:
        return f"did you mean `{nearest[0]}`?"
    return f"choose from {', '.join(names[:40])}" if names else "there is none to choose from"


def quote(text: str) -> str:
    """A user's text, fit for one line of a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
