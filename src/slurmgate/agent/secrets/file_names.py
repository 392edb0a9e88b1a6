"""Takes secrets out of the names of a workload's files, which records and artifacts would show."""

from __future__ import annotations

import os

from .. import disk
from ..failures import some

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from ..protocol import ProgressNote
    from .masking import Masker

_FOLDERS = ("out/", disk.EARLIER_STARTS, f"{disk.HELD_FOLDER}/")


def masked_names(names: Collection[str], masker: Masker, taken: Collection[str] = ()) -> dict[str, str]:
    """For those that hold a secret. Only the secret is replaced, so that globs still find each file."""
    renamed: dict[str, str] = {}
    used = {*names, *taken}
    for name in sorted(names) if masker else ():
        start = next((one for one in _FOLDERS if name.startswith(one)), None)
        if not start or (new := start + masker.mask_text(name[len(start) :])) == name:
            continue
        blank = "___"  # An artifact takes no star.
        while new.replace("***", blank) in used:
            blank += "_"
        renamed[name] = new.replace("***", blank)
        used.add(renamed[name])
    return renamed


def rename_files(folder: str, masker: Masker) -> tuple[dict[str, str], OSError | None]:
    """Below a try's folder. Returns the new names, and the last error."""
    inside, failure = len(os.path.join(folder, "")), None
    renamed = masked_names([path[inside:] for path, _ in disk.files_below(folder)], masker)
    for name, new in renamed.items():
        try:
            os.renames(os.path.join(folder, name), os.path.join(folder, new))
        except OSError as error:
            failure = error
    return renamed, failure


def mask_names_in(note: ProgressNote, present: Collection[str], masker: Masker) -> None:
    """The files keep their names while steps run. The note has those that they will get."""
    renamed = masked_names({*present, *note["files"], *note.get("case_files", ())}, masker)
    note["files"] = {renamed.get(name, name): size for name, size in note["files"].items()}
    for key in ("earlier_files", "case_files"):
        if key in note:
            note[key] = [renamed.get(name, name) for name in note[key]]


def renaming_warnings(renamed: dict[str, str]) -> list[str]:
    names = some(sorted(renamed.values()), 5)
    return [f"masking renamed {names}: the underscores stand for a secret"] if renamed else []
