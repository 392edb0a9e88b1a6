"""The workspace as files: looking and removing without ever following a link, and saying what was done."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


class BeyondRepairError(Exception):
    """The repository must be cloned again. Its text says why."""


@dataclass(frozen=True)
class Workspace:
    root: Path  # with every link resolved
    report: Callable[[str], None]

    def holds(self, path: Path) -> bool:
        return real(path).is_relative_to(self.root)

    def tell(self, done: str, path: Path, why: str) -> None:
        line = f"{done} {path.relative_to(self.root)}: {why}"
        # A file's name must neither start a line of its own nor be read as a CI command.
        self.report("".join(char if char.isprintable() else "?" for char in line).replace("##[", "# #["))

    def remove(self, path: Path, why: str) -> None:
        if os.path.lexists(path):
            _delete(path)
            self.tell("removed", path, why)

    def empty(self, folder: Path, why: str) -> None:
        if is_folder(folder) and (entries := list(folder.iterdir())):
            # .git goes last, so that an interrupted repair is taken up again.
            for entry in sorted(entries, key=lambda entry: entry.name == ".git"):
                _delete(entry)
            self.tell("emptied", folder, why)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def read(path: Path) -> str:
    """A small file's text; nothing for a link, or for what is not a file."""
    return os.fsdecode(path.read_bytes()) if not path.is_symlink() and path.is_file() else ""


def files_below(folder: Path, skip: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Everything but folders. A link to a folder counts as a file."""
    pending = [folder] if is_folder(folder) else []
    while pending:
        for path in sorted(pending.pop().iterdir()):
            if path not in skip:
                if is_folder(path):
                    pending.append(path)
                else:
                    yield path


def _delete(path: Path) -> None:
    if not is_folder(path):
        path.unlink()
        return
    if os.path.ismount(path):
        raise OSError(errno.EBUSY, "another file system is mounted there", str(path))
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):  # Go's module cache, for one
        path.chmod(stat.S_IRWXU)
    for entry in list(path.iterdir()):
        _delete(entry)
    path.rmdir()
