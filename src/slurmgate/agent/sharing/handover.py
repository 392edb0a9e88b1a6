"""Gives each try its part of what `setup` and the services print and write.

That part is what the start left, as if the shard had had a start of its own, and what was added during
its turn. Another shard's part must never reach it: it could stand in for a result that this one lacks.
"""

from __future__ import annotations

import os

from .. import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from ..job import Job

MOST_LOG_BYTES = 8 << 20  # of the start, in each later shard's copy of a log
MOST_FILE_BYTES = 64 << 20  # of the start's files together, likewise
_COMPARED_BYTES = 4096
_COMMANDS = "commands.txt"


class _Mark:
    """A file at one moment."""

    def __init__(self, path: str, stat: os.stat_result) -> None:
        self.stamp = _stamp(stat)
        self.size = stat.st_size
        self._end = disk.read_before(path, self.size, _COMPARED_BYTES)
        is_text = b"\n" in self._end or self.size <= _COMPARED_BYTES
        self.line_start = self.size - len(self._end.rpartition(b"\n")[2]) * is_text

    def begins(self, path: str, stat: os.stat_result) -> bool:
        """Whether the file has only been added to."""
        return stat.st_size > self.size and disk.read_before(path, self.size, _COMPARED_BYTES) == self._end


class Handover:
    def __init__(self, job: Job) -> None:
        assert job.shared
        self._job = job
        self.folder = job.shared
        self._logs: dict[str, bytes] = {}  # the start's part of each
        self._setup_logs: set[str] = set()
        self._log_offsets: dict[str, int] = {}  # where the present start begins, in this try's logs
        self._commands = b""
        self._setup_files: set[str] = set()
        self._kept: dict[str, _Mark] = {}  # the start's files, of which there is a copy
        self._before: dict[str, _Mark] = {}  # the files as this turn found them
        self._given: dict[str, tuple[int, int, int]] = {}  # the stamps of the try's copies
        self._marks: dict[str, _Mark] = {}  # the files as they were last collected
        self._has_commands = bool(job.workload["services"]) or "setup" in job.workload["steps"][0]

    def lay_out(self) -> None:
        """Makes the folders of `setup` and the services, and their own $SLURMGATE_FILES."""
        job = self._job
        for name in (*disk.RESULT_FOLDERS, "files"):
            os.makedirs(self._path(name), exist_ok=True)
        for name in job.workload.get("files", {}).keys() - set(job.workload["share"]["hidden_files"]):
            disk.write(self._path("files", name), disk.read(job.path("files", name)))

    def note_setup(self, own_logs: Container[str]) -> None:
        self.note_start(own_logs)
        self._setup_logs, self._setup_files = set(self._job.logs), set(self._files())

    def note_start(self, own_logs: Container[str]) -> None:
        job = self._job
        job.loop.drain()
        self._logs = {name: text for name, text in self._logs.items() if name in self._setup_logs}
        for name, log in job.logs.items():
            if log.name not in own_logs and name not in self._setup_logs:
                size = log.size()
                most = min(size - self._log_offsets.get(name, 0), MOST_LOG_BYTES)
                text = disk.read_before(log.path, size, most)
                self._logs[name] = text + b"\n" if text[-1:] not in (b"", b"\n") else text
        if not self._has_commands:
            return
        self._commands = disk.read_before(job.path(_COMMANDS), MOST_LOG_BYTES, MOST_LOG_BYTES)
        self._kept, room = {}, MOST_FILE_BYTES
        for name, stat in sorted(self._files().items(), key=lambda file: file[1].st_size):
            if (room := room - stat.st_size) >= 0:
                _copy(self._path(name), self._path("start", name))
                self._kept[name] = _Mark(self._path(name), stat)
            else:
                job.warnings.append(
                    f"{name} is too large for the later shards, which find it in $SLURMGATE_SHARED"
                )

    def seed(self, with_services: bool) -> None:
        """Begins a later try's logs and outputs."""
        job, self._log_offsets, self._given = self._job, {}, {}
        for name in list(job.logs):
            if name not in self._logs or not (with_services or name in self._setup_logs):
                del job.logs[name]
        for name, text in self._logs.items():
            if with_services or name in self._setup_logs:
                job.logs[name].reopen(job.folder, text)
        if not self._has_commands:
            return
        if not with_services:
            self.forget_services()
        self._before = self._marks.copy()
        disk.write(job.path(_COMMANDS), self._commands)
        for name in self._kept:
            _copy(self._path("start", name), job.path(name))
            self._given[name] = _stamp(os.stat(job.path(name)))

    def forget_services(self) -> None:
        """Before they start again: all that they have written belongs to earlier shards."""
        job = self._job
        self._log_offsets = {name: log.size() for name, log in job.logs.items()}
        for name, stat in self._files().items():
            if name not in self._setup_files:
                disk.remove(self._path(name))
                self._kept.pop(name, None)
                if self._given.pop(name, None):
                    disk.remove(job.path(name))
            elif name in self._kept and _stamp(stat) != self._kept[name].stamp:
                _copy(self._path("start", name), self._path(name))
        self._marks = {name: _Mark(self._path(name), stat) for name, stat in self._files().items()}
        self._before = self._marks.copy()

    def collect(self) -> None:
        """Copies what has changed during this turn. Each call brings the copies up to date."""
        for name, stat in self._files().items():
            source, target, before = self._path(name), self._job.path(name), self._before.get(name)
            if name in self._marks and self._marks[name].stamp == _stamp(stat):
                continue
            self._marks[name] = _Mark(source, stat)
            if os.path.lexists(target) and self._given.get(name) != _stamp(os.lstat(target)):
                self._job.warnings.append(
                    f"a step and a service both wrote {name}; the service's is {name}.shared"
                )
                name, target = f"{name}.shared", f"{target}.shared"
            if before and before.begins(source, stat):
                start = self._kept.get(name)
                head = min(start.line_start, before.line_start) if start and start.begins(source, stat) else 0
                _copy(source, target, head, before.line_start)
            else:
                _copy(source, target)
            self._given[name] = _stamp(os.stat(target))

    def hold_back_unfinished_lines(self) -> None:
        """Half a number would be read as a result."""
        for name in self._logs.keys() - self._setup_logs:
            self._job.logs[name].hold_back_unfinished_line()

    def _path(self, *names: str) -> str:
        return os.path.join(self.folder, *names)

    def _files(self) -> dict[str, os.stat_result]:
        if not self._has_commands:
            return {}
        inside, folders = len(self._path("")), [self._path(name) for name in disk.RESULT_FOLDERS]
        if len(self._job.allocation.nodes) > 1:
            from ..share_cache import renew

            for path in [*folders, *(path for folder in folders for path, _ in disk.files_below(folder))]:
                renew(path)
        return {path[inside:]: stat for folder in folders for path, stat in disk.files_below(folder)}


def _stamp(stat: os.stat_result) -> tuple[int, int, int]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _copy(source: str, target: str, head: int = 0, resume_at: int = 0) -> None:
    """Without what lies between `head` and `resume_at`."""
    import shutil

    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        with open(source, "rb") as old, open(target, "wb") as new:
            new.write(old.read(head))
            old.seek(resume_at)
            shutil.copyfileobj(old, new)
            os.fchmod(new.fileno(), os.fstat(old.fileno()).st_mode | 0o600)
    except FileNotFoundError:  # a service's temporary file
        disk.write(target, b"")
