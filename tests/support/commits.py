"""Real git histories."""

import subprocess
from pathlib import Path

SETTINGS = [
    "user.name=test",
    "user.email=test@example.invalid",
    "commit.gpgsign=false",
    "protocol.file.allow=always",
]


def git(folder: Path, *arguments: str) -> str:
    settings = [word for setting in SETTINGS for word in ("-c", setting)]
    command = ["git", *settings, "-C", str(folder), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder: Path, subject: str, files: dict[str, str]) -> str:
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")
