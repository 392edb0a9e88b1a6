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
from .changes import Mark, stamp_of, untorn_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..job import Job
    from .changes import Stamp

MOST_START_BYTES = 64 << 20  # of the start's files together, in each later shard
_LONGEST_LINE = 1 << 16
_FOLDERS = (*disk.RESULT_FOLDERS, "inner")


class Outputs:
    def __init__(self, job: Job, folder: str) -> None:
        self._job, self._folder = job, folder
        self._spans_nodes = len(job.allocation.nodes) > 1
        self.are_stopping = False  # so what they have not finished is this turn's, and not the next one's
        self.of_setup: set[str] = set()  # files and folders
        self._start: dict[str, Stamp] = {}  # by name, as each lies there now
        self._start_folders: set[str] = set()
        self._old_folders: set[str] = set()  # of earlier turns. They stay, as a server may make one only once
        self._too_large: set[str] = set()  # of the start's files; the others have a copy in start/
        self._collected: dict[str, Mark] = {}  # in the try in hand
        self._retired: list[tuple[str, str, Mark]] = []  # each one's name and present path

    def note_start(self, is_setup: bool) -> None:
        entries = dict(self._entries())
        files = {name: stat for name, stat in entries.items() if not S_ISDIR(stat.st_mode)}
        self._start_folders = entries.keys() - files.keys()
        self._start, self._too_large, room = {}, set(), MOST_START_BYTES
        for name, stat in sorted(files.items(), key=lambda file: file[1].st_size):
            self._start[name] = stamp_of(path := self._path(name), stat)
            if (room := room - stat.st_size) < 0:
                self._too_large.add(name)
                self._job.warnings.append(
                    f"{name} is too large to copy to the later shards, which find it in $SLURMGATE_SHARED"
                )
                continue
            _replace(path, self._path("start", name))
            if (size := untorn_size(path, stat.st_size, self._spans_nodes)) < stat.st_size:
                os.truncate(self._path("start", name), size)
                self._start[name] = ()
        if is_setup:
            self.of_setup = set(entries)

    def begin_turn(self) -> None:
        self.are_stopping = False
        self._collected = {name: mark for name, mark in self._collected.items() if name in self._too_large}

    def collect(self) -> None:
        """Makes in the try's folder the changes that were made in theirs."""
        self._follow_retired()
        entries = dict(self._entries())
        for name in self._collected.keys() - entries.keys():
            if self._is_only_a_copy(name, self._collected.pop(name)):
                disk.remove(self._job.path(name))
        for name, stat in entries.items():
            if S_ISDIR(stat.st_mode):
                if name not in self._old_folders:
                    os.makedirs(self._job.path(name), exist_ok=True)
            elif self._is_news(name, stat, known := self._collected.get(name)):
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
                self._start[name] = stamp_of(path, stat := os.lstat(path))
                self._collected[name] = Mark(path, stat.st_size, self._start[name])
        self._old_folders = {name for name, stat in self._entries() if S_ISDIR(stat.st_mode)}
        self._old_folders -= self._start_folders

    def forget_services(self) -> None:
        """Before they start again."""
        self._follow_retired()
        for name, stat in reversed(list(self._entries())):
            if name not in self.of_setup:
                (shutil.rmtree if S_ISDIR(stat.st_mode) else disk.remove)(self._path(name))
        self._start = {name: stamp for name, stamp in self._start.items() if name in self.of_setup}
        self._old_folders = set()

    def _is_news(self, name: str, stat: os.stat_result, known: Mark | None) -> bool:
        if known is None or known.stamp != stamp_of(self._path(name), stat):
            return True
        return self.are_stopping and known.size < stat.st_size

    def _size_to_take(self, path: str, stat: os.stat_result) -> int:
        return stat.st_size if self.are_stopping else untorn_size(path, stat.st_size, self._spans_nodes)

    def _copy(self, name: str, stat: os.stat_result, known: Mark | None) -> Mark:
        source, target = self._path(name), self._job.path(name)
        mark = Mark(source, self._size_to_take(source, stat), stamp_of(source, stat))
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if S_ISLNK(stat.st_mode):
            disk.remove(target)
            os.symlink(os.readlink(source).replace(self._path(""), self._job.path(""), 1), target)
            mark.copy = stamp_of(target, os.lstat(target))
            return mark
        if known and self._is_only_a_copy(name, known):
            known = None
            os.unlink(target)
        # Where a step has written there too, the parts of both are kept, as if both had appended.
        skipped, is_new = known.known_bytes(source, stat.st_size) if known else 0, not os.path.lexists(target)
        _append(source, target, skipped, mark.size)
        mark.copy = stamp_of(target, os.lstat(target)) if is_new and not skipped else None
        return mark

    def _is_only_a_copy(self, name: str, mark: Mark) -> bool:
        target = self._job.path(name)
        return os.path.lexists(target) and mark.copy == stamp_of(target, os.lstat(target))

    def _retire(self, name: str, mark: Mark) -> None:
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
            stamp, size = stamp_of(path, stat), self._size_to_take(path, stat)
            if stamp == mark.stamp and size <= mark.size:
                continue
            os.makedirs(os.path.dirname(self._path(name)), exist_ok=True)
            if not (skipped := mark.known_bytes(path, stat.st_size)) and mark.size:
                disk.remove(self._path(name))
            _append(path, self._path(name), skipped - self._cut_secret(path, skipped), size)
            self._retired[at] = name, path, Mark(path, size, stamp)

    def _cut_secret(self, path: str, at: int) -> int:
        """How far to go back, since the rest of a secret could not be masked without its start."""
        masker = self._job.masker
        if not masker or not (before := disk.read_before(path, at, _LONGEST_LINE).rpartition(b"\n")[2]):
            return 0
        after = disk.read_before(path, at + _LONGEST_LINE, _LONGEST_LINE)
        return len(before) if masker.mask(before + after) != masker.mask(before) + masker.mask(after) else 0

    def _entries(self, names: tuple[str, ...] = _FOLDERS) -> Iterator[tuple[str, os.stat_result]]:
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

    def _path(self, *names: str) -> str:
        return os.path.join(self._folder, *names)


def _replace(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    disk.remove(target)
    try:
        shutil.copy(source, target, follow_symlinks=False)
    except FileNotFoundError:  # a temporary file
        disk.write(target, b"")


def _append(source: str, target: str, start: int, end: int) -> None:
    with open(source, "rb") as old:
        mode = os.fstat(old.fileno()).st_mode & 0o777 | 0o600
        with open(target, "ab", opener=lambda path, flags: os.open(path, flags, mode)) as new:
            for at in range(start, end, 1 << 20):
                new.write(os.pread(old.fileno(), min(1 << 20, end - at), at))
