"""Finds the jobs that a submit command or one of its jobs made, by the session that Slurm has for each."""

from collections.abc import Collection, Sequence

from slurmgate.agent.submit.stand_ins import noted_sessions
from slurmgate.driver.context import PoolContext
from slurmgate.schedulers.base import ControllerAway, JobRef, JobStatus
from slurmgate.schedulers.slurm import commands
from slurmgate.schedulers.slurm.scheduler import CALL_TIMEOUT_S

_FIELDS = ("JobArrayID", "BatchFlag", "AllocSID")


class Sessions:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._known: dict[tuple[JobRef, int | None], str | None] = {}

    def made_in(
        self, notes: Collection[str], times: dict[str, tuple[float, float]], rows: Sequence[JobStatus]
    ) -> list[JobRef]:
        """`times` has when each owner of a note ran. Other machines have the same ids, so it is no proof."""
        spans = [(session, *times[owner]) for session, owner in noted_sessions(notes) if owner in times]
        found = []
        for job, at in dict.fromkeys((row.job.parent, row.submitted_at) for row in rows):
            if open_then := {session for session, start, end in spans if start <= (at or 0) <= end}:
                if (job, at) not in self._known:
                    self._ask(job.cluster, rows)
                found += [job] if self._known[job, at] in open_then else []
        return found

    def _ask(self, cluster: str | None, rows: Sequence[JobStatus]) -> None:
        """`srun` and `salloc` are left out: whoever calls them hears how they end."""
        reply = self._context.host.run(commands.squeue(cluster, names=_FIELDS), CALL_TIMEOUT_S)
        if reply.code != 0:
            raise ControllerAway(f"squeue: {reply.complaint}")
        table = (line.replace(commands.SEPARATOR, " ").split() for line in reply.out.splitlines())
        batch = {JobRef(one[0], cluster).parent: one[2] for one in table if len(one) == 3 and one[1] != "0"}
        for row in (row for row in rows if row.job.cluster == cluster):
            self._known[row.job.parent, row.submitted_at] = batch.get(row.job.parent)
