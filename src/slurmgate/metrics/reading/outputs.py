"""Finding the files of a try that a source may read."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from slurmgate.agent.logs.globs import fits, glob_parts

OUT = "out/"
ALIASES_NAME = "aliases.json"
ALIASES_VERSION = 1


def read_aliases(folder: Path) -> dict[str, str]:
    """The collected file for each link, and for each name that had to change."""
    try:
        return dict(json.loads((folder / ALIASES_NAME).read_bytes())["files"])
    except FileNotFoundError:
        return {}


class Outputs:
    """Names are relative to the try folder. Only what lies inside it is ever listed."""

    def __init__(self, folder: Path, steps: Sequence[str]) -> None:
        self.folder = folder
        self._steps = steps
        self.unreadable: dict[str, OSError] = {}  # the folders that could not be listed, each with its slash
        self._foreign: list[str] = []  # links that lead out of the folder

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
        files = {name: name for name in self._walk("results/", deep=False)} | self._aliases("results/")
        return [file for name, file in files.items() if name.endswith(".jsonl")]

    def matching(self, glob: str) -> list[str]:
        """A link to nothing is listed, so that reading it fails."""
        parts = glob_parts(glob)
        steps = self.step_logs()
        in_order = iter(steps)  # as they ran, for `first` and `last`
        logs = [next(in_order) if name in steps else name for name in self.logs]
        found = [name for name in logs if fits([name], parts)]
        written = {name: name for name in self.written} | self._aliases(OUT)
        found += [file for name, file in written.items() if fits(name.split("/")[1:], parts)]
        found = found or [file for name, file in written.items() if fits(name.split("/"), parts)]
        return list(dict.fromkeys(found))

    def _aliases(self, prefix: str) -> dict[str, str]:
        return {name: file for name, file in self._all_aliases.items() if name.startswith(prefix)}

    @cached_property
    def _all_aliases(self) -> dict[str, str]:
        return read_aliases(self.folder)

    def unreadable_within(self, glob: str) -> list[str]:
        """The folders in which the glob might have matched more. Ask after `matching`."""
        if not self.unreadable:
            return []
        parts = glob_parts(glob)
        folders = {name: name.split("/")[:-1] for name in self.unreadable if name.startswith(OUT)}
        return [name for name, path in folders.items() if _enters(path[1:], parts) or _enters(path, parts)]

    def links_out(self, glob: str) -> list[str]:
        return [name for name in self._foreign if fits(name.removeprefix(OUT).split("/"), glob_parts(glob))]

    def _walk(self, prefix: str, *, deep: bool) -> Iterator[str]:
        folder = f"{self.folder}/{prefix}".removesuffix("/")  # a Path costs more than the listing
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except FileNotFoundError:
            return
        except OSError as error:
            self.unreadable[prefix] = error
            return
        if entries and prefix and os.path.islink(folder):
            return
        if len(entries) > 1:
            entries.sort(key=lambda entry: _natural(entry.name))
        for entry in entries:
            name = prefix + entry.name
            if entry.is_file(follow_symlinks=False) or (entry.is_symlink() and self._may_follow(entry, name)):
                yield name
            elif deep and entry.is_dir(follow_symlinks=False):
                yield from self._walk(f"{name}/", deep=True)

    def _may_follow(self, link: "os.DirEntry[str]", name: str) -> bool:
        if not os.path.exists(link):
            return True
        if not Path(link).resolve().is_relative_to((self.folder / OUT).resolve()):
            self._foreign.append(name)
            return False
        return os.path.isfile(link)


def takes_every_log(glob: str) -> bool:
    """Whether it is one like `*.log`, which says nothing of which log has the numbers."""
    return fits(["\0.log"], glob_parts(glob))


def _enters(folder: Sequence[str], glob: Sequence[str]) -> bool:
    if not folder or not glob:
        return bool(glob)
    return glob[0] == "**" or (fnmatchcase(folder[0], glob[0]) and _enters(folder[1:], glob[1:]))


def _natural(name: str) -> str:
    """Puts run-2 before run-10, so that `first` and `last` mean what people expect."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
