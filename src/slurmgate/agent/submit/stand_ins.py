"""The stand-ins for `sbatch` and `scontrol` that a batch's folder holds, first on its workload's PATH."""

from __future__ import annotations

import re
import shlex

FOLDER = "stand-ins"  # main.py and the host's operations know this name too
# sbatch passes on variables that start with SLURM_, whatever --export says.
KEY_VARIABLE = "SLURM_SLURMGATE_KEY"
REQUEUE_VARIABLE = "SLURM_SLURMGATE_REQUEUE"  # it was slurmgate that said --no-requeue, and not the user
# Notes in the try's folder.
REQUEUE_ASKED = "requeue"
REQUEUE_REFUSED = "requeue-refused"

_REQUEUE_BY_PATH = re.compile(r"^(?![ \t]*#).*(/scontrol|\$\{?SCONTROL\w*\}?)[\"']? +req", re.MULTILINE)
_SCONTROL = """\
#!/bin/sh
# Lets a job requeue itself although Slurm may not, and leaves a note of it.
notes={notes}
set -f; IFS=:; rest=
for folder in $PATH; do
  case $folder in */{folder}) ;; *) rest=$rest:$folder ;; esac
done
PATH=${{rest#:}}
IFS=' ,='; words=$*; verb= job=
for word in $words; do
  case $verb:$word in
    :-*) ;;
    :*) verb=$word ;;
    [Rr][Ee][Qq]*:"$SLURM_JOB_ID" | [Rr][Ee][Qq]*:"$SLURM_ARRAY_JOB_ID"_"$SLURM_ARRAY_TASK_ID") job=$word ;;
  esac
done
[ -n "$job" ] || exec scontrol "$@"
trap '' TERM
true 2>/dev/null >"$notes/{asked}"
[ -z "${may}" ] || scontrol update "JobId=$job" Requeue=1
scontrol "$@" && exit
code=$?
true 2>/dev/null >"$notes/{refused}"
exit "$code"
"""


def scontrol_text(try_folder: str | None) -> str:
    """Without a `try_folder`, each task of the batch has its own."""
    notes = shlex.quote(try_folder) if try_folder else "${SLURMGATE_OUT%/*}"
    names = {"asked": REQUEUE_ASKED, "refused": REQUEUE_REFUSED, "may": REQUEUE_VARIABLE}
    return _SCONTROL.format(notes=notes, folder=FOLDER, **names)


def requeues_by_path(script: str) -> bool:
    """Such a call passes the stand-in by, so the job must be submitted as one that may be requeued."""
    return bool(_REQUEUE_BY_PATH.search(script))


def starting(python: str, agent: str, arguments: str, *, or_python3: bool) -> list[str]:
    """The shell lines that become the agent. `arguments` is shell text."""
    lines = [f"python={shlex.quote(python)}"]
    if or_python3:
        lines.append('[ -x "$python" ] || python=python3')
    return [*lines, f'exec "$python" -I -S {shlex.quote(f"{agent}/start.py")} {arguments}']
