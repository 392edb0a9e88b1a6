"""Finds out which tasks an array has whose submission slurmgate did not see.

No listing tells: the controller forgets tasks one by one, and a task that is cancelled while it pends
leaves no row anywhere. So the request itself is looked up.
"""

import posixpath
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from slurmgate.agent.submit.sbatch_options import SBATCH, Request
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.actions import Log
from slurmgate.driver.core.tries import LiveTry
from slurmgate.model.entries import Owed
from slurmgate.model.job_ref import JobRef
from slurmgate.model.states import Phase
from slurmgate.schedulers.base import JobStatus

_FROM_ITS_START_S = 10


@dataclass(frozen=True)
class _FirstLook:
    script: str | None  # the controller's copy
    whole: list[str] | None  # its tasks, if none can be missing from the listing


class ArrayCounter:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._looks: dict[JobRef, _FirstLook] = {}
        self._asked: set[JobRef] = set()  # accounting has told all that it has

    def count(self, live: LiveTry, rows: Sequence[JobStatus] = (), *, last_chance: bool = False) -> None:
        slurm = self._context.slurm
        uncounted = live.slurm.uncounted
        for job in (job for job in live.batch.jobs or () if job.id in uncounted):
            assert slurm
            if job not in self._looks:
                own = [row for row in rows if row.job.parent.id == job.id]
                self._looks[job] = _FirstLook(slurm.batch_script(job), self._whole(own))
            look, seen = self._looks[job], live.slurm.endings_seen(job.id)
            endings = None if job in self._asked else self._as_accounted(job, seen, look)
            if not endings and (last_chance or job in self._asked or not slurm.has_accounting):
                endings = _covering([Request([], look.script or "", {})], seen) or look.whole
            if endings:
                self._context.perform(Log([Owed(live.batch.name, job.id, endings)]))

    def _as_accounted(self, job: JobRef, seen: Collection[str], look: _FirstLook) -> list[str] | None:
        context = self._context
        assert context.slurm
        submission = context.slurm.submit_line(job)
        if submission is None:
            return None
        self._asked.add(job)
        folder, words = submission
        end = SBATCH.read(words)[1]
        if (given := Request(words[:end], "", {})).value("array"):
            return _covering([given], seen)
        script = look.script or context.slurm.stored_script(job)
        if script is None and words[end:]:
            [content] = context.host.read_whole([posixpath.join(folder, words[end])])
            script = (content or b"").decode(errors="replace")
        return _covering([Request(words[:end], script or "", {}), *_later_options(words[end:])], seen)

    def _whole(self, rows: Sequence[JobStatus]) -> list[str] | None:
        """A gap may be a task that was cancelled, so the ids must be evenly spaced."""
        tasks = sorted(row.job.task for row in rows)
        if not rows or len({after - before for before, after in pairwise(tasks)}) > 1:
            return None
        assert self._context.slurm
        age_s = time.time() - min(row.submitted_at or 0 for row in rows)
        memory_s = self._context.slurm.memory_s()
        is_young = age_s < min(_FROM_ITS_START_S, memory_s)
        is_untouched = age_s < memory_s and all(row.phase is Phase.WAITING for row in rows)
        return [f"_{task}" for task in tasks] if is_young or is_untouched else None


def _later_options(words: Sequence[str]) -> Iterator[Request]:
    """Accounting keeps no quotes, so what looks like the script may be a word of an option's value."""
    for at, word in enumerate(words):
        if word.startswith("-"):
            yield Request(words[at : at + 2], "", {})


def _covering(requests: Sequence[Request], seen: Collection[str]) -> list[str] | None:
    """A request that lacks a task that exists is not the one that counted."""
    candidates = [endings for one in requests if (endings := one.endings()) and set(endings).issuperset(seen)]
    return list(dict.fromkeys(one for endings in candidates for one in endings if one[:1] == "_")) or None
