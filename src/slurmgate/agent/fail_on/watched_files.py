"""The files that `fail_on` watches. Unlike a log, they may be old, rewritten, truncated or rotated."""

from __future__ import annotations

import glob
import os
import re
import zlib
from fnmatch import fnmatchcase

from .. import disk
from ..logs.tailing import Tail, chunks
from ..share_cache import renew

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

    from ..logs.windows import Window

SAMPLE_BYTES = 4096
SMALL_FILE_BYTES = 1 << 16
ENDING_BYTES = 256
_ROTATED = re.compile(r"(?:\.\d{1,4}|[.-]\d{4}-?\d\d-?\d\d[\d_T:-]*|\.old)\Z")


def files_matching(folder: str, pattern: str) -> Iterator[str]:
    """With the names that rotation gives them: a file may come and go between two looks."""
    pattern = _naming_files(folder, pattern)
    name = os.path.basename(pattern)
    for path in glob.iglob(os.path.join(glob.escape(folder), _widened(pattern)), recursive=True):
        found = os.path.basename(path)
        if (fnmatchcase(found, name) or fnmatchcase(_ROTATED.sub("", found), name)) and os.path.isfile(path):
            yield os.path.normpath(path)


def renew_matching(folder: str, pattern: str) -> None:
    """So that `files_matching` finds, at its full size, all that another host has written."""
    top = "/" if os.path.isabs(pattern) else folder
    if not glob.has_magic(pattern):  # It may name a folder that is not seen yet.
        _renew_along(top, pattern.split("/"))
    _renew_along(top, _widened(_naming_files(folder, pattern)).split("/"))


def _renew_along(path: str, parts: list[str]) -> None:
    """From the top down, as a host forgets that a name was absent once it sees the folder change."""
    renew(path)
    if os.path.islink(path):
        renew(os.path.realpath(path))
    if not (parts and os.path.isdir(path)):
        return
    part, rest = parts[0], parts[1:]
    if not glob.has_magic(part):
        _renew_along(os.path.join(path, part), rest)
        return
    if part == "**" and rest:
        _renew_along(path, rest)
    for name in disk.names(path):
        below = os.path.join(path, name)
        is_hidden = name.startswith(".") and not part.startswith(".")
        if fnmatchcase(name, part) and not is_hidden and not (rest and os.path.isfile(below)):
            _renew_along(below, parts if part == "**" else rest)


def _naming_files(folder: str, pattern: str) -> str:
    is_folder = not glob.has_magic(pattern) and os.path.isdir(os.path.join(folder, pattern))
    return os.path.join(pattern, "**") if is_folder or pattern.endswith("/") else pattern


def _widened(pattern: str) -> str:
    return pattern if pattern.endswith("*") else pattern + "*"


class Leftovers:
    """What the files held before the job. That does not count, under whatever name it turns up."""

    def __init__(self) -> None:
        self._by_inode: dict[tuple[int, int], _Leftover] = {}
        self._by_name: dict[str, list[_Leftover]] = {}

    def add(self, path: str) -> None:
        try:
            leftover = _Leftover(path)
        except FileNotFoundError:
            return
        self._by_inode[_inode(leftover.stat)] = leftover
        self._by_name.setdefault(_ROTATED.sub("", path), []).append(leftover)

    def is_untouched(self, stat: os.stat_result) -> bool:
        leftover = self._by_inode.get(_inode(stat))
        return leftover is not None and _stamp(leftover.stat) == _stamp(stat)

    def length_in(self, path: str, file: BinaryIO, stat: os.stat_result) -> int:
        same = self._by_inode.get(_inode(stat))
        if same and same.starts(file):
            # As long as it was, but newer: it was written again, with the same error once more.
            return 0 if stat.st_size == same.size and not self.is_untouched(stat) else same.size
        copied = self._by_name.get(_ROTATED.sub("", path), []) if _ROTATED.search(path) else []
        return max((leftover.size for leftover in copied if leftover.starts(file)), default=0)


class _Leftover:
    def __init__(self, path: str) -> None:
        self.stat = os.stat(path)
        self.size = self.stat.st_size
        self._sample: int | None = None
        try:
            with open(path, "rb", buffering=0) as file:
                self._sample = self._take_sample(file)
        except OSError:
            pass  # then all of it counts, should it change

    def starts(self, file: BinaryIO) -> bool:
        return self._take_sample(file) == self._sample

    def _take_sample(self, file: BinaryIO) -> int:
        """Its two ends only, as the job waits for this."""
        head = _checksum(file, 0, min(self.size, SAMPLE_BYTES))
        return _checksum(file, max(SAMPLE_BYTES, self.size - SAMPLE_BYTES), self.size, head)


class WatchedFile(Tail):
    def __init__(self, path: str, leftovers: Leftovers) -> None:
        super().__init__(path)
        self._leftovers = leftovers
        self._stat: os.stat_result | None = None

    def windows(self, final: bool = False) -> Iterator[Window]:
        """Raises OSError for a file that has been written and, when `final`, still cannot be read."""
        try:
            yield from self._look(final)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            yield from self._rest_of_renamed()
        except OSError:
            if final and os.path.exists(self.path) and not self._leftovers.is_untouched(os.stat(self.path)):
                raise

    def _look(self, final: bool) -> Iterator[Window]:
        with open(self.path, "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            if self._stat and _inode(stat) != _inode(self._stat):
                yield from self._rest_of_renamed()
            yield from self._follow(self.path, file, final)

    def _follow(self, path: str, file: BinaryIO, final: bool) -> Iterator[Window]:
        stat = os.fstat(file.fileno())
        if self._stat is None or self._was_rewritten(file, stat, final):
            if self._held_back:
                yield from self._last_line()
            self._start_at(self._leftovers.length_in(path, file, stat))
        self._stat = stat
        yield from self._gained(file, final)

    def _was_rewritten(self, file: BinaryIO, stat: os.stat_result, final: bool) -> bool:
        """A large file's end is compared at each look, and the rest when a step ends."""
        if self._stat and _stamp(stat) == _stamp(self._stat) and not final:
            return False
        if self._offset == self._floor:
            return True  # nothing has been read, so nothing is lost by starting over
        if os.pread(file.fileno(), len(self._ending), self._offset - len(self._ending)) != self._ending:
            return True
        if not final and self._offset - self._floor > SMALL_FILE_BYTES:
            return False
        if self._floor and not self._leftovers.length_in(self.path, file, stat):
            return True
        return _checksum(file, self._floor, self._offset) != self._checksum

    def _rest_of_renamed(self) -> Iterator[Window]:
        """Holding it open would be simpler, but on NFS the workload could then not remove its folder."""
        if self._stat is None:
            return
        try:
            with os.scandir(os.path.dirname(self.path)) as entries:
                paths = [entry.path for entry in entries if entry.inode() == self._stat.st_ino]
            for path in paths[:1]:
                if os.path.isfile(path):
                    with open(path, "rb", buffering=0) as file:
                        yield from self._follow(path, file, final=True)
        except OSError:
            pass  # it is gone
        if self._held_back:
            yield from self._last_line()
        self._stat = None

    def _last_line(self) -> Iterator[Window]:
        """Of contents that are gone, so it will never be finished."""
        self._held_back = False
        yield self._slider.everything(lambda: self._line_feeds)

    def _start_at(self, offset: int) -> None:
        super()._start_at(offset)
        self._floor = offset
        self._checksum = 0  # of all that has been read
        self._ending = b""
        self._line_feeds = 0

    def _read(self, file: BinaryIO, size: int) -> bytes:
        data = super()._read(file, size)
        self._checksum = zlib.crc32(data, self._checksum)
        self._ending = (self._ending + data[-ENDING_BYTES:])[-ENDING_BYTES:]
        self._line_feeds += data.count(b"\n")
        return data


def _checksum(file: BinaryIO, start: int, end: int, checksum: int = 0) -> int:
    for chunk in chunks(file, start, end):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _inode(stat: os.stat_result) -> tuple[int, int]:
    return stat.st_dev, stat.st_ino


def _stamp(stat: os.stat_result) -> tuple[int, int]:
    return stat.st_size, stat.st_mtime_ns
