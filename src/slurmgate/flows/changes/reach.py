"""Where in the checkout a command's words may lead: into folders, from there to files, and to modules."""

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

_MODULE = re.compile(r"(?:-m)?([A-Za-z_]\w*(?:\.\w+)*)")
_WILD = re.compile(r"[*?\[]")
_MOST_STEPS = 3  # as in `cd a && cd b && cd c`
KEPT = 4096  # answers of a kind that each point may have its own of


class Reach:
    """Paths are from the suite's folder."""

    def __init__(
        self, folder: Path, project: Path, is_there: Callable[[str], bool], gone: Container[str]
    ) -> None:
        self.top = os.path.relpath(project, folder)
        self._folder, self._project, self._is_there, self._gone = folder, project, is_there, gone
        self._real, self._from = lru_cache(KEPT)(self._real_folder), lru_cache(KEPT)(self._from_one)

    def onward(self, words: frozenset[str], places: Iterable[str]) -> set[str]:
        """What the words name after a `cd` to any folder among them or `places`, or as Python's modules."""
        found: set[str] = set()
        starts, entered = {".", *filter(self._real, (*words, *places))}, set[str]()
        for _ in range(_MOST_STEPS):
            found.update(path for start in starts for word in words for path in self._from(start, word))
            entered |= starts
            starts = set(filter(self._real, found)) - entered
        return found

    def folders(self, paths: Iterable[str], globs: Iterable[str]) -> tuple[str, ...]:
        """Those that count whole. Not one that holds the suite's folder or a glob, which narrows it."""
        held = [self._folder, *(Path(os.path.realpath(self._folder / _fixed(glob))) for glob in globs)]
        named = {_fixed(path) for path in paths}
        return tuple(
            sorted(
                name
                for name in named
                if (real := self._real(name)) and not any(one.is_relative_to(real) for one in held)
            )
        )

    def _real_folder(self, name: str) -> Path | None:
        """None unless it is a folder of the checkout, or may have been one."""
        if os.path.isabs(name) or not (os.path.isdir(f"{self._folder}/{name}") or name in self._gone):
            return None
        real = Path(os.path.realpath(self._folder / name))
        return real if real.is_relative_to(self._project) else None

    def _from_one(self, start: str, word: str) -> list[str]:
        names = [word] if start != "." and not os.path.isabs(word) else []
        if module := _MODULE.fullmatch(word):
            names += self._of_module(start, module[1].split("."))
        return list(filter(self._is_there, (os.path.normpath(f"{start}/{name}") for name in names)))

    def _of_module(self, start: str, parts: list[str]) -> Iterator[str]:
        """The name may go on to a class or a function, but `data.json` does not mean data.py."""
        for count in range(1, len(parts) + 1):
            path, is_whole = "/".join(parts[:count]), count == len(parts)
            forms = [f"{path}.py"] if is_whole or count > 1 or parts[count][0].isupper() else []
            forms += [path, f"{path}/__main__.py"] if is_whole else []
            if any(self._is_there(os.path.normpath(f"{start}/{form}")) for form in forms):
                yield from forms
                yield from ("/".join([*parts[:above], "__init__.py"]) for above in range(1, count + 1))


def _fixed(glob: str) -> str:
    """The folder in which a glob's wildcards begin; a plain path is itself."""
    start, *rest = _WILD.split(glob, maxsplit=1)
    return (start.rpartition("/")[0] or ".") if rest else glob
