"""What is still to be asked about a try, just before it is judged."""

import re
from collections.abc import Sequence

from slurmgate.agent.failures import some
from slurmgate.agent.logs.globs import fits, glob_parts
from slurmgate.agent.submit.stand_ins import REQUEUE_ASKED, REQUEUE_REFUSED
from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.events import Faulted
from slurmgate.driver.core.tries import MOST_LOGS, LiveTry
from slurmgate.driver.launch.launcher import config_of
from slurmgate.driver.watch.job_outputs import find_outputs, why_outputs_fall_short
from slurmgate.model import hostlist
from slurmgate.model.record import ErrorType, make_error
from slurmgate.schedulers.slurm.replies import read_duplicate_id_nodes

_TAIL_BYTES = 4096
_MOST_NAMED = 10
_SUBMITTED = re.compile(rb"(?m)^Submitted batch job (\d+)")
_REQUEUE_DISABLED = re.compile(rb"Requested operation is presently disabled for job ([\d_]+)")


def take_last_look(context: PoolContext, tries: Sequence[LiveTry]) -> None:
    for live in tries:
        if not live.has_agent and not live.abort.error and (gap := _gap(live)):
            context.tell(Faulted(live, make_error("run", ErrorType.JOB_STATUS_UNKNOWN, gap)))
    for live in _refused_by_their_node(context, tries):
        message = (
            "the job's node still held its id, as it can after a crash of the controller, and refused it"
        )
        context.tell(Faulted(live, make_error("queue_wait", ErrorType.JOB_LOST, message)))
    for live in tries:
        if not live.has_agent and live.started and live.slurm.jobs - live.notes.outputs.keys():
            find_outputs(context, live)
    passing = [live for live in tries if _looks_like_a_pass(live)]
    for live in filter(_reads_job_outputs, passing):
        gap = why_outputs_fall_short(context, live)
        if gap:
            context.tell(Faulted(live, make_error("collect", ErrorType.JOB_STATUS_UNKNOWN, gap)))
    for live in passing:
        if live.slurm.step_failed and _every_step_is_the_users(live):
            jobs = some(live.slurm.with_failed_steps, _MOST_NAMED)
            live.notes.warnings.append(
                f"an srun step of job {jobs} failed, although the script exited with 0"
            )
    for live in _read_last_words(context, passing):
        remedy = (
            "A suite's job cannot be requeued: use `submit:` or `slurmgate sbatch`"
            if live.batch.mode is LaunchMode.SUITE
            else "Submit it with --requeue"
        )
        message = f"the job asked to be requeued and was not, so it has not reached its end. {remedy}"
        context.tell(Faulted(live, make_error("run", ErrorType.JOB_FAILED, message)))


def _refused_by_their_node(context: PoolContext, tries: Sequence[LiveTry]) -> list[LiveTry]:
    """Slurm 22.05 lists such a job as CANCELLED, and only the node that it drains says why."""
    cancelled = [
        live
        for live in tries
        if (final := live.final) and final.state == "CANCELLED" and final.nodes
        if not live.abort.error and not (live.has_agent and live.started)
    ]
    drained = read_duplicate_id_nodes(context.slurm.node_table()) if cancelled and context.slurm else set()
    return [live for live in cancelled if live.final and drained & set(hostlist.expand(live.final.nodes))]


def _gap(live: LiveTry) -> str | None:
    slurm = live.slurm
    if live.final or not slurm.has_seen_any:
        return None
    if missing := slurm.without_end(may_requeue=True):
        jobs = some(missing, _MOST_NAMED)
        return (
            f"Slurm has no end for job {jobs}. It keeps none for a task that is cancelled "
            "before it starts, and without accounting none for long"
        )
    arrays = some(sorted(slurm.uncounted), _MOST_NAMED)
    return (
        f"it is not known which tasks array {arrays} was submitted with, "
        "so some may be missing. Submit it with `slurmgate sbatch`"
    )


def _looks_like_a_pass(live: LiveTry) -> bool:
    final = live.final
    if (live.abort.error and live.abort.error["blame"] != "cancelled") or (
        final and final.state != "COMPLETED"
    ):
        return False
    return live.agent.result["failure"] is None if live.agent.result else bool(final and not live.has_agent)


def _reads_job_outputs(live: LiveTry) -> bool:
    if live.has_agent or (config := config_of(live.shard)) is None:
        return False
    globs = [
        source["file"] for source in config["metrics"] if source["format"] not in ("junit", "tensorboard")
    ]
    return any(glob is None or fits(["run.log"], glob_parts(glob)) for glob in globs)


def _every_step_is_the_users(live: LiveTry) -> bool:
    """The agent ends steps of its own, such as services, and restarts or tolerates others."""
    if live.batch.mode is not LaunchMode.SUITE:
        return True
    if live.shard.assignment is None:
        return False
    workload = live.shard.assignment.config["workload"]
    return not any(workload.get(key) for key in ("services", "cases", "probes", "power", "container"))


def _read_last_words(context: PoolContext, tries: Sequence[LiveTry]) -> list[LiveTry]:
    """Returns those that asked to be requeued: by the stand-in's note, or by what scontrol itself said."""
    refused, logs = [], []
    for live in tries:
        folder = context.places.try_folder(live)
        if live.agent.result:
            is_noted = REQUEUE_ASKED in live.agent.result["files"]
            paths = [f"{folder}/{step['name']}.log" for step in live.agent.result["steps"]]
        else:
            is_noted, paths = REQUEUE_REFUSED in context.host.names(folder), live.notes.logs[:MOST_LOGS]
        refused += [live] if is_noted else []
        logs += [(live, path) for path in paths]
    tails = context.host.read([(path, -_TAIL_BYTES, _TAIL_BYTES) for _, path in logs])
    for (live, _), tail in zip(logs, tails, strict=True):
        if live.batch.mode is not LaunchMode.COMMAND and (made := _SUBMITTED.findall(tail or b"")):
            jobs = some([job.decode() for job in made], _MOST_NAMED)
            live.notes.warnings.append(f"the job submitted job {jobs}, which is no part of this verdict")
        for named in _REQUEUE_DISABLED.findall(tail or b""):
            # A task of an array also has a plain id, which no listing here shows.
            if any(job == named.decode() or "_" in job for job in live.slurm.jobs):
                refused.append(live)
    return refused
