"""The checks that need the work folder, and a job to look at it from a node."""

import os
import posixpath
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from slurmgate.doctor.findings import Report
from slurmgate.doctor.probe import MARKER_NAME, Fault, Probe, faults_in
from slurmgate.doctor.trial import TIME_LIMIT_S, NoAnswer, Trial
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


def node_topics(pool: Pool) -> list[str]:
    return ["work folder", "python", *(["container"] if pool["container"] else [])]


class NodeChecks:
    def __init__(self, visit: Visit, pool: Pool, hosts: Mapping[str, Host]) -> None:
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

    def run(self) -> None:
        with self._tidying_up():
            if not self._prepare():
                self._report.skip(node_topics(self._pool)[1:], "there is no work folder")
            elif self._pool["scheduler"] == "local":
                code = self._host.run(["/bin/sh", self._script], TIME_LIMIT_S).code
                self._conclude(HERE, faults_in(code), f"the check ended with exit code {code}")
            else:
                self._on_a_node()
                self._on_other_logins()

    def _prepare(self) -> bool:
        script = os.fsencode(self._probe.script())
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
        outcome = trial.run(self._probe.folder, self._script)
        if not isinstance(outcome, NoAnswer):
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
        answer = self._await_file(self._host, self._probe.answer) if written else None
        for finding in self._probe.findings(node, faults, answer):
            self._report.add(finding)

    def _on_other_logins(self) -> None:
        for name, host in self._other_hosts:
            if self._await_file(host, self._script) is None:
                remedy = "failover needs a `workdir` that all login hosts share; else name one host in `ssh`"
                self._report.fail("work folder", f"{name} does not see {self._work}", remedy)

    def _await_file(self, host: Host, path: str) -> str | None:
        deadline = time.monotonic() + self._probe.file_wait_s
        while not (content := host.read_whole([path])[0]):
            if time.monotonic() > deadline:
                return None
            if self._visit.interrupt.wait(0.2):
                raise Abandoned("read")
        return os.fsdecode(content)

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
            except (Unreachable, Abandoned, OSError):
                self._report.warn("clean-up", f"{folder} may be left on {self._host_name}", "delete it")
