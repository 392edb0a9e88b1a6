"""Which of a try's several jobs decides it. One job's loss must not hide another's own failure."""

import signal
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from slurmgate.model.record import Error, ErrorType, make_error
from slurmgate.verdict.judge import Evidence, Explain, judge


@dataclass(frozen=True)
class JobEnd:
    """Of a job, task or heterogeneous part without the agent."""

    id: str
    state: str
    exit_code: int | None = None
    ended_at: float | None = None  # by the controller's clock
    logs: Sequence[str] = ()
    step_out_of_memory: bool = False
    depends_on: Collection[str] = ()  # the ids in its --dependency
    fault: Error | None = None  # the infrastructure failed an sbatch call of its own, or started it twice

    @property
    def script(self) -> str:
        """The parts of a heterogeneous job share one."""
        return self.id.partition("+")[0]


def of_the_deciding_job(evidence: Evidence, ends: Sequence[JobEnd], explain: Explain) -> Evidence:
    """The evidence with the state, exit code and logs of that job alone."""
    failed = [end for end in ends if end.state != "COMPLETED" or end.step_out_of_memory]
    imposed, is_alone = evidence.imposed, len({end.script for end in ends}) == 1
    if not failed or (is_alone and imposed and imposed["type"] == ErrorType.JOB_LOST):
        return evidence
    lost: list[tuple[JobEnd, Evidence]] = []
    own: list[tuple[JobEnd, Evidence, Error]] = []
    for end in sorted(failed, key=lambda end: end.ended_at or 0):
        its = replace(
            evidence,
            state=end.state,
            exit_code=end.exit_code,
            step_out_of_memory=end.step_out_of_memory,
            logs=evidence.logs if is_alone else _own_logs(end, ends, failed, evidence.logs),
            imposed=end.fault if end.state == "FAILED" else None,
        )
        error = judge(its, explain)
        if error and error["blame"] not in ("infra", "cancelled"):
            own.append((end, its, error))
        else:
            lost.append((end, replace(its, imposed=imposed or its.imposed)))
    # A job that was cancelled has often only waited for the one that failed, and a part fails with another.
    lost.sort(key=lambda one: (one[0].state == "CANCELLED", is_alone and one[0].state == "FAILED"))
    for end, its, error in sorted(own, key=lambda one: _was_terminated(one[2])):
        causes = [other for other, _ in lost if imposed or other.state != "CANCELLED"]
        if any(_came_of(end, error, other) for other in causes):
            lost.append((end, replace(its, imposed=imposed)))
        elif causes and _was_terminated(error):
            message = f"job {end.id} ended as by SIGTERM, and the cluster lost job {causes[0].id} beside it"
            return replace(its, imposed=make_error("run", ErrorType.JOB_STATUS_UNKNOWN, message))
        else:
            return replace(its, imposed=None if imposed and imposed["blame"] == "infra" else imposed)
    return lost[0][1]


def _was_terminated(error: Error) -> bool:
    """A controller that crashes while it preempts a job calls it FAILED. sacct prints codes modulo 128."""
    return error["cause"] is None and (error["exit_code"] or 0) % 128 == signal.SIGTERM


def _own_logs(
    end: JobEnd, ends: Sequence[JobEnd], failed: Sequence[JobEnd], found: Sequence[str]
) -> list[str]:
    own = {log for one in ends if one.script == end.script for log in one.logs}
    own -= {log for one in failed if one.script != end.script for log in one.logs}
    return [log for log in found if log in own]


def _came_of(end: JobEnd, error: Error, lost: JobEnd) -> bool:
    if end.script == lost.script:
        return True
    is_later = end.ended_at is not None and lost.ended_at is not None and end.ended_at >= lost.ended_at
    only_lost_a_peer = error["line"] is not None and error["cause"] is None
    was_told = not {lost.id, lost.script, lost.id.partition("_")[0]}.isdisjoint(end.depends_on)
    return is_later and (only_lost_a_peer or was_told)
