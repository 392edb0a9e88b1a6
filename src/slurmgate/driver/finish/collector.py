"""Brings a try's logs and outputs into the output folder, masked, under names that a CI artifact takes."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmgate.agent.secrets.masking import Masker
from slurmgate.agent.secrets.result_files import MaskedFiles, open_up
from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.tries import LiveTry
from slurmgate.driver.launch.launcher import CONFIG_NAME, SCRIPT_NAME, USER_SCRIPT_NAME
from slurmgate.verdict.judge import SCHEDULER_LOG

_ROUND_BYTES = 8 * 2**20
_UNFIT = re.compile(r'^\.|["*:<>?\\|\x00-\x1f\x7f\ud800-\udfff]')
_WRITTEN_HERE = (CONFIG_NAME, SCRIPT_NAME, USER_SCRIPT_NAME, "cases.jsonl")
_BOOKKEEPING = ("stop", "claim", "result.json.part")
_MOST_JOB_LOGS = 200


def fit_name(path: str) -> str:
    """A relative path that stays below its folder, whatever it was."""
    return "/".join(_UNFIT.sub("_", part) or "_" for part in path.split("/"))


@dataclass
class _Copy:
    source: str
    target: Path
    masker: Masker | None
    offset: int = 0
    size: int | None = None  # None where only reading will tell
    created: bool = False


class Collector:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._copies: dict[LiveTry, dict[str, _Copy]] = {}
        self._complete: set[LiveTry] = set()

    def mirror_logs(self, tries: Sequence[LiveTry]) -> None:
        """One round of what has been added to the running jobs' logs."""
        context = self._context
        if not context.places.in_place:
            listings = context.host.sizes([context.places.try_folder(live) for live in tries], deep=False)
            for live, sizes in zip(tries, listings, strict=True):
                self._plan(live, {name: size for name, size in sizes.items() if name.endswith(".log")})
        for live in tries:
            self._plan_job_logs(live)
        self._fetch_round([copy for live in tries for copy in self._copies.get(live, {}).values()])

    def collect(self, tries: Sequence[LiveTry]) -> set[LiveTry]:
        """Returns the tries of which everything that the job wrote has become visible."""
        context = self._context
        for live in tries if context.places.in_place else ():
            if not live.agent.result:  # Else the agent has done it.
                open_up(str(live.folder))
        listings = context.host.sizes([context.places.try_folder(live) for live in tries], deep=True)
        for live, sizes in zip(tries, listings, strict=True):
            written = live.agent.result["files"] if live.agent.result else {}
            seen = ((sizes.get(name, sizes.get(fit_name(name), -1)), size) for name, size in written.items())
            if all(visible >= size for visible, size in seen):
                self._complete.add(live)
            if not context.places.in_place:
                self._plan(live, sizes)
            self._plan_job_logs(live)
            if live.batch.mode is LaunchMode.SUITE:
                output = f"slurm-{live.index}.out"
                self._copy_of(live, f"{context.places.batch(live.batch.name)}/{output}", SCHEDULER_LOG)
        copies = pending = [copy for live in tries for copy in self._copies.get(live, {}).values()]
        while pending:
            pending = self._fetch_round(pending)
        for copy in copies:
            if copy.masker and copy.created:
                _append(copy, copy.masker.flush())
        for live in tries:
            files = MaskedFiles(context.run.masker, context.run.secrecy.parts)
            for copy in self._copies.get(live, {}).values():
                if copy.masker and copy.masker.found:
                    files.note(str(copy.target.relative_to(live.folder)), copy.masker.found)
            if context.places.in_place:
                self._tidy(live, files)
            live.notes.warnings += files.warnings()
        return self._complete.intersection(tries)

    def forget(self, live: LiveTry) -> None:
        self._copies.pop(live, None)
        self._complete.discard(live)

    def _plan(self, live: LiveTry, sizes: dict[str, int]) -> None:
        folder = self._context.places.try_folder(live)
        for name in sorted(sizes, key=lambda name: fit_name(name) != name):  # Fit names keep their place.
            if name not in _WRITTEN_HERE and name not in _BOOKKEEPING:
                copy = self._copy_of(live, f"{folder}/{name}", name)
                if copy.size not in (None, sizes[name]) and (sizes[name] < copy.offset or "/" in name):
                    copy.offset, copy.created, copy.masker = 0, False, self._masker()  # It was rewritten.
                copy.size = sizes[name]

    def _plan_job_logs(self, live: LiveTry) -> None:
        for position, path in enumerate(live.notes.logs[:_MOST_JOB_LOGS]):
            self._copy_of(live, path, f"run-{position + 1}.log" if position else "run.log")

    def _copy_of(self, live: LiveTry, source: str, name: str) -> _Copy:
        copies = self._copies.setdefault(live, {})
        if source not in copies:
            target = live.folder / fit_name(name)
            if fit_name(name) != name:
                target = _unused(target, [copy.target for copy in copies.values()])
            copies[source] = _Copy(source, target, self._masker())
        return copies[source]

    def _masker(self) -> Masker | None:
        return self._context.run.masker.fresh() or None

    def _fetch_round(self, copies: Sequence[_Copy]) -> list[_Copy]:
        """Returns those that may have more."""
        wanted = [copy for copy in copies if copy.size is None or copy.offset < copy.size or not copy.created]
        now, later = wanted[:512], wanted[512:]
        share = _ROUND_BYTES // max(1, len(now))
        chunks = self._context.host.read([(copy.source, copy.offset, share) for copy in now])
        for copy, chunk in zip(now, chunks, strict=True):
            if chunk or (chunk is not None and copy.size is not None and not copy.created):
                if not copy.offset and b"\0" in chunk[:8192] and copy.target.suffix != ".log":
                    copy.masker = None  # Masking would damage what is not text.
                _append(copy, copy.masker.feed(chunk) if copy.masker else chunk)
                copy.offset += len(chunk)
            if chunk and len(chunk) == share:
                later.append(copy)
        return later

    def _tidy(self, live: LiveTry, masked: MaskedFiles) -> None:
        """Does in place what fetching does on the way."""
        unmasked = self._context.run.secret_values and not live.agent.result
        for parent, folders, files in os.walk(live.folder, topdown=False):
            for name in (*files, *folders):
                path = Path(parent, name)
                relative = str(path.relative_to(live.folder))
                try:
                    if path.is_symlink() or not (path.is_file() or path.is_dir()):
                        path.unlink()  # An artifact upload would follow a link to anywhere.
                        live.notes.warnings.append(f"{relative} is no regular file, and was left out")
                        continue
                    if unmasked and name in files and relative not in _WRITTEN_HERE:
                        masked.mask(str(live.folder), relative)
                    if fit_name(name) != name:
                        path.rename(_unused(path.with_name(fit_name(name)), path.parent.iterdir()))
                except PermissionError as error:  # It is another user's, and asking again would not help.
                    live.notes.warnings.append(
                        f"{relative} could not be made fit to publish: {error.strerror}"
                    )


def _append(copy: _Copy, data: bytes) -> None:
    if not copy.created:
        copy.target.parent.mkdir(parents=True, exist_ok=True)
    with copy.target.open("ab" if copy.created else "wb") as file:
        file.write(data)
    copy.created = True


def _unused(path: Path, taken: Iterable[Path]) -> Path:
    used, candidate, number = set(taken), path, 1
    while candidate in used:
        number += 1
        candidate = path.with_name(f"{path.stem}-{number}{path.suffix}")
    return candidate
