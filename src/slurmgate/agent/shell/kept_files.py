"""A try's files as they were when its hold began. The verdict is made from those."""

from __future__ import annotations

import os
import stat

from .. import disk
from ..secrets.sealing import seal, unseal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

MOST_BYTES = 256 << 20
PIECE_BYTES = 1 << 20
_NO_EVIDENCE = ("ranks", "stop", "result.json.part", disk.PROGRESS_NAME, disk.HELD_FOLDER)


class KeptFiles:
    """The copy is sealed, with keys that stay in memory: outputs are not masked until the try ends."""

    def __init__(self, folder: str, store: str, most_bytes: int = MOST_BYTES) -> None:
        self._folder, self._store = folder, store
        self._before = dict(self._look())
        self._links: dict[str, str] = {}
        self._pieces: dict[str, list[tuple[str, int, int]]] = {}  # each with its key, place and size
        for name, found in sorted(self._before.items(), key=lambda item: item[1].st_size):
            if (most_bytes := most_bytes - found.st_size) < 0:
                break
            try:
                self._keep(name, found)
            except OSError:  # Like one that is too large: a change to it is noticed, and cannot be undone.
                continue

    def marks(self) -> dict[str, tuple[int, ...] | None]:
        """Of the files as they are now; one that changes gets another."""
        return {name: _mark(found) for name, found in self._look()}

    def put_back(self) -> list[str]:
        """Moves what is new to `held/`. Returns the files that have changed for good."""
        disk.open_up(self._folder)
        now, lost = dict(self._look()), []
        changed = [
            name for name in {**now, **self._before} if _mark(now.get(name)) != _mark(self._before.get(name))
        ]
        for name in sorted(changed, key=self._before.__contains__):  # A new file may be in an old one's way.
            if name in self._before and name not in self._pieces and name not in self._links:
                lost.append(name)
                continue
            try:
                if name in now:
                    self._set_aside(name)
                if name in self._before:
                    self._restore(name)
            except (OSError, ValueError):
                lost.append(name)
        return sorted(lost)

    def _path(self, *names: str) -> str:
        return os.path.join(self._folder, *names)

    def _look(self, below: str = "") -> Iterator[tuple[str, os.stat_result]]:
        for name in (below + name for name in disk.names(self._path(below))):
            try:
                found = os.lstat(self._path(name))
                if name in _NO_EVIDENCE:
                    continue
                if stat.S_ISDIR(found.st_mode):
                    yield from self._look(name + "/")
                elif stat.S_ISREG(found.st_mode) and os.access(self._path(name), os.R_OK):
                    with open(self._path(name), "rb") as file:  # Opening makes NFS ask the server.
                        yield name, os.fstat(file.fileno())
                else:
                    yield name, found
            except OSError:
                continue

    def _keep(self, name: str, found: os.stat_result) -> None:
        if stat.S_ISLNK(found.st_mode):
            self._links[name] = os.readlink(self._path(name))
        elif stat.S_ISREG(found.st_mode):
            with open(self._path(name), "rb") as source, open(self._store, "ab") as store:
                sizes = (min(PIECE_BYTES, found.st_size - at) for at in range(0, found.st_size, PIECE_BYTES))
                pieces = [_add(store, source.read(size)) for size in sizes]
            self._pieces[name] = pieces

    def _set_aside(self, name: str) -> None:
        target = self._path(disk.HELD_FOLDER, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(self._path(name), target)

    def _restore(self, name: str) -> None:
        path, found = self._path(name), self._before[name]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if name in self._links:
            os.symlink(self._links[name], path)
            return
        with open(self._store, "rb") as store, open(path, "wb") as file:
            for key, at, size in self._pieces[name]:
                file.write(unseal(key, os.pread(store.fileno(), size, at)))
        os.chmod(path, stat.S_IMODE(found.st_mode))
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def _add(store: BinaryIO, data: bytes) -> tuple[str, int, int]:
    (key, sealed), at = seal(data), store.tell()
    store.write(sealed)
    return key, at, len(sealed)


def _mark(found: os.stat_result | None) -> tuple[int, ...] | None:
    return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
