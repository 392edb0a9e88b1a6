"""The checks that need the work folder, and a job to look at it from a node."""

import os
import posixpath
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from slurmgate.agent.interpreter import SHELL
from slurmgate.doctor import hangs
from slurmgate.doctor.findings import Report
from slurmgate.doctor.probe import MARKER_NAME, Fault, Probe, faults_in
from slurmgate.doctor.traits import Traits
from slurmgate.doctor.trial import STUCK_S, TIME_LIMIT_S, NoAnswer, Trial, is_stuck
from slurmgate.doctor.wants import Wants
from slurmgate.driver.workdir.folder import Places
from slurmgate.hosts.host import Host, Unreachable
from slurmgate.interrupt import Abandoned, Interrupt
from slurmgate.model.config import Pool
from slurmgate.outdir.layout import OutFolder

HERE = "this machine"


@dataclass(frozen=True)
class Visit:
    """What the checks of all pools share."""

    suite_folder: Path
    out: Path
    wait_s: float
    interrupt: Interrupt
    report: Report
    wants: Mapping[str, Wants]  # by pool


def node_topics(pool: Pool) -> list[str]:
    return ["work folder", "python", *(["container"] if pool["container"] else [])]


class NodeChecks:
    def __init__(
        self, visit: Visit, pool: Pool, hosts: Mapping[str, Host], overlooks_gpus: bool = False
    ) -> None:
        self._visit = visit
        self._report = visit.report
        self._pool = pool
        (self._host_name, self._host), *self._other_hosts = hosts.items()
        name = f"slurmgate-doctor-{os.urandom(4).hex()}"
        places = Places(pool, OutFolder(visit.out), name, **self._host.describe())
        self._work = posixpath.dirname(places.root)
        starts_in = visit.suite_folder if places.in_place else None
        self._probe = Probe(pool, f"{self._work}/{name}", places.python, starts_in)
        self._script = f"{self._probe.folder}/probe.sh"
        wants = visit.wants[pool["name"]]
        cache = posixpath.join(starts_in or self._probe.folder, wants.image_cache or places.image_cache)
        self._traits = Traits(self._work, pool["container"], wants.container_options, cache, overlooks_gpus)
        for where, host in hosts.items():
            host.on_overdue = partial(hangs.give_up_after, folder=f"{self._work} on {where}")

    def run(self) -> None:
        try:
            self._run()
        except hangs.Hung as hang:
            self._report.fail("work folder", str(hang), hangs.REMEDY)

    def _run(self) -> None:
        with self._tidying_up():
            if not self._prepare():
                self._report.skip(node_topics(self._pool)[1:], "there is no work folder")
            elif self._pool["scheduler"] == "local":
                code = self._host.run([*SHELL, self._script], TIME_LIMIT_S).code
                self._conclude(HERE, faults_in(code), f"the check ended with exit code {code}")
            else:
                self._on_a_node()
                self._on_other_logins()

    def _prepare(self) -> bool:
        script = os.fsencode(self._probe.script(self._traits.script()))
        try:
            self._host.write({self._script: script, f"{self._probe.folder}/{MARKER_NAME}": b""})
        except OSError as error:
            text = f"{self._host_name} cannot write to {self._work}: {error.strerror}"
            key = "the pool's `workdir`" if self._pool["workdir"] or self._pool["ssh"] else "--out"
            self._report.fail("work folder", text, f"set {key} to a folder of yours that has room")
            return False
        return True

    def _on_a_node(self) -> None:
        trial = Trial(self._host, self._pool, self._visit.wait_s, self._visit.interrupt, self._report)
        self._host.existing([self._probe.answer])  # As a driver looks too early, which a share may remember.
        outcome = trial.run(self._probe.folder, self._script)
        if not isinstance(outcome, NoAnswer) and is_stuck(outcome):
            text = f"job {outcome.job.id} was stuck on {outcome.nodes} for {STUCK_S} s"
            remedy = f"a file system may hang there: try `ls {self._work}` in a job, and tell the site"
            self._report.fail("job", text, remedy)
            self._report.skip(node_topics(self._pool), "the job did not finish")
        elif not isinstance(outcome, NoAnswer):
            node = outcome.nodes or "no node"
            faults = faults_in(outcome.exit_code) if outcome.state in ("COMPLETED", "FAILED") else None
            if faults is not None:
                self._report.ok("job", f"{outcome.job.id} ran on {node}")
            self._conclude(node, faults, f"job {outcome.job.id} ended {outcome.state} on {node}")
        elif outcome.remedy:
            self._report.fail("job", outcome.reason, outcome.remedy)
            self._report.skip(node_topics(self._pool), "no job ran")
        else:
            self._report.skip(["job"], outcome.reason)
            self._report.skip(node_topics(self._pool), "no job ran; try again later, or raise --wait")

    def _conclude(self, node: str, faults: Fault | None, ending: str) -> None:
        if faults is None:
            self._report.fail("job", ending, "try again; if it recurs, show this line to the site")
            self._report.skip(node_topics(self._pool), "the job did not finish")
            return
        written = not faults & (Fault.UNSEEN | Fault.READ_ONLY)
        answer, late_s = self._await_file(self._host, self._probe.answer) if written else (None, 0)
        for finding in self._probe.findings(node, faults, answer):
            self._report.add(finding)
        if answer and late_s:
            self._report.add(self._probe.lateness(node, late_s))
        for finding in self._traits.findings(node, answer or "", self._host):
            self._report.add(finding)

    def _on_other_logins(self) -> None:
        for name, host in self._other_hosts:
            if self._await_file(host, self._script)[0] is None:
                remedy = "failover needs a `workdir` that all login hosts share; else name one host in `ssh`"
                self._report.fail("work folder", f"{name} does not see {self._work}", remedy)

    def _await_file(self, host: Host, path: str) -> tuple[str | None, float]:
        """With how late it was, for one who refreshes it as a driver does."""
        began, late_s = time.monotonic(), 0.0
        while True:
            host.refresh([path])
            if content := host.read_whole([path])[0]:
                return os.fsdecode(content), late_s
            if late_s > self._pool["file_wait_s"]:
                return None, late_s
            if self._visit.interrupt.wait(0.2):
                raise Abandoned("read")
            late_s = time.monotonic() - began

    @contextmanager
    def _tidying_up(self) -> Iterator[None]:
        folder = self._probe.folder
        parents = [str(parent) for parent in PurePosixPath(folder).parents]
        existing = self._host.existing(parents)
        try:
            yield
        finally:
            try:
                self._host.remove([folder])
                self._host.remove_if_empty(parent for parent in parents if parent not in existing)
            except (Unreachable, Abandoned, OSError, hangs.Hung):
                self._report.warn("clean-up", f"{folder} may be left on {self._host_name}", "delete it")
