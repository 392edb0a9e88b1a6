"""Finding the files of a try that a source may read."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

OUT = "out/"
_OUT_VARIABLE = re.compile(r"^(?:\$SLURMGATE_OUT/|\$\{SLURMGATE_OUT\}/|\./)")


class Outputs:
    """Names are relative to the try folder. Only what lies inside it is ever listed."""

    def __init__(self, folder: Path, steps: Sequence[str]) -> None:
        self.folder = folder
        self._steps = steps

    @cached_property
    def logs(self) -> list[str]:
        # A job without steps was submitted by something else, and Slurm's log is its output.
        return [
            name
            for name in self._walk("", deep=False)
            if name.endswith(".log") and (name != "slurm.log" or not self._steps)
        ]

    @cached_property
    def written(self) -> list[str]:
        return list(self._walk(OUT, deep=True))

    def step_logs(self) -> list[str]:
        if not self._steps:
            return self.logs
        return [f"{step}.log" for step in self._steps if f"{step}.log" in self.logs]

    def result_files(self) -> list[str]:
        return [name for name in self._walk("results/", deep=False) if name.endswith(".jsonl")]

    def matching(self, glob: str) -> list[str]:
        parts = _OUT_VARIABLE.sub("", glob).rstrip("/").split("/")
        found = [name for name in self.logs if _fits([name], parts)]
        found += [name for name in self.written if _fits(name.split("/")[1:], parts)]
        return found or [name for name in self.written if _fits(name.split("/"), parts)]

    def _walk(self, prefix: str, *, deep: bool) -> Iterator[str]:
        try:
            with os.scandir(self.folder / prefix) as listing:
                entries = sorted(listing, key=lambda entry: _natural(entry.name))
        except OSError:
            return
        if entries and prefix and (self.folder / prefix).is_symlink():
            return
        for entry in entries:
            if entry.is_file(follow_symlinks=False) or self._links_inside(entry):
                yield prefix + entry.name
            elif deep and entry.is_dir(follow_symlinks=False):
                yield from self._walk(f"{prefix}{entry.name}/", deep=True)

    def _links_inside(self, entry: "os.DirEntry[str]") -> bool:
        if not entry.is_symlink() or not os.path.isfile(entry):
            return False
        return Path(entry).resolve().is_relative_to((self.folder / OUT).resolve())


def _fits(name: Sequence[str], glob: Sequence[str]) -> bool:
    if not glob or not name:
        return not glob and not name
    if glob[0] == "**":
        return len(glob) == 1 or _fits(name, glob[1:]) or _fits(name[1:], glob)
    return fnmatchcase(name[0], glob[0]) and _fits(name[1:], glob[1:])


def _natural(name: str) -> str:
    """Puts run-2 before run-10, so that `first` and `last` mean what people expect."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
