"""Where a batch job's output is. scontrol fills in only some of a name's patterns, so that is done here."""

import posixpath
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from slurmgate.schedulers.slurm.commands import OUTPUT_FIELDS, SEPARATOR

_PATTERN = re.compile(r"%(\d*)([AaJjNnstux%])")
_NO_TASK = "4294967294"


class OutputFile(NamedTuple):
    path: str
    is_own: bool  # its name has the job's id, so no other job writes to it
    host: str | None = None  # the node's name, where that stands in for its host name, which may differ

    def among(self, names: list[str]) -> "OutputFile":
        """`names` are those in its folder."""
        folder, name = posixpath.split(self.path)
        if name in names or not self.host:
            return self
        spelling = re.compile(re.escape(name).replace(re.escape(self.host), r"[\w-]+"))
        found = list(filter(spelling.fullmatch, names))
        return self._replace(path=posixpath.join(folder, found[0])) if len(found) == 1 else self


def read_outputs(text: str) -> dict[str, list[OutputFile]]:
    """From squeue's `OUTPUT_FIELDS`, for each job or task that has started."""
    outputs = {}
    for line in text.split("\n"):
        fields = [field.strip() for field in line.split(SEPARATOR)]
        if len(fields) <= len(OUTPUT_FIELDS) or fields[4] in ("", "n/a"):
            continue
        name, job, array, task, host, user, job_name, folder, *patterns = fields[: len(OUTPUT_FIELDS)]
        is_task = task.isdecimal()
        values = {"j": job, "J": job, "A": array if is_task else job, "a": task if is_task else _NO_TASK}
        values |= {"N": host, "n": "0", "t": "0", "s": "batch", "u": user, "x": job_name, "%": "%"}
        # For an array's task, 22.05 shows the default of a plain job.
        default, shown = "slurm-%A_%a.out" if is_task else "slurm-%j.out", f"{folder}/slurm-{job}.out"
        out = default if patterns[0] in ("", shown) else patterns[0]
        error = out if patterns[1] in ("", shown) else patterns[1]
        paths = dict.fromkeys(str(PurePosixPath(folder, pattern)) for pattern in (out, error))
        outputs[name] = [_filled_in(path, values, is_task) for path in paths if path != "/dev/null"]
    return outputs


def _filled_in(pattern: str, values: dict[str, str], is_task: bool) -> OutputFile:
    if "\\" in pattern:  # It turns the patterns off.
        return OutputFile(re.sub(r"\\(.?)", r"\1", pattern), is_own=False)

    def value(match: re.Match[str]) -> str:
        width = min(int(match[1] or 0), 10) if match[2] in "AaJjnt" else 0
        return values[match[2]].zfill(width)

    used = {letter for _, letter in _PATTERN.findall(pattern)}
    is_own = bool(used & {"j", "J"}) or used >= ({"A", "a"} if is_task else {"A"})
    return OutputFile(_PATTERN.sub(value, pattern), is_own, values["N"] if "N" in used else None)
