"""Which variables are secrets, and how their values become `***`. Serves the driver and the nodes."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

MASK = b"***"
SECRET_WORDS = frozenset({"TOKEN", "SECRET", "PASSWORD", "CREDENTIALS"})
SHORTEST_GUESSED_SECRET = 8


def looks_secret(name: str, value: str) -> bool:
    upper = name.upper()
    if SECRET_WORDS.isdisjoint(upper.split("_")) and not upper.endswith("_KEY"):
        return False
    is_number = value.lstrip("+-").replace(".", "", 1).isdigit()
    return len(value) >= SHORTEST_GUESSED_SECRET and not is_number and not os.path.exists(value)


def find_secrets(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if looks_secret(name, value)}


class Masker:
    """Masks one stream, holding back only what may turn out to be the start of a secret."""

    def __init__(self, values: Iterable[str]) -> None:
        forms = {os.fsencode(value) for value in values if value}
        self._forms = sorted(forms, key=len, reverse=True)
        self._held = b""

    def mask(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, MASK)
        return data

    def mask_text(self, text: str) -> str:
        return os.fsdecode(self.mask(os.fsencode(text)))

    def feed(self, data: bytes) -> bytes:
        data = self.mask(self._held + data)
        keep = max(
            (size for form in self._forms for size in range(1, len(form)) if data.endswith(form[:size])),
            default=0,
        )
        self._held = data[len(data) - keep :]
        return data[: len(data) - keep]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
