"""Names of files and variables that hold a secret, in a form that can be stored and still compared."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from slurmgate.agent.secrets.masking import Masker

Rename = Callable[[Mapping[str, Any]], dict[str, Any]]
_T = TypeVar("_T")
_HIDDEN = re.compile(r"(.*\*{3}.*)//([0-9a-f]{8})[0-9a-f]{16}", re.DOTALL)  # masked, key, digest


class HiddenNames:
    """Such a name is stored masked, with a keyed digest that tells it from those that are masked alike."""

    def __init__(
        self, masker: Masker, digest: Callable[[bytes], str], today: Callable[[], Iterable[str]]
    ) -> None:
        """`today` gives the names that a stored one may stand for."""
        self._masker, self._digest, self._today = masker, digest, today
        self._stored: dict[str, str] = {}  # One that was read hidden stays so, though its token was renewed.

    def hide(self, names: Mapping[str, _T]) -> dict[str, _T]:
        if self._masker.mask_text(together := "\0".join(names)) != together:
            for name in names:
                if not _HIDDEN.fullmatch(name) and (masked := self._masker.mask_text(name)) != name:
                    self._stored.setdefault(name, f"{masked}//{self._key}{self._of(name)}")
        return {self._stored.get(name, name): value for name, value in names.items()}

    def reveal(self, names: Mapping[str, _T]) -> dict[str, _T]:
        """One that stands for none of today's stays hidden, and so equals none of them."""
        hidden = [found for name in names if "//" in name and (found := _HIDDEN.fullmatch(name))]
        if not hidden:
            return dict(names)
        today = set(self._today()).difference(names)
        by_digest = {self._of(name): name for name in today}
        by_mask = self._by_mask(today) if any(found[2] != self._key for found in hidden) else {}
        plain = {}
        for found in hidden:
            is_ours = found[2] == self._key
            if name := by_digest.get(found[0][-16:]) if is_ours else by_mask.pop(found[1], None):
                plain[found[0]], self._stored[name] = name, found[0]
        return {plain.get(name, name): value for name, value in names.items()}

    def _by_mask(self, today: Iterable[str]) -> dict[str, str | None]:
        """Under another key, that is all that can be compared. None where several are masked alike."""
        found: dict[str, str | None] = {}
        for name in today:
            masked = self._masker.mask_text(name)
            found[masked] = None if masked in found else name
        return found

    def _of(self, name: str) -> str:
        return self._digest(b"name " + os.fsencode(name))[-16:]

    @property
    def _key(self) -> str:
        return self._of("")[:8]
