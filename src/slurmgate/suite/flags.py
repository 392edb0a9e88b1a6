"""Extra sbatch and srun flags, less those that would defeat slurmgate's own."""

import re
from dataclasses import dataclass

from slurmgate.agent.submit import sbatch_options
from slurmgate.agent.submit.sbatch_options import RUNS_NOTHING, Syntax

_FLAG = re.compile(r"(--[a-zA-Z][\w-]*|-[a-zA-Z])(.*)", re.ASCII)
_RESERVED_BY_BOTH = ("job-name", "output", "error", "input", "chdir", "export", "array", "requeue", "wait")


@dataclass(frozen=True)
class FlagRules:
    reserved: tuple[str, ...]
    syntax: Syntax

    def parse(self, text: str) -> str:
        match = _FLAG.fullmatch(text)
        if match is None or not text.isprintable():
            raise ValueError("write one flag per item, with its value, as in --constraint=ib")
        flag, rest = match.groups()
        is_long = flag.startswith("--")
        if rest.startswith(" "):
            rest = ("=" if is_long else "") + _value(rest.strip())
        for option in self.syntax.read([flag + rest])[0]:
            if name := next((one for one in self.syntax.meanings(option.name) if one in self.reserved), None):
                raise ValueError(f"--{name} would defeat slurmgate's own flags; remove it")
        return flag + rest


def _value(text: str) -> str:
    if not text or text.startswith("-") or " -" in text:
        raise ValueError("write one flag per item, with its value, as in --constraint=ib")
    return text


SBATCH = FlagRules(
    reserved=(*_RESERVED_BY_BOTH, *RUNS_NOTHING, "wrap", "export-file", "parsable", "quiet"),
    syntax=sbatch_options.SBATCH,
)
SRUN = FlagRules(
    reserved=(*_RESERVED_BY_BOTH, *RUNS_NOTHING, "jobid", "multi-prog", "pty"),
    # The reserved options, and every letter, since one that takes a value ends a bundle.
    syntax=Syntax("""
        job-name=/J output=/o error=/e input=/i chdir=/D export= array= requeue wait=/W test-only help/h usage
        version/V jobid= multi-prog pty account=/A begin=/b clusters=/M constraint=/C core-spec=/S
        cpus-per-task=/c dependency=/d disable-status/X distribution=/m exclude=/x extra-node-info=/B gpus=/G
        hold/H immediate?/I kill-on-bad-exit?/K label/l licenses=/L no-allocate/Z no-kill?/k nodefile=/F
        nodelist=/w nodes=/N ntasks=/n overcommit/O oversubscribe/s partition=/p preserve-env/E qos=/q quiet/Q
        relative=/r threads=/T time=/t unbuffered/u verbose/v
    """),
)
# Addresses and GPUs are given out for the nodes that slurmgate chose.
REPLICA_SRUN = FlagRules(
    (*SRUN.reserved, "nodelist", "nodefile", "nodes", "relative", "exclude"), SRUN.syntax
)
