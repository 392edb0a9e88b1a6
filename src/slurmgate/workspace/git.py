"""Running git on a damaged repository's data without opening that repository.

Git works in an empty scratch repository that borrows the objects and the index. So the damaged one's
hooks, fsmonitor, filters, remotes and core.worktree never apply, and no parent repository is discovered.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from slurmgate.files import write_atomically
from slurmgate.workspace.folder import BeyondRepairError, read

_TIMEOUT_S = 1800
_DIED = 128
# Git also fails when it is too old, broken or out of memory. Only these words, alone, are evidence of damage.
_DAMAGE = re.compile(
    r"bad config line|bad (tree |tag )?object|missing \w+ object|Failed to traverse parents"
    r"|unable to read tree|failed to unpack tree|index file|sharedindex|index uses \S+ extension"
)
_SYSTEM_TROUBLE = re.compile(
    r"Permission denied|Out of memory|Cannot allocate|Too many open|No space left|Input/output|Stale file"
)


class GitFailedError(Exception):
    """Git failed for a reason that says nothing about the repository."""


class Git:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder = folder
        self._scratch = scratch
        self._environ = {
            # A git from an environment module needs the likes of LD_LIBRARY_PATH.
            **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            "HOME": str(scratch),
            "XDG_CONFIG_HOME": str(scratch),
            "LC_ALL": "C",
            "GIT_DIR": str(scratch),
            "GIT_WORK_TREE": str(scratch),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "none",
            "GIT_OBJECT_DIRECTORY": str(folder / "objects"),
            "GIT_INDEX_FILE": str(folder / "index"),
            "GIT_SHALLOW_FILE": str(folder / "shallow"),
        }
        (scratch / "refs").mkdir()
        (scratch / "HEAD").write_text("ref: refs/heads/main\n")
        for shared in folder.glob("sharedindex.*"):  # the other half of a split index
            shutil.copy(shared, scratch)
        self.config = self.parse_config(read(folder / "config")) or {}
        if not self.config:
            raise BeyondRepairError("its configuration is missing or unreadable")
        self.hash_name = "sha256" if self.config.get("extensions.objectformat") == "sha256" else "sha1"
        self.is_partial = any(key.endswith((".promisor", ".partialclone")) for key in self.config)
        (scratch / "config").write_text(
            "[core]\nrepositoryformatversion = 1\ncommitGraph = false\nmultiPackIndex = false\n"
            + ("[extensions]\nobjectformat = sha256\n" if self.hash_name == "sha256" else "")
        )

    def run(self, *arguments: str, text: str = "") -> str:
        return _printed(self._call(arguments, text))

    def unless_damaged(self, *arguments: str, text: str = "") -> str | None:
        """What git printed, or None if it found damage in what it read."""
        done = self._call(arguments, text)
        complaint = os.fsdecode(done.stderr)
        if done.returncode == _DIED and _DAMAGE.search(complaint) and not _SYSTEM_TROUBLE.search(complaint):
            return None
        return _printed(done)

    def _call(self, arguments: tuple[str, ...], text: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            ["git", *arguments],
            input=os.fsencode(text),
            capture_output=True,
            cwd=self._scratch,
            env=self._environ,
            timeout=_TIMEOUT_S,
            check=False,
        )

    def parse_config(self, text: str) -> dict[str, str] | None:
        listing = self.unless_damaged("config", "--file", "-", "--no-includes", "--null", "--list", text=text)
        if listing is None:
            return None
        return dict(entry.partition("\n")[::2] for entry in listing.split("\0") if entry)

    def configure(self, *arguments: str) -> None:
        self.run("config", "--file", str(self.folder / "config"), *arguments)

    def write(self, name: str, lines: Iterable[str]) -> None:
        write_atomically(self.folder / name, os.fsencode("".join(f"{line}\n" for line in lines)))

    def is_id(self, text: str) -> bool:
        return (
            re.fullmatch("[0-9a-f]{64}" if self.hash_name == "sha256" else "[0-9a-f]{40}", text) is not None
        )

    def incomplete(self, ids: Iterable[str]) -> set[str]:
        """Those from which something cannot be read: a commit, a tree or a file, at any depth."""
        ordered = sorted(set(ids))
        absent = self.absent(ordered)
        return absent | self._incomplete([each for each in ordered if each not in absent])

    def absent(self, ids: Iterable[str]) -> set[str]:
        asked = set(ids)
        reply = self.run("cat-file", "--batch-check", text="".join(f"{each}\n" for each in asked))
        return {line.split()[0] for line in reply.splitlines() if line.endswith(" missing")}

    def resolve(self, name: str) -> str | None:
        """The id of an object that is there, from a name such as `ID^{commit}` or `ID:path`."""
        reply = self.run("cat-file", "--batch-check", text=f"{name}\n").split()
        return None if reply[-1] == "missing" else reply[0]

    def _incomplete(self, ids: list[str]) -> set[str]:
        # No other command is told of a promisor, or it would try to fetch what is absent.
        partial = ("-c", "remote.none.promisor=true", "rev-list", "--missing=allow-promisor")
        walk = (*(partial if self.is_partial else ("rev-list",)), "--objects", "--quiet", "--stdin")
        if not ids or self.unless_damaged(*walk, text="".join(f"{each}\n" for each in ids)) is not None:
            return set()
        half = len(ids) // 2
        return self._incomplete(ids[:half]) | self._incomplete(ids[half:]) if half else set(ids)


def _printed(done: subprocess.CompletedProcess[bytes]) -> str:
    if done.returncode:
        complaint = " ".join(os.fsdecode(done.stderr).split())[:300] or "no message"
        raise GitFailedError(f"`{' '.join(done.args[:2])}` ended with {done.returncode} ({complaint})")
    return os.fsdecode(done.stdout)
