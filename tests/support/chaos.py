"""Runs sweeps on a real cluster while killing things at random moments, and checks the promises.

PYTHONPATH=tests python -m support.chaos --faults 200 --seed 1
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from support.cluster import start_cluster
from support.project import Project, wait_for

from slurmgate.lab.cluster import LabError
from slurmgate.lab.layout import NODES

CONF = "MessageTimeout=3\nSlurmdTimeout=10\n"
SHARDS = 10
# The lock fails if another try of the shard still lives.
WORKLOAD = """
exec 9> "$MARKS.$SLURMGATE_SHARD"
flock -n 9 || echo "overlap $SLURMGATE_SHARD" >> "$MARKS"
echo "start $SLURMGATE_OUT" >> "$MARKS"
sleep $((1 + n % 4))
echo "n=$n"
echo "end $SLURMGATE_SHARD" >> "$MARKS"
exit $((n % 5 == 4 ? 6 : 0))
"""


@dataclass
class Tally:
    faults: Counter = field(default_factory=Counter)
    rounds: int = 0
    shards: int = 0
    tries: int = 0
    in_arrays: int = 0
    in_shared_jobs: int = 0


class Round:
    def __init__(self, root, cluster, chance, tally):
        self.cluster, self.chance, self.tally = cluster, chance, tally
        self.project = Project(root, chance.choice(["slurm", "ssh"]), cluster)
        self.project.env |= cluster.env
        self.project.wrap("ssh", 'echo $$ > $STATE/ssh.pid; exec $REAL "$@"')
        pool = {"arrays": chance.random() < 0.7, "max_jobs": chance.choice([3, 6, 20]), "file_wait": "5s"}
        self.shares = tally.rounds % 3 == 2
        self.project.job(
            WORKLOAD,
            pool=pool,
            matrix={"n": list(range(SHARDS))},
            gpus=4,
            retry={"max": 20, "wait": "0s"},
            metrics=[{"regex": r"n=(?P<n>\d+)"}],
            **({"share": {"axes": ["n"], "max": chance.choice([3, 5])}} if self.shares else {}),
        )
        self.driver = None
        self.repairs = []
        self.controller_lost_state = False

    def play(self, most_faults):
        self.driver = self.project.start_run()
        for _ in range(most_faults):
            time.sleep(self.chance.expovariate(1 / 1.0))
            self._repair(time.monotonic())
            if self.driver.process.poll() is not None:
                break
            self._strike()
        while self.repairs:
            time.sleep(0.1)
            self._repair(time.monotonic())
        self._check(self._finish())

    def _strike(self):
        faults = [self.kill_driver] * 4 + [self.kill_controller, self.freeze_controller, self.kill_accounting]
        faults += [self.kill_node, self.set_node_down, self.preempt]
        if self.project.kind == "ssh":
            faults += [self.cut_ssh, self.cut_ssh, self.kill_login_host]
        fault = self.chance.choice(faults)
        with contextlib.suppress(LabError, FileNotFoundError, ProcessLookupError):  # It is down already.
            fault()
            self.tally.faults[fault.__name__] += 1

    def kill_driver(self):
        self.driver.kill()
        self.driver = self.project.start_run()

    def cut_ssh(self):
        pid = int((self.project.bin / "ssh.pid").read_text() or os.getpid())
        if Path(f"/proc/{pid}/stat").read_text().split()[3] != str(self.driver.process.pid):
            raise ProcessLookupError(pid)
        os.kill(pid, signal.SIGKILL)

    def kill_login_host(self):
        self._kill(self.chance.choice(["sshd", "sshd2"]), 5)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            self.cut_ssh()

    def kill_controller(self):
        self._kill("slurmctld", 5)
        self.controller_lost_state = True

    def freeze_controller(self):
        pid = self.cluster.pid("slurmctld")
        os.kill(pid, signal.SIGSTOP)
        self._later(6, lambda: os.kill(pid, signal.SIGCONT))

    def kill_accounting(self):
        self._kill("slurmdbd", 8)

    def kill_node(self):
        self._kill(self.chance.choice(NODES), 20)

    def set_node_down(self):
        node = self.chance.choice(NODES)
        self._later(4, lambda: self._resume(node))
        self.cluster.run(
            "timeout", "1", "scontrol", "update", f"nodename={node}", "state=down", "reason=chaos"
        )

    def preempt(self):
        flags = [
            "-p",
            "urgent",
            "--exclusive",
            "-w",
            self.chance.choice(NODES),
            "-J",
            "urgent",
            "--no-requeue",
        ]
        self.cluster.run("timeout", "1", "sbatch", *flags, "-o", "/dev/null", "--wrap", "true")

    def _kill(self, daemon, most_s):
        self.cluster.pid(daemon)
        self.cluster.kill(daemon)
        self._later(most_s, lambda: self.cluster.start(daemon))

    def _later(self, most_s, repair):
        self.repairs.append((time.monotonic() + self.chance.uniform(0.2, most_s), repair))

    def _repair(self, now):
        due = [repair for at, repair in self.repairs if at <= now]
        self.repairs = [(at, repair) for at, repair in self.repairs if at > now]
        for repair in due:
            try:
                repair()
            except ProcessLookupError:
                pass
            except LabError:  # The controller may need accounting to be back first.
                self._later(2, repair)

    def _resume(self, node):
        with contextlib.suppress(LabError):
            self.cluster.run("timeout", "1", "scontrol", "update", f"nodename={node}", "state=resume")

    def _finish(self):
        """A node that was set down while the controller was away is still to be brought back."""

        def ended():
            with contextlib.suppress(LabError):
                for node in set(self.cluster.run("sinfo", "-h", "-N", "-t", "down", "-o", "%N").split()):
                    self._resume(node)
            time.sleep(0.5)
            return self.driver.process.poll() is not None

        wait_for(ended, f"the driver in {self.project.root}", patience_s=400)
        if self.controller_lost_state:  # It may have come back believing that finished jobs still run.
            wait_for(lambda: not self._live_jobs(), f"the controller to catch up in {self.project.root}")
        return self.driver.wait()

    def _live_jobs(self):
        rows = self.cluster.run("squeue", "-h", "-t", "PD,R,S,CF", "-o", "%i %T %Z").splitlines()
        return [row for row in rows if f"{self.project.root}/" in row]

    def _check(self, finished):
        project, where = self.project, f"in {self.project.root}"
        records, marks = project.records(), project.marks
        assert len(records) == SHARDS, f"records are missing {where}:\n{finished.stderr}"
        for record in records:
            self._check_verdict(record, marks)
        blames = {record["error"]["blame"] for record in records if record["error"]}
        finished.expect(1 if "user" in blames else 75)
        starts = [mark for mark in marks if mark.startswith("start")]
        assert len(starts) == len(set(starts)), f"a try ran twice {where}"
        recorded = {f"{r['shard']}/attempt-1/{one['folder']}/out" for r in records for one in r["tries"]}
        assert {mark.partition("/shards/")[2] for mark in starts} <= recorded, f"a try has no record {where}"
        assert not [mark for mark in marks if mark.startswith("overlap")], f"two tries lived at once {where}"
        assert not self._live_jobs(), f"jobs were left {where}: {self._live_jobs()}"
        assert not list(project.workdir.glob("*/files-*")), f"staged files were left {where}"
        self.tally.rounds += 1
        self.tally.shards += SHARDS
        tries = [one for record in records for one in record["tries"]]
        self.tally.tries += len(tries)
        self.tally.in_shared_jobs += len(tries) * self.shares
        self.tally.in_arrays += sum("_" in (one["slurm_job_id"] or "") for one in tries)

    def _check_verdict(self, record, marks):
        error, number = record["error"], record["point"]["n"]
        context = f"{record['shard']} in {self.project.root}: {error}"
        assert all(one["error"]["blame"] == "infra" for one in record["tries"][:-1]), context
        assert f"end {record['shard']}" in marks, context
        assert (error and (error["type"], error["exit_code"])) == (
            ("JobFailed", 6) if number % 5 == 4 else None
        ), context
        assert record["metrics"][0]["value"] == number, context


def run_chaos(root, cluster, seed, faults, report=lambda tally: None):
    chance, tally = random.Random(seed), Tally()
    while (left := faults - tally.faults.total()) > 0:
        game = Round(root / f"round-{tally.rounds + 1}", cluster, chance, tally)
        try:
            game.play(min(left, 14))
        finally:
            game.project.close()
        cluster.reset()
        report(tally)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    root, cluster = Path(tempfile.mkdtemp(prefix="slurmgate-chaos-")), start_cluster(conf=CONF)
    try:
        tally = run_chaos(
            root, cluster, arguments.seed, arguments.faults, lambda so_far: print(so_far, file=sys.stderr)
        )
    finally:
        cluster.down()
    print(f"{tally.faults.total()} faults in {tally.rounds} runs: {dict(tally.faults.most_common())}")
    where = f"{tally.in_arrays} in arrays, {tally.in_shared_jobs} in shared jobs"
    print(f"{tally.shards} shards, {tally.tries} tries ({where}); no promise was broken")


if __name__ == "__main__":
    main()
