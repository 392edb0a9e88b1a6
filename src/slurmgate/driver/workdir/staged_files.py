"""Which files of the suite's folder are a job's: those that are staged, or would be."""

import fnmatch
import functools
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.model.config import StageRules
from slurmgate.outdir.layout import DEFAULT_PARENT

Skips = Callable[[Path], bool]  # whether a folder is left out whole


def files_to_stage(folder: Path, rules: StageRules, leave_out: Sequence[Path]) -> list[str]:
    skipped = {path.resolve() for path in leave_out}
    names = sorted(set(included_files(folder, rules, lambda path: path.resolve() in skipped)))
    for pattern in rules["include"]:
        if not any(matches(name, [pattern]) for name in names):
            raise InputError(f"stage: nothing in {folder} matches {pattern!r}")
    names = [name for name in names if not matches(name, rules["exclude"])]
    _refuse_if_too_large(folder, names, rules["max_bytes"])
    return names


def included_files(folder: Path, rules: StageRules, skips: Skips) -> Iterator[str]:
    """Naming files in `stage` also takes those that git ignores."""
    if rules["include"]:
        return (name for name in walk(folder, skips) if matches(name, rules["include"]))
    return not_ignored(folder, skips)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern that names a folder takes all below it."""
    for pattern in patterns:
        pattern = pattern.removeprefix("./").rstrip("/")
        forms = {pattern, pattern.replace("**/", "")}
        if pattern == "." or any(
            fnmatch.fnmatchcase(name, form + end) for form in forms for end in ("", "/*")
        ):
            return True
    return False


def not_ignored(folder: Path, skips: Skips) -> Iterator[str]:
    @functools.cache
    def is_left_out(inner: str) -> bool:
        above, _, name = inner.rpartition("/")
        return bool(inner) and (name == DEFAULT_PARENT or is_left_out(above) or skips(folder / inner))

    listed = _ask_git(folder)
    if not listed:  # No checkout, or a folder that its checkout ignores whole.
        yield from walk(folder, skips)
    for name in (name.rstrip("/") for name in listed):
        path = folder / name
        if is_left_out(name.rpartition("/")[0]):
            continue
        if path.is_dir() and not path.is_symlink():  # a submodule
            if not is_left_out(name):
                yield from (f"{name}/{inner}" for inner in not_ignored(path, skips))
        elif os.path.lexists(path):
            yield name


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


def walk(folder: Path, skips: Skips) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = [
            name
            for name in folders
            if name not in (".git", DEFAULT_PARENT, *links) and not skips(Path(parent, name))
        ]
        place = f"{os.path.relpath(parent, folder)}/".removeprefix("./")
        yield from (place + name for name in (*files, *links) if name != ".git")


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
