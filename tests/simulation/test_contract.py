"""What the simulator's Slurm does, real Slurm does too. Both are asked through slurmgate's own scheduler."""

import os
import signal
import time
from pathlib import Path

import pytest
from simulator.commands import Commands
from simulator.node import EXITS_6, PASSES, RUNS_ON
from simulator.site import Site
from support.cluster import start_cluster
from support.project import wait_for

from slurmgate.hosts.connect import connect
from slurmgate.hosts.host import Host
from slurmgate.interrupt import Interrupt
from slurmgate.model.config import default_pool
from slurmgate.model.job_ref import JobRef
from slurmgate.schedulers.base import Answer, ControllerAway, Submission
from slurmgate.schedulers.slurm.scheduler import SlurmScheduler

POOL = default_pool("p", "slurm")
RESOURCES = dict.fromkeys(("cpus", "tasks", "memory_mb", "time_s", "exclusive")) | {"nodes": 1, "gpus": 0}
COMMANDS = {PASSES: "true", EXITS_6: "exit 6", RUNS_ON: "sleep 300"}


class Either:
    def submit(self, fate=PASSES, *, count=1, held=False):
        self.name = os.urandom(4).hex()
        self.folder = self.root / self.name
        self.folder.mkdir()
        (self.folder / "job.sh").write_text(f"#!/bin/sh\n# no agent, as after unwrap \n{COMMANDS[fate]}\n")
        place = (str(self.folder), f"{self.folder}/job.sh", str(self.folder))
        return self.scheduler.submit(Submission(self.name, *place, RESOURCES, count, ["--hold"] * held))

    def listed(self):
        return {row.job.id: row for row in self.scheduler.query() if row.name == self.name}

    def states(self):
        return {job: row.state for job, row in self.listed().items()}

    def accounted(self, job):
        return {row.job.id: (row.state, row.exit_code) for row in self.scheduler.account([job])}

    def running(self):
        job = self.submit(RUNS_ON).job
        self.until(lambda: self.states() == {job.id: "RUNNING"})
        return job


class Simulated(Either):
    def __init__(self, root):
        self.root, self._site = root, Site(root, seed=1)
        self._commands, self._slurm = Commands(self._site), self._site.slurm
        self.scheduler = SlurmScheduler(Host(self, Interrupt()), POOL)

    def blocks(self, operation):
        return False

    def perform(self, operation, arguments, timeout):
        code, text, _ = self._commands.run(arguments[0])
        return {"code": code, "out": text, "err": text}

    def submit(self, fate=PASSES, **keywords):
        self._site.fates = [fate]
        return super().submit(fate, **keywords)

    def until(self, condition):
        assert self._site.world.run(condition, 200)

    def stop(self, daemon):
        {"slurmctld": self._site.controller_down, "slurmdbd": self._site.accounting_down}[daemon].begin(100)

    def freeze(self):
        self._site.controller_frozen.begin(20)

    def mend(self):
        self._site.world.run(lambda: False, 101)

    def crash(self):
        self._slurm.crash(1)
        self.mend()

    def preempt(self, node):
        self._slurm.preempt(*self._slurm.running())

    def set_down(self, node):
        self._slurm.lose_node(node, notices_after_s=0, for_s=100, is_cut_off=False)

    def limit_submissions(self, most):
        self._slurm.most_submitted = most


class Real(Either):
    until = staticmethod(wait_for)

    def __init__(self, root, cluster):
        self.root, self._cluster, self._frozen = root, cluster, None
        self.scheduler = SlurmScheduler(connect(POOL, os.environ | cluster.env, (), Interrupt()), POOL)

    def stop(self, daemon):
        self._cluster.stop(daemon)

    def freeze(self):
        self._frozen = self._cluster.pid("slurmctld")
        os.kill(self._frozen, signal.SIGSTOP)

    def mend(self):
        if self._frozen:
            os.kill(self._frozen, signal.SIGCONT)

    def crash(self):
        self._cluster.kill("slurmctld")
        self._cluster.start("slurmctld")

    def preempt(self, node):
        self._cluster.run("sbatch", "-purgent", f"-w{node}", "--exclusive", "-o/dev/null", "--wrap", "true")

    def set_down(self, node):
        self._cluster.run("scontrol", "update", f"nodename={node}", "state=down", "reason=test")

    def limit_submissions(self, most):
        self._cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={most}")


@pytest.fixture(scope="module")
def impatient_cluster(cluster):
    """`cluster` is only there to skip these where none can start."""
    own = start_cluster(conf="MessageTimeout=2")
    yield own
    own.down()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.cluster)])
def slurm(request, tmp_path):
    if request.param == "simulated":
        yield Simulated(tmp_path)
    else:
        real = Real(tmp_path, request.getfixturevalue("impatient_cluster"))
        yield real
        real.mend()
        request.getfixturevalue("impatient_cluster").reset()


@pytest.mark.parametrize(("fate", "state", "code"), [(PASSES, "COMPLETED", 0), (EXITS_6, "FAILED", 6)])
def test_a_job_from_its_submission_to_accounting(slurm, fate, state, code):
    said = slurm.submit(fate, held=True)
    [row] = slurm.listed().values()
    assert (said.answer, row.job, row.state, row.reason) == (
        Answer.ACCEPTED,
        said.job,
        "PENDING",
        "JobHeldUser",
    )
    assert (row.nodes, Path(row.script)) == (None, slurm.folder / "job.sh")
    slurm.scheduler.release([said.job])
    slurm.until(lambda: slurm.states() == {said.job.id: state})
    [row] = slurm.listed().values()
    assert (row.exit_code, row.nodes[0]) == (code, "n")
    slurm.until(lambda: slurm.accounted(said.job) == {said.job.id: (state, code)})
    slurm.until(lambda: [row.job for row in slurm.scheduler.account_by_name(slurm.name, 0)] == [said.job])


def test_a_task_that_is_cancelled_while_it_pends_leaves_no_row(slurm):
    job = slurm.submit(count=3, held=True).job
    tasks = [f"{job.id}_{task}" for task in range(3)]
    assert slurm.states() == dict.fromkeys(tasks, "PENDING")
    slurm.scheduler.cancel([JobRef(tasks.pop(1))])
    slurm.scheduler.release([job])
    slurm.until(lambda: slurm.states() == dict.fromkeys(tasks, "COMPLETED"))
    slurm.until(lambda: slurm.accounted(job) == dict.fromkeys(tasks, ("COMPLETED", 0)))


@pytest.mark.parametrize("state", ["CANCELLED", "PREEMPTED", "NODE_FAIL"])
def test_a_running_job_is_ended_from_outside_and_not_requeued(slurm, state):
    job = slurm.running()
    node = slurm.listed()[job.id].nodes
    end = {"CANCELLED": lambda _: slurm.scheduler.cancel([job]), "PREEMPTED": slurm.preempt}
    end.get(state, slurm.set_down)(node)
    slurm.until(lambda: slurm.states() == {job.id: state})
    slurm.until(lambda: slurm.accounted(job).get(job.id, [None])[0] == state)
    assert [row.reason for row in slurm.scheduler.account([job])] == [""]  # not BY_NOBODY


def test_an_unknown_job_is_no_error(slurm):
    unknown = JobRef("99999")
    slurm.scheduler.cancel([unknown])
    assert unknown not in [row.job for row in slurm.scheduler.query([unknown])]
    assert slurm.scheduler.account([unknown]) == []


def test_each_task_counts_towards_a_submit_limit(slurm):
    slurm.limit_submissions(2)
    slurm.until(lambda: slurm.submit(count=3, held=True).answer is Answer.LIMIT_REACHED)


def test_without_accounting_the_controller_goes_on(slurm):
    slurm.stop("slurmdbd")
    job = slurm.submit(held=True).job
    assert (slurm.scheduler.account([job]), slurm.states()) == (None, {job.id: "PENDING"})


def test_a_controller_that_is_away_says_nothing_of_any_job(slurm):
    slurm.stop("slurmctld")
    said = slurm.submit()
    assert (said.answer, said.certain) == (Answer.CONTROLLER_AWAY, False)
    with pytest.raises(ControllerAway):
        slurm.scheduler.query()


def test_a_frozen_controller_makes_the_job_whose_sbatch_timed_out(slurm):
    slurm.freeze()
    said = slurm.submit(held=True)
    assert (said.answer, said.certain) == (Answer.CONTROLLER_AWAY, False)
    slurm.mend()
    slurm.until(lambda: list(slurm.states().values()) == ["PENDING"])


def test_a_crash_forgets_the_last_job_and_gives_its_id_again(slurm):
    def forgotten():
        """The first job has the controller save its state, which it then leaves for some seconds."""
        slurm.submit(held=True)
        time.sleep(0.5)
        job = slurm.submit(held=True).job
        slurm.crash()
        return None if slurm.listed() else job

    job = wait_for(forgotten)
    assert slurm.submit(held=True).job.id in (job.id, str(int(job.id) - 1))
