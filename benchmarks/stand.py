"""What the benchmarks on Slurm share: a virtual environment, a lab, and commands timed on it."""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from slurmgate.lab.cluster import bring_up
from slurmgate.lab.layout import search_path

CHECKOUT = Path(__file__).resolve().parents[1]
SLURM_COMMANDS = ("sbatch", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "sshare", "srun")


@dataclass(frozen=True)
class Outcome:
    seconds: float
    after_last_job_s: float | None  # only for jobs that sleep
    peak_mb: float
    calls: Counter  # of Slurm's commands, by the command under test
    calls_in_jobs: int
    problem: str | None  # if any, the figures do not count


def add_arguments(parser: argparse.ArgumentParser, cap_s: int) -> None:
    parser.add_argument("--venv", type=Path, help="keep the packages here, and use them again")
    parser.add_argument("--cap", type=float, default=cap_s, help="seconds after which a run is given up")
    parser.add_argument("--conf", action="append", default=[], metavar="LINE", help="add to slurm.conf")
    parser.add_argument("--port", type=int, help="the first of the lab's ten ports")


def say(text):
    print(text, file=sys.stderr, flush=True)


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def median(outcomes, figure, digits):
    if problem := next((one.problem for one in outcomes if one.problem), None):
        return problem
    values = [figure(one) for one in outcomes]
    spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.{digits}f}{spread}"


@contextlib.contextmanager
def open_stand(arguments, packages=(), conf=()):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    # /tmp, because a lab's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="slurmgate-bench-", dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        venv = _install((arguments.venv or folder / "venv").absolute(), packages)
        say("starting a lab")
        lines = "\n".join([*conf, *arguments.conf])
        lab = bring_up(folder / "lab", conf=lines, first_port=arguments.port, outlive_caller=False)
        try:
            yield Stand(folder, venv, lab, arguments.cap)
        finally:
            lab.down()


def _install(venv, packages):
    """slurmgate is installed as the peers are: from a wheel, with bytecode."""
    if not (venv / "bin" / "pip").exists():
        subprocess.run([os.path.realpath(sys.executable), "-m", "venv", venv], check=True)
    say(f"installing {', '.join(['this checkout', *packages])} into {venv}")
    done = subprocess.run(
        [venv / "bin" / "pip", "install", CHECKOUT, *packages], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return venv


class Stand:
    def __init__(self, folder, venv, lab, cap_s):
        self.folder, self.venv, self.lab, self.cap_s = folder, venv, lab, cap_s

    def versions(self, packages):
        found = distributions(path=list(map(str, self.venv.glob("lib/*/site-packages"))))
        versions = {one.name.lower().replace("_", "-"): one.version for one in found}
        installed = ", ".join(f"{name} {versions[name]}" for name in ["slurmgate", *packages])
        machine = f"{len(os.sched_getaffinity(0))} cores, {self.lab.run('sbatch', '--version').strip()}"
        return f"{machine}, Python {sys.version.split()[0]}, {installed}"

    def clear_queue(self):
        def is_empty():
            live = set(self.lab.run("squeue", "--noheader", "--format=%F").split())
            if live:
                subprocess.run(["scancel", *live], env={**self.lab.env, "PATH": search_path()})
            return not live

        self.lab.wait_until(is_empty, "the queue to empty", "slurmctld")
        self.lab.await_idle_nodes()


class Sweep:
    """A fresh folder for one run of `jobs` jobs. Job I is the line `sh job.sh I`, and leaves proof."""

    def __init__(self, stand, jobs, sleep_s=0.0, keys=()):
        """`keys` are further ones for the suite's job."""
        self.stand, self.jobs = stand, jobs
        self.folder = folder = Path(tempfile.mkdtemp(dir=stand.folder))
        self.script = folder / "job.sh"
        timed = f"sleep {sleep_s:.2f}\ndate +%s.%N >> {folder}/ended\n" if sleep_s else ""
        self.script.write_text(f'echo "$1" >> {folder}/started\n{timed}')
        for name in ("started", "ended", "calls"):
            (folder / name).touch()
        self._write_suite(keys)
        self._count_slurm_calls()
        self.environ = {
            **stand.lab.env,
            "PATH": f"{folder}/bin:{stand.venv}/bin:{search_path()}",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "LANG": "C.UTF-8",
            "JOBS": str(jobs),
            "JOB_SCRIPT": str(self.script),
        }

    def _write_suite(self, keys):
        job = {"matrix": {"i": {"range": [1, self.jobs]}}, "run": f"sh {self.script} $i", **dict(keys)}
        (self.folder / "suite").mkdir()
        (self.folder / "suite" / "slurmgate.yaml").write_text(json.dumps({"jobs": {"j": job}}))

    def lines(self, name):
        return (self.folder / name).read_text().splitlines()

    def run(self, argv, meanwhile=None):
        """`meanwhile` is called in a thread, with an event that is set when the command has exited."""
        self.stand.clear_queue()
        exited = threading.Event()
        watcher = threading.Thread(target=meanwhile, args=(exited,), daemon=True)
        watcher.start()
        began = time.time()
        code, peak_mb = self._wait(argv)
        ended = time.time()
        exited.set()
        watcher.join()
        calls = Counter(self.lines("calls"))
        in_jobs = calls.pop("in a job", 0)
        last_job = max(map(float, self.lines("ended")), default=None)
        problem = self._problem(code, ended - began)
        self.stand.clear_queue()
        return Outcome(ended - began, last_job and ended - last_job, peak_mb, calls, in_jobs, problem)

    def _wait(self, argv):
        with open(self.folder / "log", "wb") as log:
            process = subprocess.Popen(
                argv,
                cwd=self.folder,
                env=self.environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

        def kill():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        cap = threading.Timer(self.stand.cap_s, kill)
        cap.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            cap.cancel()
            kill()
        process.returncode = os.waitstatus_to_exitcode(status)
        return process.returncode, usage.ru_maxrss / 1024

    def _problem(self, code, seconds):
        started = self.lines("started")
        if seconds >= self.stand.cap_s:
            return f"over {self.stand.cap_s:g} s ({len(started)} of {self.jobs} ran)"
        if code == 0 and sorted(map(int, started)) == list(range(1, self.jobs + 1)):
            return None
        say((self.folder / "log").read_text(errors="replace")[-3000:])
        return f"failed (exit code {code}, {len(set(started))} of {self.jobs} ran, {len(started)} starts)"

    def _count_slurm_calls(self):
        """Each wrapper costs one start of sh, which is small beside the command that it counts."""
        (self.folder / "bin").mkdir()
        # Snakemake drops SLURM_CONF inside its jobs, and srun would then search DNS for a controller.
        conf = f"export SLURM_CONF={self.stand.lab.env['SLURM_CONF']}"
        for name in SLURM_COMMANDS:
            real = shlex.quote(shutil.which(name, path=search_path()))
            note = f'{{ [ "$SLURMD_NODENAME" ] && echo in a job || echo {name}; }} >> {self.folder}/calls'
            wrapper = self.folder / "bin" / name
            wrapper.write_text(f'#!/bin/sh\n{conf}\n{note}\nexec {real} "$@"\n')
            wrapper.chmod(0o755)
