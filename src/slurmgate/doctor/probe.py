"""The script that looks around on a node, and what its answer means.

It is a shell script, since Python is in question. Its faults travel in its exit code, since a node that
does not see the work folder has no other way to tell.
"""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntFlag
from pathlib import Path

from slurmgate.agent.interpreter import SEARCH, SHEBANG
from slurmgate.doctor.findings import Finding, Status
from slurmgate.model.config import Pool

MARKER_NAME = "marker"
_FAULTS_FROM = 64  # above the exit codes of sh and Slurm's own, and with every fault below a signal's
_LONGEST_FILE_WAIT_S = 30
_RUNTIME_VERSION = {
    "apptainer": "apptainer --version",
    "pyxis": 'srun --help | grep -q -e --container-image && v=$(enroot version) && echo "pyxis, enroot $v"',
}
_RUNTIME_REMEDY = {
    "apptainer": "put `apptainer` on the PATH that jobs get, or correct the pool's `container`",
    "pyxis": "pyxis needs `enroot` on the nodes and --container-image in `srun --help`: "
    "ask the site, or use `container: apptainer`",
}
# As in a job. 126 is a program for another architecture; one that lacks its libraries ends the job.
_FALL_BACK = (
    '"$python" -I -S -c "import sys; sys.exit(126 * (sys.version_info < (3, 9)))" 2>/dev/null; '
    f'[ $? != 126 ] && [ -x "$python" ] || {{ {SEARCH}; python=${{python:-python3}}; }}'
)


class Fault(IntFlag):
    UNSEEN = 1
    READ_ONLY = 2
    SUITE_UNSEEN = 4
    PYTHON = 8
    RUNTIME = 16


def faults_in(exit_code: int | None) -> Fault | None:
    """None where the script did not run to its end."""
    if exit_code == 0:
        return Fault(0)
    is_ours = exit_code is not None and 0 < exit_code - _FAULTS_FROM <= sum(Fault)
    return Fault(exit_code - _FAULTS_FROM) if exit_code and is_ours else None


@dataclass(frozen=True)
class Probe:
    pool: Pool
    folder: str  # its own, within the work folder
    python: str
    suite_folder: Path | None  # where jobs start, if no copy is staged

    @property
    def answer(self) -> str:
        return f"{self.folder}/answer"

    @property
    def file_wait_s(self) -> int:
        return min(math.ceil(self.pool["file_wait_s"]), _LONGEST_FILE_WAIT_S)

    def script(self, traits: str = ":") -> str:
        """What `traits` prints ends the answer."""
        quote, runtime = shlex.quote, self.pool["container"]
        version = "import sys; print(sys.version.split()[0]); sys.exit(sys.version_info < (3, 9))"
        lines = [
            SHEBANG,
            f"marker={quote(f'{self.folder}/{MARKER_NAME}')} python={quote(self.python)} faults=0 waited=0",
            "fault() { faults=$((faults | $1)); }",
            "" if self.pool["python"] else _FALL_BACK,
            f'version=$("$python" -I -S -c {quote(version)}) || fault {Fault.PYTHON.value}',
            f"runtime=$({_RUNTIME_VERSION[runtime]}) || fault {Fault.RUNTIME.value}" if runtime else "",
            f"[ -d {quote(str(self.suite_folder or '/'))} ] || fault {Fault.SUITE_UNSEEN.value}",
            f'until [ -e "$marker" ] || [ $((waited += 1)) -gt {self.file_wait_s} ]; do sleep 1; done',
            f'[ -e "$marker" ] || fault {Fault.UNSEEN.value}',
            f'[ ! -e "$marker" ] || traits=$({traits}\n)',
            f'printf "%s\\n" "$python" "$version" "$runtime" "$traits" > {quote(self.answer)} '
            f"|| fault {Fault.READ_ONLY.value}",
            f"exit $((faults ? {_FAULTS_FROM} + faults : 0))",
        ]
        return "".join(f"{line}\n" for line in lines if line)

    def findings(self, node: str, faults: Fault, answer: str | None) -> Iterator[Finding]:
        python, version, runtime = [*(answer or "").split("\n"), "", ""][:3]
        yield self._folder_finding(node, faults, answered=bool(answer))
        if Fault.PYTHON in faults:
            text = f"{python or self.python} " + (f"is {version}" if version else "does not run")
            remedy = "set the pool's `python` to an interpreter, 3.9 or newer, that all its machines have"
            yield Finding(Status.FAILED, "python", f"{text} on {node}", remedy)
        else:
            text = f"{f'{version} ({python})' if version else 'runs'} on {node}"
            instead = f", which cannot use {self.python}" if python not in ("", self.python) else ""
            yield Finding(Status.OK, "python", text + instead)
        if name := self.pool["container"]:
            if Fault.RUNTIME in faults:
                yield Finding(Status.FAILED, "container", f"{node} has no {name}", _RUNTIME_REMEDY[name])
            else:
                yield Finding(Status.OK, "container", f"{runtime or name} on {node}")

    def lateness(self, node: str, late_s: float) -> Finding:
        wait_s = self.pool["file_wait_s"]
        text = f"what {node} wrote showed {late_s:.1f} s after its job ended, and `file_wait` is {wait_s:g} s"
        if late_s < wait_s / 2:
            return Finding(Status.OK, "file wait", text)
        return Finding(Status.WARNING, "file wait", text, f"raise it to {math.ceil(3 * late_s)}s")

    def _folder_finding(self, node: str, faults: Fault, *, answered: bool) -> Finding:
        work = self.folder.rpartition("/")[0]
        remedy = "set the pool's `workdir` to a folder on a file system that the nodes share and can write to"
        if Fault.UNSEEN in faults:
            text = f"{node} does not see {work}"
        elif Fault.READ_ONLY in faults:
            text = f"{node} cannot write to {work}"
        elif Fault.SUITE_UNSEEN in faults:
            text = f"{node} does not see {self.suite_folder}, where jobs start"
        elif not answered:
            text = f"what {node} wrote to {work} did not show within {self.pool['file_wait_s']:g} s"
            remedy = f"raise the pool's `file_wait`, or {remedy}"
        else:
            return Finding(Status.OK, "work folder", f"{node} reads and writes {work}")
        return Finding(Status.FAILED, "work folder", text, remedy)
