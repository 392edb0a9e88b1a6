"""A controller, its nodes and accounting."""

from collections import Counter
from dataclasses import dataclass, field, replace

from simulator.node import start_script

NODES = ("n1", "n2", "n3", "n4")
JOBS_PER_NODE = 2
FINAL = ("COMPLETED", "FAILED", "CANCELLED", "NODE_FAIL", "PREEMPTED")
STRANGER = "stranger"
SAVES_EVERY_S = 5.0
_LAST_WORDS = {"CANCELLED": "", "PREEMPTED": " DUE TO PREEMPTION", "NODE_FAIL": " DUE TO NODE FAILURE"}


@dataclass(eq=False)
class Job:
    parent: int
    task: int | None
    name: str
    script: str
    excluded: list
    submitted_at: float
    is_held: bool
    state: str = "PENDING"
    is_completing: bool = False
    node: str | None = None
    code: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    process: object = None
    history: list = field(default_factory=list)  # when it was as what, for a controller that forgets

    @property
    def id(self):
        return str(self.parent) if self.task is None else f"{self.parent}_{self.task}"

    @property
    def shown_state(self):
        return "COMPLETING" if self.is_completing else self.state

    @property
    def reason(self):
        return "JobHeldUser" if self.is_held else "None"

    def is_named_by(self, ids):
        return self.id in ids or str(self.parent) in ids


class Slurm:
    def __init__(self, site, *, accounting, memory_s):
        self._site, self._world, self._chance = site, site.world, site.world.chance
        self.memory_s = memory_s
        self.accounting = {} if accounting else None
        self.most_submitted = None
        self.longest_min = None
        self.down = Counter()  # by node: the faults that keep it so
        self.drained = None  # a node that was sent a job id which it still held
        self._forgotten = set()  # node and id
        self.cancelled_strangers = []
        self._jobs = []
        self._next_id = 100
        self._accounted_until = 0.0

    def listed(self):
        oldest = self._world.now - self.memory_s
        self._jobs = [job for job in self._jobs if job.is_completing or (job.ended_at or oldest) >= oldest]
        return self._jobs

    def running(self):
        return [job for job in self._jobs if job.state == "RUNNING" and job.name != STRANGER]

    def is_over_limit(self, count):
        live = sum(job.state not in FINAL for job in self._jobs if job.name != STRANGER)
        return self.most_submitted is not None and live + count > self.most_submitted

    def submit(self, name, script, tasks=(None,), excluded=(), *, is_held=False):
        taken = {job.parent for job in self.listed()}
        while self._next_id in taken:
            self._next_id += 1
        parent, self._next_id = self._next_id, self._next_id + 1
        for task in tasks:
            job = Job(parent, task, name, script, excluded, self._world.now, is_held)
            self._jobs.append(job)
            self._changed(job)
            self._world.after(self._chance.choice([0.1, 1, 10, 40]), self._start, job)
        return parent

    def release(self, ids):
        for job in self._jobs:
            if job.is_named_by(ids) and job.is_held:
                job.is_held = False
                self._world.after(0.1, self._start, job)

    def cancel(self, job, *, is_alone):
        pending = [one for one in self._jobs if one.parent == job.parent and one.state == "PENDING"]
        if (
            is_alone and job in pending and len(pending) > 1
        ):  # They share one record, which only loses its bit.
            self._jobs.remove(job)
            return
        if job.name == STRANGER:
            self.cancelled_strangers.append(job.id)
        self._end(job, "CANCELLED")

    # Faults

    def preempt(self, job):
        job.process.harm()
        self._end(job, "PREEMPTED")

    def lose_node(self, node, *, notices_after_s, for_s, is_cut_off):
        """A node that is only cut off from the controller goes on running its jobs."""
        self.down[node] += 1
        self._world.after(notices_after_s + for_s, self.down.subtract, [node])
        for job in self.running():
            if job.node == node:
                process = job.process
                process.harm()
                process.is_cut_off = True
                self._world.after(notices_after_s + for_s if is_cut_off else 0, process.kill)
                self._when_up(notices_after_s, self._miss, job)

    def reuse_ids(self):
        """As when they wrap round: another job gets the id of one that has been purged."""
        self._next_id = 100
        self.submit(STRANGER, "/elsewhere/job.sh", is_held=True)

    def crash(self, for_s):
        """It comes back with the state that it last saved. The nodes kill what it does not know to run."""
        saved_at = self._world.now - self._chance.uniform(0, SAVES_EVERY_S)
        was_down = bool(self._site.controller_down)
        self._site.controller_down.begin(for_s)
        for job in [] if was_down else list(self._jobs):
            *_, saved = [None, *(copy for at, copy in job.history if at <= saved_at)]
            if job.history[-1][0] <= saved_at:
                continue
            if job.process:
                job.process.harm()
            if job.process and (saved is None or saved.state == "PENDING"):
                self._when_up(for_s + self._chance.uniform(0, 6), job.process.kill)
            self._jobs.remove(job)
            if saved:
                self._restore(replace(saved, history=[(saved_at, saved)]))
            else:
                self._next_id = min(self._next_id, job.parent)
                self._forgotten.add((job.node, job.id))

    def _restore(self, job):
        self._jobs.append(job)
        if job.state == "PENDING":
            self._when_up(self._chance.uniform(0, 6), self._start, job)
        elif job.is_completing:
            self._when_up(1, self._release_nodes, job)
        elif job.state == "RUNNING":
            self._when_up(self._chance.uniform(10, 200), self._miss, job)

    # The life of a job

    def _when_up(self, seconds, action, *arguments):
        def act():
            if away_s := max(self._site.controller_down.left_s, self._site.controller_frozen.left_s):
                self._world.after(away_s + self._chance.uniform(0.01, 2), act)
            else:
                action(*arguments)

        self._world.after(seconds, act)

    def _start(self, job):
        if job not in self._jobs or job.state != "PENDING" or job.is_held:
            return
        busy = Counter(one.node for one in self._jobs if one.state == "RUNNING" or one.is_completing)
        free = [node for node in NODES if busy[node] < JOBS_PER_NODE and not self.down[node]]
        free = [node for node in free if node not in (*job.excluded, self.drained)]
        if not free or self._site.controller_down or self._site.controller_frozen:
            self._when_up(5, self._start, job)
            return
        job.state, job.node, job.started_at = "RUNNING", self._chance.choice(free), self._world.now
        if (job.node, job.id) in self._forgotten and self.drained is None:
            self.drained = job.node
            self._end(job, "CANCELLED")
            return
        job.process = start_script(self._site, job, lambda *how: self._when_up(0.05, self._exited, *how))
        self._changed(job)

    def _exited(self, process, code):
        for job in self._jobs:
            if job.process is process and job.state == "RUNNING" and not process.is_cut_off:
                job.code = code
                self._end(job, "FAILED" if code else "COMPLETED")

    def _miss(self, job):
        if (
            job in self._jobs
            and job.state == "RUNNING"
            and (job.process.is_cut_off or not job.process.is_alive)
        ):
            self._end(job, "NODE_FAIL")

    def _end(self, job, state):
        job.state, job.ended_at, job.is_completing = state, self._world.now, bool(job.process)
        if job.process:
            if state in _LAST_WORDS:
                job.process.terminate(
                    f"*** JOB {job.id} ON {job.node} CANCELLED AT T{_LAST_WORDS[state]} ***"
                )
            self._when_up(self._chance.choice([0.05, 0.05, 1, 5, 60]), self._release_nodes, job)
        self._changed(job)

    def _release_nodes(self, job):
        if job.process.is_alive and not job.process.is_cut_off:
            self._when_up(0.5, self._release_nodes, job)
        elif job in self._jobs:
            job.is_completing, job.ended_at = False, self._world.now
            self._changed(job)

    def _changed(self, job):
        now, copy = self._world.now, replace(job, history=[])
        job.history.append((now, copy))
        self._world.note(f"slurm: {job.id} {job.name} {job.shown_state} {job.node or ''}")
        if self.accounting is not None:  # In order, and once the database is back.
            away_s = max(self._site.accounting_down.left_s, self._site.accounting_late.left_s)
            self._accounted_until = max(self._accounted_until, now + away_s + self._chance.uniform(0, 2))
            self._world.after(self._accounted_until - now + 1e-6 * len(job.history), self._account, copy)

    def _account(self, job):
        for stale in [one for one in self.accounting.values() if one.parent == job.parent]:
            if stale.submitted_at != job.submitted_at:  # Of a reused id, sacct shows the latest job.
                del self.accounting[stale.id]
        self.accounting[job.id] = job
