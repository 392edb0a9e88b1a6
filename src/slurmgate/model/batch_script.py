"""An existing batch script and its sbatch arguments, as `slurmgate sbatch` was given them."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmgate.agent.submit.sbatch_options import RUNS_NOTHING, SBATCH, Request, values, without
from slurmgate.agent.submit.stand_ins import requeues_by_path
from slurmgate.errors import InputError

MAX_SCRIPT_BYTES = 4 * 2**20  # Slurm's own limit
_OURS_TO_DECIDE = ("--wait", "-W", "--quiet", "-Q", "--parsable")
_OURS_BY_NAME = ("wait", "quiet", "parsable")
_DIRECTIVE = re.compile(r"#SBATCH\s(.*)")


@dataclass(frozen=True)
class UserScript:
    name: str
    text: str
    flags: tuple[str, ...]
    arguments: tuple[str, ...]

    @functools.cached_property
    def request(self) -> Request:
        return Request(self.flags, self.text, {})

    @property
    def header(self) -> list[str]:
        return self.request.header(dropping=_OURS_BY_NAME)

    @property
    def sbatch_flags(self) -> list[str]:
        return without(self.flags, _OURS_BY_NAME)

    @property
    def names_its_job(self) -> bool:
        return bool(self.request.value("job-name"))

    @property
    def may_be_requeued(self) -> bool:
        asked = self.request.requeue
        return requeues_by_path(self.text) if asked is None else asked

    @property
    def needs_slurm_itself(self) -> bool:
        """The agent runs one thing once; these scripts run many times, or in several parts."""
        return self.request.endings() != [""] or self.may_be_requeued

    def interpreter(self) -> list[str]:
        return self.text.partition("\n")[0].removeprefix("#!").strip().split(maxsplit=1)


def read_user_script(words: Sequence[str], environ: Mapping[str, str] | None = None) -> UserScript:
    end = SBATCH.read(words, is_script=os.path.isfile)[1]
    flags, rest = [flag for flag in words[:end] if flag not in _OURS_TO_DECIDE], words[end:]
    # The host drops sbatch's variables, and without this one only a part of the work would run.
    if (array := (environ or {}).get("SBATCH_ARRAY_INX")) and not values(flags, "array"):
        flags.insert(0, f"--array={array}")
    if wrapped := values(flags, "wrap"):
        if rest:
            raise InputError(f"--wrap takes its command as one word, and {rest[0]!r} follows it: add quotes")
        script = UserScript("wrap", f"#!/bin/sh\n{wrapped[-1]}\n", tuple(without(flags, ["wrap"])), ())
    elif rest:
        script = UserScript(Path(rest[0]).name, _read(Path(rest[0])), tuple(flags), tuple(rest[1:]))
    else:
        raise InputError("no batch script was named: slurmgate sbatch -- [SBATCH OPTIONS] SCRIPT [ARGUMENTS]")
    if idle := script.request.last(*RUNS_NOTHING):
        raise InputError(f"--{idle.name} submits nothing, so there is no job to judge: call sbatch itself")
    return script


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
