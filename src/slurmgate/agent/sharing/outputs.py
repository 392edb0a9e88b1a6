"""The files of `setup` and the services: each turn finds them as the start left them, and gets a copy.

What a turn has made or changed is moved out of their sight at its end, so that no rename, rewrite or touch
can pass it off as a later shard's. A file that they hold open goes on growing there, and is still read.
"""

from __future__ import annotations

import os
import shutil
from stat import S_ISDIR, S_ISLNK, S_ISREG

from .. import disk
from ..share_cache import renew

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..job import Job

    Stamp = tuple[int, ...]

MOST_START_BYTES = 64 << 20  # of the start's files together, in each later shard
_COMPARED_BYTES = 4096


class _Mark:
    """A file at one moment."""

    def __init__(self, path: str, stat: os.stat_result, stamp: Stamp) -> None:
        self.size, self.mtime, self.stamp = stat.st_size, stat.st_mtime_ns, stamp
        self._end = disk.read_before(path, self.size, _COMPARED_BYTES)
        self.copy: Stamp | None = None  # the try's, while that holds this file and nothing else

    def known_bytes(self, path: str, stat: os.stat_result) -> int:
        """How much of the file is not new: none, unless it has only been added to."""
        has_grown = (
            stat.st_size > self.size and disk.read_before(path, self.size, _COMPARED_BYTES) == self._end
        )
        return self.size if has_grown else 0


class Outputs:
    def __init__(self, job: Job, folder: str) -> None:
        self._job, self._folder = job, folder
        self._spans_nodes = len(job.allocation.nodes) > 1
        self._start: dict[str, Stamp] = {}  # by name, as each lies there now
        self._too_large: set[str] = set()  # of those; the others have a copy in start/
        self._of_setup: set[str] = set()
        self._collected: dict[str, _Mark] = {}  # in the try in hand
        self._retired: list[tuple[str, str, _Mark]] = []  # each one's name and present path

    def note_start(self, is_setup: bool) -> None:
        files = {name: stat for name, stat in self._entries() if not S_ISDIR(stat.st_mode)}
        self._start, self._too_large, room = {}, set(), MOST_START_BYTES
        for name, stat in sorted(files.items(), key=lambda file: file[1].st_size):
            self._start[name] = self._stamp(stat)
            if (room := room - stat.st_size) >= 0:
                _replace(self._path(name), self._path("start", name))
            else:
                self._too_large.add(name)
                self._job.warnings.append(
                    f"{name} is too large to copy to the later shards, which find it in $SLURMGATE_SHARED"
                )
        if is_setup:
            self._of_setup = set(files)

    def begin_turn(self) -> None:
        self._collected = {name: mark for name, mark in self._collected.items() if name in self._too_large}

    def collect(self) -> None:
        """Makes in the try's folder the changes that were made in theirs."""
        self._follow_retired()
        entries = dict(self._entries())
        for name in self._collected.keys() - entries.keys():
            if self._is_only_a_copy(name, self._collected.pop(name)):
                disk.remove(self._job.path(name))
        for name, stat in entries.items():
            known = self._collected.get(name)
            if S_ISDIR(stat.st_mode):
                os.makedirs(self._job.path(name), exist_ok=True)
            elif known is None or known.stamp != self._stamp(stat):
                try:
                    self._collected[name] = self._copy(name, stat, known)
                except FileNotFoundError:  # a temporary file
                    continue

    def end_turn(self) -> None:
        """Follows `collect`. What comes later is the next try's, or else is added to this one's."""
        for name, mark in self._collected.items():
            mark.copy = None
            if self._start.get(name) != mark.stamp:
                self._retire(name, mark)
        self._collected = {name: mark for name, mark in self._collected.items() if name in self._start}
        for name in self._start.keys() - self._too_large:
            if not os.path.lexists(path := self._path(name)):
                _replace(self._path("start", name), path)
                self._start[name] = self._stamp(stat := os.lstat(path))
                self._collected[name] = _Mark(path, stat, self._start[name])

    def forget_services(self) -> None:
        """Before they start again."""
        self._follow_retired()
        for name, stat in list(self._entries()):
            if name not in self._of_setup and not S_ISDIR(stat.st_mode):
                disk.remove(self._path(name))
        self._start = {name: stamp for name, stamp in self._start.items() if name in self._of_setup}

    def _copy(self, name: str, stat: os.stat_result, known: _Mark | None) -> _Mark:
        source, target = self._path(name), self._job.path(name)
        mark = _Mark(source, stat, self._stamp(stat))
        if S_ISLNK(stat.st_mode):
            disk.remove(target)
            os.symlink(os.readlink(source).replace(self._path(""), self._job.path(""), 1), target)
            mark.copy = self._stamp(os.lstat(target))
            return mark
        if known and self._is_only_a_copy(name, known):
            known = None
            os.unlink(target)
        # Where a step has written there too, the parts of both are kept, as if both had appended.
        skipped, is_new = known.known_bytes(source, stat) if known else 0, not os.path.lexists(target)
        _append(source, target, skipped, stat)
        mark.copy = self._stamp(os.lstat(target)) if is_new and not skipped else None
        return mark

    def _is_only_a_copy(self, name: str, mark: _Mark) -> bool:
        target = self._job.path(name)
        return os.path.lexists(target) and mark.copy == self._stamp(os.lstat(target))

    def _retire(self, name: str, mark: _Mark) -> None:
        source, path = self._path(name), self._path(f"retired-{len(self._retired)}")
        try:
            if os.path.islink(source):
                os.unlink(source)
            else:
                os.rename(source, path)
                self._retired.append((name, path, mark))
        except FileNotFoundError:
            pass

    def _follow_retired(self) -> None:
        for at, (name, path, mark) in enumerate(self._retired):
            if self._spans_nodes:
                renew(path)
            stat = os.stat(path)
            if (stat.st_size, stat.st_mtime_ns) != (mark.size, mark.mtime):
                os.makedirs(os.path.dirname(self._path(name)), exist_ok=True)
                if not (skipped := mark.known_bytes(path, stat)) and mark.size:
                    disk.remove(self._path(name))
                _append(path, self._path(name), skipped, stat)
                self._retired[at] = name, path, _Mark(path, stat, mark.stamp)

    def _entries(self, names: tuple[str, ...] = disk.RESULT_FOLDERS) -> Iterator[tuple[str, os.stat_result]]:
        """A folder before what it holds. One that cannot be listed raises, as it may hold a failure."""
        for name in names:
            path = self._path(name)
            if self._spans_nodes:
                renew(path)
            try:
                stat = os.lstat(path)
                inside = tuple(f"{name}/{one}" for one in os.listdir(path)) if S_ISDIR(stat.st_mode) else ()
            except FileNotFoundError:
                continue
            if S_ISDIR(stat.st_mode) or S_ISREG(stat.st_mode) or S_ISLNK(stat.st_mode):
                yield name, stat
            yield from self._entries(inside)

    def _stamp(self, stat: os.stat_result) -> Stamp:
        """`renew` changes the ctime, which otherwise shows a rewrite that has kept the size and the mtime."""
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, 0 if self._spans_nodes else stat.st_ctime_ns

    def _path(self, *names: str) -> str:
        return os.path.join(self._folder, *names)


def _replace(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    disk.remove(target)
    try:
        shutil.copy(source, target, follow_symlinks=False)
    except FileNotFoundError:  # a temporary file
        disk.write(target, b"")


def _append(source: str, target: str, start: int, stat: os.stat_result) -> None:
    """Only up to the size in `stat`, so that the next call can go on from there."""

    def opener(path: str, flags: int) -> int:
        return os.open(path, flags, stat.st_mode & 0o777 | 0o600)

    with open(source, "rb") as old, open(target, "ab", opener=opener) as new:
        for at in range(start, stat.st_size, 1 << 20):
            new.write(os.pread(old.fileno(), min(1 << 20, stat.st_size - at), at))
