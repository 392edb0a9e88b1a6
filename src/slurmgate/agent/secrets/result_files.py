"""Makes the files that a workload leaves fit to be collected. The driver does it where no agent could."""

from __future__ import annotations

import os

from .. import disk
from ..failures import some
from .masking import mask_file
from .secrecy import IF_A_SETTING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from .masking import Masker

_MOST_NAMED = 5


class MaskedFiles:
    """Masks a try's files, and keeps count for the record: a result that was changed may mislead."""

    def __init__(self, masker: Masker, parts: Mapping[str, Iterable[str]]) -> None:
        """`parts` has the secrets of each variable."""
        self._masker, self._parts = masker.fresh(), parts
        self._changed: set[str] = set()

    def mask(self, folder: str, name: str) -> None:
        """A file that cannot be masked is removed, as it must not be collected, and raises OSError."""
        path = os.path.join(folder, name)
        try:
            if mask_file(path, self._masker):
                self.note(name, ())
        except OSError:
            try:
                disk.remove(path)
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror}, and it cannot be removed either") from None
            raise

    def note(self, name: str, found: Iterable[bytes]) -> None:
        if name.partition("/")[0] in disk.RESULT_FOLDERS:
            self._changed.add(name)
            self._masker.found.update(found)

    def warnings(self) -> list[str]:
        if not self._changed:
            return []
        from .encodings import encodings

        found = self._masker.found
        owners = [name for name, parts in self._parts.items() if any(encodings(one) & found for one in parts)]
        what = (
            f"the secret in {some(sorted(f'${name}' for name in owners), _MOST_NAMED)}"
            if owners
            else "a secret"
        )
        return [
            f"masking changed {some(sorted(self._changed), _MOST_NAMED)}: *** stands for {what}. "
            f"If a variable is only a setting, {IF_A_SETTING}"
        ]
