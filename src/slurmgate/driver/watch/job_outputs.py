"""The output files of jobs without the agent. Where a metric is read from them, each job owes its own."""

import posixpath
from collections import Counter

from slurmgate.agent.failures import some
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.tries import MOST_LOGS, LiveTry

_OWN_NAME = "Put %j in its --output"


def find_outputs(context: PoolContext, live: LiveTry) -> None:
    assert context.slurm
    for job in live.jobs:
        for name, files in context.slurm.outputs(job).items():
            live.notes.outputs[name] = [
                file.among(context.host.names(posixpath.dirname(file.path))) if file.host else file
                for file in files
            ]


def why_outputs_fall_short(context: PoolContext, live: LiveTry) -> str | None:
    """For a try whose jobs have all completed, and whose metrics are read from their output."""
    outputs = live.notes.outputs
    # Only the first part of a heterogeneous job has a script.
    owed = sorted(job for job in live.slurm.jobs if job.partition("+")[2] in ("", "0"))
    if unknown := [job for job in owed if job not in outputs]:
        return f"Slurm no longer says where the output of job {some(unknown, 5)} is"
    writers = Counter(file.path for job in owed for file in outputs[job])
    if len(writers) > MOST_LOGS:
        return f"the jobs have {len(writers)} output files, and only {MOST_LOGS} are read"
    if shared := [path for path, count in writers.items() if count > 1]:
        return f"several jobs wrote to {shared[0]}, so that some output may be lost. {_OWN_NAME}"
    if absent := sorted(writers.keys() - context.host.existing(writers)):
        return f"the output file {absent[0]} is not there"
    if fixed := [file.path for job in owed for file in outputs[job] if not file.is_own]:
        live.notes.warnings.append(f"{fixed[0]} may hold another job's lines, which count too. {_OWN_NAME}")
    return None
