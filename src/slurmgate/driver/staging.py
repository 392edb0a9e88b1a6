"""Choosing and packing the files that travel to a pool's work folder."""

import fnmatch
import hashlib
import os
import stat
import subprocess
import tarfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from slurmgate.driver.layout import DEFAULT_PARENT
from slurmgate.errors import InputError
from slurmgate.interrupt import Abandoned, Interrupt
from slurmgate.model.config import StageRules


def files_to_stage(folder: Path, rules: StageRules, leave_out: Sequence[Path]) -> list[str]:
    """Naming files in `stage` also takes those that git ignores."""
    skipped = {path.resolve() for path in leave_out}
    if rules["include"]:
        names = [name for name in _walk(folder, skipped) if _matches(name, rules["include"])]
        for pattern in rules["include"]:
            if not any(_matches(name, [pattern]) for name in names):
                raise InputError(f"stage: nothing in {folder} matches {pattern!r}")
    else:
        names = _not_ignored(folder, skipped)
    names = sorted(name for name in set(names) if not _matches(name, rules["exclude"]))
    _refuse_if_too_large(folder, names, rules["max_bytes"])
    return names


class _Digesting:
    """A file that is hashed as it is read, and that heeds an interrupt however large it is."""

    def __init__(self, file: IO[bytes], update: Callable[[bytes], None], interrupt: Interrupt) -> None:
        self._file, self._update, self._interrupt = file, update, interrupt

    def read(self, size: int = -1) -> bytes:
        if self._interrupt.requested:
            raise Abandoned("staging")
        self._update(data := self._file.read(size))
        return data


def pack(folder: Path, names: Sequence[str], archive: IO[bytes], interrupt: Interrupt) -> str:
    """Returns a digest of the content, which is the same for every checkout of a commit."""
    digest = hashlib.sha256()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name in names:
            path = folder / name
            facts = path.lstat()
            entry = tarfile.TarInfo(name)
            entry.mode, entry.mtime = 0o755 if facts.st_mode & 0o100 else 0o644, int(facts.st_mtime)
            if stat.S_ISLNK(facts.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(entry)
            elif stat.S_ISREG(facts.st_mode):
                entry.size = facts.st_size
                with path.open("rb") as file:
                    tar.addfile(entry, _Digesting(file, digest.update, interrupt))
            digest.update(os.fsencode(f"\0{name}\0{entry.mode}\0{entry.size}\0{entry.linkname}\0"))
    return digest.hexdigest()[:16]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern that names a folder takes all below it."""
    for pattern in patterns:
        pattern = pattern.removeprefix("./").rstrip("/")
        forms = {pattern, pattern.replace("**/", "")}
        if pattern == "." or any(
            fnmatch.fnmatchcase(name, form + end) for form in forms for end in ("", "/*")
        ):
            return True
    return False


def _not_ignored(folder: Path, skipped: set[Path]) -> list[str]:
    listed = _ask_git(folder)
    if not listed:  # No checkout, or a folder that its checkout ignores whole.
        return list(_walk(folder, skipped))
    inside = [
        f"{path.relative_to(folder.resolve())}/" for path in skipped if folder.resolve() in path.parents
    ]
    names = []
    for name in listed:
        path = folder / name
        if f"{name}/".startswith(tuple(inside)) or DEFAULT_PARENT in name.split("/"):
            continue
        if path.is_dir() and not path.is_symlink():  # a submodule
            names += [f"{name.rstrip('/')}/{inner}" for inner in _not_ignored(path, skipped)]
        elif os.path.lexists(path):
            names.append(name)
    return names


def _ask_git(folder: Path) -> list[str]:
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return []
    argv = ["git", "-C", str(folder), "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(argv, capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(
            f"{folder}: cannot ask git what to leave out ({error}); name the files in `stage`"
        ) from None
    if listing.returncode:  # Staging everything instead could send what was ignored for being secret.
        said = os.fsdecode(listing.stderr).strip().splitlines()[:1]
        raise InputError(
            f"{folder}: git cannot list the files ({''.join(said)}); mend that, or name them in `stage`"
        )
    return [name for name in os.fsdecode(listing.stdout).split("\0") if name.strip("./")]


def _walk(folder: Path, skipped: set[Path]) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = [
            name
            for name in folders
            if name not in (".git", DEFAULT_PARENT, *links) and Path(parent, name).resolve() not in skipped
        ]
        for name in (*files, *links):
            if name != ".git":
                yield os.path.relpath(os.path.join(parent, name), folder)


def _refuse_if_too_large(folder: Path, names: Sequence[str], limit: int) -> None:
    sizes = {name: (folder / name).lstat().st_size for name in names}
    if (total := sum(sizes.values())) > limit:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise InputError(
            f"{folder}: {total / 2**20:,.1f} MiB to stage, "
            f"and the limit is {limit / 2**20:,.1f} MiB. The largest "
            f"files are {', '.join(largest)}. "
            "Leave some out with .gitignore or `stage`, or raise stage.max_size."
        )
