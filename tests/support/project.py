"""A user's project in a temporary folder, driven through the real command."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import textwrap
import time
from dataclasses import dataclass

from support import warm

PATIENCE_S = 120
# Workloads leave a line in $MARKS each time they run, and can be held until the test lets them go.
MARK = 'echo "$SLURMGATE_SHARD $SLURMGATE_TRY" >> "$MARKS"'
HOLD = 'until [ -e "$GATE" ]; do sleep 0.1; done'


def wait_for(condition, what="the condition", patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str

    def expect(self, code):
        assert self.code == code, self.stdout + self.stderr
        return self


class Running:
    def __init__(self, argv, folder, env, streams):
        self._streams = [streams.with_suffix(".stdout"), streams.with_suffix(".stderr")]
        self.process = warm.start(argv, folder, env, *self._streams)

    @property
    def stderr(self):
        return self._streams[1].read_text(errors="replace")

    def wait(self):
        try:
            code = self.process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the command does not end:\n{self.stderr}") from None
        return Finished(code, self._streams[0].read_text(errors="replace"), self.stderr)

    def signal(self, number):
        """To the whole group, as terminals and GitLab do."""
        os.killpg(self.process.pid, number)
        return self.wait()

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)


class Project:
    def __init__(self, root, pool="local", cluster=None):
        self.root, self.kind, self.cluster = root, pool, cluster
        self.folder, self.out, self.workdir = root / "project", root / "out", root / "workdir"
        self.marks_file, self.gate, self.bin = root / "marks", root / "gate", root / "bin"
        for folder in (self.folder, self.bin):
            folder.mkdir(parents=True)
        self.env = {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}", "SLURMGATE_PROJECT": str(root)}
        self.prefix = []  # what the command runs under
        self._started = []

    def suite(self, jobs, **pool):
        """`jobs` is YAML; the keywords are the pool's."""
        pool = {"env": {"MARKS": str(self.marks_file), "GATE": str(self.gate)}, **pool}
        if self.kind == "local":
            pool["scheduler"] = "local"
        if self.kind == "ssh":
            options = ["-F", str(self.cluster.ssh_config)]
            pool = {"ssh": ["login", "login2"], "ssh_options": options, "workdir": str(self.workdir), **pool}
        body = textwrap.indent(textwrap.dedent(jobs), "  ")
        self.write("slurmgate.yaml", f"pools:\n  test: {json.dumps(pool)}\njobs:\n{body}\n")

    def job(self, run, pool=None, **keys):
        self.suite(f"one: {json.dumps({'run': run, **keys})}", **(pool or {}))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def wrap(self, command, script):
        """Puts a script ahead of the command on PATH. In it, `real` is the command itself."""
        real = shlex.quote(shutil.which(command))
        path = self.bin / command
        header = f'#!/bin/bash\nREAL={real}\nreal() {{ $REAL "$@"; }}\nSTATE={shlex.quote(str(self.bin))}\n'
        path.write_text(header + textwrap.dedent(script))
        path.chmod(0o755)

    def count_calls(self, *commands):
        """Returns a function that lists the calls made so far."""
        log = self.bin / "calls"
        log.touch()
        for command in commands:
            self.wrap(command, f'echo {command} "$@" >> "$STATE/calls"; exec $REAL "$@"')
        return lambda: log.read_text().splitlines()

    def start(self, *arguments, env=None):
        argv = [*self.prefix, *warm.COMMAND, *map(str, arguments)]
        streams = self.root / f"command-{len(self._started)}"
        self._started.append(Running(argv, self.folder, {**os.environ, **self.env, **(env or {})}, streams))
        return self._started[-1]

    def call(self, *arguments, env=None):
        return self.start(*arguments, env=env).wait()

    def start_run(self, *arguments, env=None):
        return self.start("run", "--out", self.out, *arguments, env=env)

    def run(self, *arguments, env=None):
        return self.start_run(*arguments, env=env).wait()

    def records(self, out=None):
        paths = sorted((out or self.out).rglob("job_event.json"))
        return [json.loads(path.read_text()) for path in paths]

    @property
    def record(self):
        [record] = self.records()
        return record

    @property
    def error(self):
        return self.record["error"]

    def beside_record(self, name):
        [path] = self.out.glob(f"shards/*/attempt-*/{name}")
        return path

    @property
    def marks(self):
        return sorted(self.marks_file.read_text().splitlines()) if self.marks_file.exists() else []

    def await_marks(self, count):
        wait_for(lambda: len(self.marks) >= count, f"{count} workloads to start")

    def await_job(self):
        return wait_for(self.cluster.live_jobs, "a job")[0]

    def release_held_jobs(self):
        held = self.cluster.run("squeue", "--noheader", "--states=PENDING", "--format=%F").split()
        self.cluster.run("scontrol", "release", ",".join(held))

    def await_empty_queue(self):
        wait_for(lambda: not self.cluster.live_jobs(), "the queue to empty")

    def release(self):
        self.gate.touch()

    def close(self):
        self.release()
        for running in self._started:
            running.kill()
