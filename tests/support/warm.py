"""Starts slurmgate as a fork of a Python that has imported it, since imports are most of a short command.

It still has a process, a session, streams and an environment of its own. COLD_STARTS=1 turns this off.
"""

import atexit
import gc
import itertools
import json
import os
import runpy
import signal
import subprocess
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path

COMMAND = [sys.executable, "-m", "slurmgate"]
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "COVERAGE_")
_IMPORTED = (
    *("cli.main", "cli.commands.running.run", "cli.driving", "flows.suite", "flows.changes.reuse"),
    *("driver.finish.handover", "schedulers.slurm.scheduler", "reports.console", "reports.publish"),
)
_SUITE = Path(__file__).parents[2] / "examples/quickstart/slurmgate.yaml"
# Two parents take turns, so that a run and its resume hash differently, as two Pythons do.
_turns = itertools.cycle(range(2))


def start(argv, folder, env, stdout, stderr):
    """Like Popen in a new session, with paths for the streams."""
    if argv[:3] == COMMAND and not os.environ.get("COLD_STARTS"):
        parent, its_env = _parent(next(_turns))
        if _at_start(env) == its_env:
            return _Forked(parent, argv[3:], folder, env, stdout, stderr)
    with stdout.open("wb") as out, stderr.open("wb") as err:
        return subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )


def _at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


@cache
def _parent(turn):
    """It ends when its input does."""
    argv = [sys.executable, __file__]
    parent = subprocess.Popen(argv, cwd="/", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)
    atexit.register(parent.communicate)
    return parent, _at_start(os.environ)


class _Forked:
    def __init__(self, parent, arguments, folder, env, stdout, stderr):
        self._arguments, self._notes = arguments, stdout.with_suffix(".process")
        self._notes.write_text("")
        request = [arguments, folder, env, stdout, stderr, self._notes]
        parent.stdin.write(json.dumps(request, default=os.fspath).encode() + b"\n")
        while not (noted := self._noted()):
            assert parent.poll() is None, "the parent of the commands has died"
            time.sleep(0.005)
        self.pid = noted[0]

    def _noted(self):
        """Its id, and then its exit code."""
        return [int(line) for line in self._notes.read_text().split("\n")[:-1]]

    def poll(self):
        return next(iter(self._noted()[1:]), None)

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self._arguments, timeout)
            time.sleep(0.02)
        return code


def _note(path, number):
    with open(path, "a") as file:
        file.write(f"{number}\n")


def _serve():
    """Returns only in a command's process, with its request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request = json.loads(line)
        if not (pid := os.fork()):
            return request
        try:
            _note(request[-1], os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os._exit(0)


def _become(arguments, folder, env, stdout, stderr, notes):
    os.setsid()
    for number, (path, mode) in enumerate([(os.devnull, "rb"), (stdout, "wb"), (stderr, "wb")]):
        with open(path, mode) as stream:
            os.dup2(stream.fileno(), number)
    _note(notes, os.getpid())
    os.chdir(folder)
    own = _at_start(os.environ)  # Python may have set LC_CTYPE.
    os.environ.clear()
    os.environ.update(env | own)
    sys.argv[1:] = arguments
    sys.path.insert(0, folder)
    runpy.run_module("slurmgate", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    del sys.path[0]  # This folder's modules would hide others.
    for module in _IMPORTED:
        import_module(f"slurmgate.{module}")
    import_module("slurmgate.suite.loader").load_suite(_SUITE)  # builds the validators
    import_module("slurmgate.reports.html.page").compile_templates()
    gc.freeze()
    _become(*_serve())
