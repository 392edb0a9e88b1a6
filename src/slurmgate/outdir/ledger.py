"""The ledger: what the drivers of an output folder are about to do, and what came of it.

An entry reaches the disk before the action that it announces, so a line that a crash tore announces
something that never happened.
"""

import fcntl
import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slurmgate.errors import InputError, NoVerdictError
from slurmgate.model.config import Pool
from slurmgate.model.record import Error

LEDGER_VERSION = 1

Entry = dict[str, Any]
_FIELDS = {
    "ledger": ("schema_version",),
    # A driver takes these shards on.
    "begin": ("holder", "attempt", "pool", "shards", "folder", "secrets", "history"),
    "staged": ("pool", "attempt", "name"),
    "intent": ("name", "pool", "attempt", "style", "tries", "at", "excluded"),
    "submitted": ("name", "jobs"),
    "owed": ("name", "job", "endings"),  # the tasks of an array that someone else submitted
    "seen": ("name", "rows"),  # tasks or jobs that have ended, which the controller will forget
    "void": ("name",),  # it is certain that no job came of the intent
    "ending": ("attempt", "tries", "error"),  # the driver ends these tries, for this reason
    "ended": ("shard", "attempt", "try", "stages", "retry_at", "spent", "avoid"),
    "released": ("holder",),  # nothing of that driver is live, and its work folder is cleared
}


@dataclass
class Past:
    """The ledger, read."""

    holders: dict[str, Entry] = field(default_factory=dict)
    released: set[str] = field(default_factory=set)
    staged: dict[tuple[str, int], str] = field(default_factory=dict)
    intents: dict[str, Entry] = field(default_factory=dict)
    submitted: dict[str, Entry] = field(default_factory=dict)
    owed: dict[str, dict[str, list[str]]] = field(default_factory=lambda: defaultdict(dict))
    seen: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    void: set[str] = field(default_factory=set)
    endings: dict[tuple[str, int, int], Error] = field(default_factory=dict)
    ended: dict[tuple[str, int], list[Entry]] = field(default_factory=lambda: defaultdict(list))
    replaced: set[tuple[str, str]] = field(default_factory=set)  # batch and shard, where endings are lost
    damaged: bool = False

    def add(self, entry: Entry) -> None:
        match entry["kind"]:
            case "begin":
                self.holders[entry["holder"]] = entry
                self.released.discard(entry["holder"])
            case "released":
                self.released.add(entry["holder"])
            case "staged":
                self.staged[entry["pool"], entry["attempt"]] = entry["name"]
            case "intent":
                self.intents[entry["name"]] = entry
            case "submitted":
                self.submitted[entry["name"]] = entry
                self.owed[entry["name"]] |= entry.get("owed", {})
            case "owed":
                self.owed[entry["name"]][entry["job"]] = entry["endings"]
            case "seen":
                self.seen[entry["name"]] += entry["rows"]
            case "void":
                self.void.add(entry["name"])
                intent = self.intents.get(entry["name"], {"tries": ()})
                for shard, number in intent["tries"]:  # The next submission of these tries starts afresh.
                    self.endings.pop((shard, intent["attempt"], number), None)
            case "ending":
                for shard, number in entry["tries"]:
                    self.endings.setdefault((shard, entry["attempt"], number), entry["error"])
            case "ended":
                self.ended[entry["shard"], entry["attempt"]].append(entry)

    def latest_attempt(self, shards: set[str]) -> int:
        begun = (entry for entry in self.holders.values() if not shards.isdisjoint(entry["shards"]))
        return max((entry["attempt"] for entry in begun), default=0)

    def pool_of(self, holder: str) -> Pool:
        pool: Pool = self.holders[holder]["pool"]
        return pool


class Ledger:
    """Several drivers may append to one ledger, each about the shards that it owns."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path = path
        self._warn = warn
        self._lock = threading.Lock()

    def read(self, *, skip_damage: bool = False) -> Past:
        past = Past()
        try:
            *lines, _torn = self._path.read_bytes().split(b"\n")
        except FileNotFoundError:
            return past
        for number, line in enumerate(lines, 1):
            entry = _parse(line)
            if entry is None and not skip_damage:
                raise InputError(
                    f"{self._path}:{number}: this line is damaged, so it is not known what was submitted. "
                    f"`slurmgate finalize --out {self._path.parent}` "
                    "ends the run's jobs and keeps their results."
                )
            if entry is None:
                past.damaged = True
                self._warn(f"{self._path}:{number}: passing over a damaged line")
            elif entry["kind"] == "ledger" and entry["schema_version"] != LEDGER_VERSION:
                raise InputError(f"{self._path}:{number}: a newer slurmgate wrote this; upgrade to go on")
            else:
                past.add(entry)
        return past

    def append(self, kind: str, **fields: object) -> None:
        self.append_all([{"kind": kind, **fields}])

    def append_all(self, entries: Iterable[Entry]) -> None:
        data = b"".join(json.dumps(entry, separators=(",", ":")).encode() + b"\n" for entry in entries)
        if not data:
            return
        try:
            with self._exclusively() as descriptor:
                self._write(descriptor, data)
        except OSError as error:
            raise NoVerdictError(
                f"{self._path}: cannot write: {error.strerror}. Nothing recorded so far is lost, and jobs "
                "may be live. Once that is mended, the same command resumes."
            ) from error

    @contextmanager
    def _exclusively(self) -> Iterator[int]:
        with self._lock:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield descriptor
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

    def _write(self, descriptor: int, data: bytes) -> None:
        end = os.fstat(descriptor).st_size
        if end and os.pread(descriptor, 1, end - 1) != b"\n":
            end = self._drop_torn_line(descriptor, end)
        if not end:
            data = b'{"kind":"ledger","schema_version":%d}\n%s' % (LEDGER_VERSION, data)
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], end + written)
            os.fdatasync(descriptor)
        except OSError:
            with suppress(OSError):
                os.ftruncate(descriptor, end)
            raise

    def _drop_torn_line(self, descriptor: int, size: int) -> int:
        content = os.pread(descriptor, size, 0)
        end = content.rfind(b"\n") + 1
        os.ftruncate(descriptor, end)
        line = content.count(b"\n") + 1
        self._warn(f"{self._path}:{line}: this line was cut short by a crash or a full disk, and is dropped")
        return end


def _parse(line: bytes) -> Entry | None:
    try:
        entry: Entry = json.loads(line)
        return entry if all(name in entry for name in _FIELDS[entry["kind"]]) else None
    except (ValueError, TypeError, KeyError):
        return None
