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


class Git:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder = folder
        self._scratch = scratch
        self._environ = {
            "PATH": os.environ.get("PATH", os.defpath),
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
        if "core.repositoryformatversion" not in self.config:
            raise BeyondRepairError("its configuration is missing or unreadable")
        self.hash_name = "sha256" if self.config.get("extensions.objectformat") == "sha256" else "sha1"
        self.is_partial = any(key.endswith((".promisor", ".partialclone")) for key in self.config)
        (scratch / "config").write_text(
            "[core]\nrepositoryformatversion = 1\ncommitGraph = false\nmultiPackIndex = false\n"
            + ("[extensions]\nobjectformat = sha256\n" if self.hash_name == "sha256" else "")
            + ('[remote "none"]\npromisor = true\n' if self.is_partial else "")
        )

    def run(self, *arguments: str, text: str = "") -> str | None:
        """What git printed, or None if it failed."""
        done = subprocess.run(
            ["git", *arguments],
            input=os.fsencode(text),
            capture_output=True,
            cwd=self._scratch,
            env=self._environ,
            timeout=_TIMEOUT_S,
            check=False,
        )
        return os.fsdecode(done.stdout) if done.returncode == 0 else None

    def parse_config(self, text: str) -> dict[str, str] | None:
        listing = self.run("config", "--file", "-", "--no-includes", "--null", "--list", text=text)
        if listing is None:
            return None
        return dict(entry.partition("\n")[::2] for entry in listing.split("\0") if entry)

    def configure(self, *arguments: str) -> None:
        if self.run("config", "--file", str(self.folder / "config"), *arguments) is None:
            raise BeyondRepairError("its configuration cannot be written")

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
        reply = self.run("cat-file", "--batch-check", text="".join(f"{each}\n" for each in asked)) or ""
        return asked - {line.split()[0] for line in reply.splitlines() if not line.endswith(" missing")}

    def _incomplete(self, ids: list[str]) -> set[str]:
        missing = "--missing=allow-promisor" if self.is_partial else "--missing=error"
        text = "".join(f"{each}\n" for each in ids)
        if not ids or self.run("rev-list", missing, "--objects", "--quiet", "--stdin", text=text) is not None:
            return set()
        half = len(ids) // 2
        return self._incomplete(ids[:half]) | self._incomplete(ids[half:]) if half else set(ids)
