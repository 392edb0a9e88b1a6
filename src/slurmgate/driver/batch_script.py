"""An existing batch script and its sbatch arguments, as `slurmgate sbatch` was given them."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.schedulers.slurm.commands import flag_values

MAX_SCRIPT_BYTES = 4 * 2**20  # Slurm's own limit
# Every other option takes a value, which may be the next word.
_SHORT_SWITCHES = "hHIkOQsuvVW"
_LONG_SWITCHES = frozenset(
    [
        "consolidate-segments",
        "contiguous",
        "exclusive",
        "get-user-env",
        "help",
        "hold",
        "ignore-pbs",
        "nice",
        "no-kill",
        "no-requeue",
        "oom-kill-step",
        "overcommit",
        "oversubscribe",
        "parsable",
        "propagate",
        "quiet",
        "reboot",
        "requeue",
        "spread-job",
        "spread-segments",
        "stepmgr",
        "test-only",
        "usage",
        "use-min-nodes",
        "verbose",
        "version",
        "wait",
    ]
)
_OURS_TO_DECIDE = ("--wait", "-W", "--quiet", "-Q", "--parsable")
_DIRECTIVE = re.compile(r"#SBATCH\s(.*)")


@dataclass(frozen=True)
class UserScript:
    name: str
    text: str
    flags: tuple[str, ...]
    arguments: tuple[str, ...]

    @property
    def header(self) -> list[str]:
        """The #SBATCH lines that Slurm reads: those before the first command."""
        lines = []
        for line in self.text.split("\n"):
            if line.strip() and not line.lstrip().startswith("#"):
                break
            if _DIRECTIVE.match(line):
                lines.append(line)
        return lines

    @property
    def options(self) -> list[str]:
        return [*(word for line in self.header for word in _words(line)), *self.flags]

    @property
    def names_its_job(self) -> bool:
        return bool(flag_values(self.options, "job-name", "J"))

    @property
    def exports_everything(self) -> bool:
        return all(
            value.upper().split(",")[0] == "ALL" for value in flag_values(self.options, "export", "\0")
        )

    @property
    def needs_slurm_itself(self) -> bool:
        """The agent runs one thing once; these scripts run many times, or in several parts."""
        special = {"--requeue", "hetjob", "packjob", ":"}
        return bool(flag_values(self.options, "array", "a")) or not special.isdisjoint(self.options)

    def interpreter(self) -> list[str]:
        return self.text.partition("\n")[0].removeprefix("#!").strip().split(maxsplit=1)


def read_user_script(words: Sequence[str]) -> UserScript:
    flags, rest = _split_at_script(words)
    if "--test-only" in flags:
        raise InputError("--test-only submits nothing, so there is no job to judge: call sbatch itself")
    flags = [flag for flag in flags if flag not in _OURS_TO_DECIDE]
    if wrapped := flag_values(flags, "wrap", "\0"):
        return UserScript("wrap", f"#!/bin/sh\n{wrapped[-1]}\n", tuple(_without_wrap(flags)), ())
    if not rest:
        raise InputError("no batch script was named: slurmgate sbatch -- [SBATCH OPTIONS] SCRIPT [ARGUMENTS]")
    return UserScript(Path(rest[0]).name, _read(Path(rest[0])), tuple(flags), tuple(rest[1:]))


def _split_at_script(words: Sequence[str]) -> tuple[list[str], list[str]]:
    position = 0
    while position < len(words) and (words[position].startswith("-") or words[position] == ":"):
        position += 2 if _takes_next_word(words[position]) else 1
    return list(words[:position]), list(words[position:])


def _takes_next_word(word: str) -> bool:
    if word.startswith("--"):
        return "=" not in word and word != "--" and word[2:] not in _LONG_SWITCHES
    return len(word[1:].lstrip(_SHORT_SWITCHES)) == 1


def _without_wrap(flags: list[str]) -> list[str]:
    before = ["", *flags]
    pairs = zip(before, flags, strict=False)
    return [flag for previous, flag in pairs if previous != "--wrap" and flag.partition("=")[0] != "--wrap"]


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the batch script: {error.strerror}") from None
    if len(data) > MAX_SCRIPT_BYTES:
        raise InputError(f"{path}: a batch script may have at most {MAX_SCRIPT_BYTES // 2**20} MiB")
    text = os.fsdecode(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
    if "\n" not in text:
        text = text.replace("\r", "\n")
    if not text.startswith("#!"):
        raise InputError(f"{path}:1: a batch script starts with its interpreter, such as #!/bin/bash")
    return "\n".join(map(_without_waiting, text.split("\n")))


def _without_waiting(line: str) -> str:
    if not _DIRECTIVE.match(line):
        return line
    return re.sub(rf"\s({'|'.join(_OURS_TO_DECIDE)})(?=\s|$)", "", line)


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError:
        return line.split()[1:]
