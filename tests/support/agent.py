"""Lays out a batch as the driver does, and runs the real agent on it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import slurmgate.agent
from slurmgate.agent.sealing import seal

START = Path(slurmgate.agent.__file__).with_name("start.py")
PATIENCE_S = 60


def step(run, name="run", **more):
    return {"name": name, "run": run, "tasks": None, "image": None, "time_s": None, "env": {}, **more}


def service(run, name="server", ready=None, **more):
    """`ready` is (kind, target) or (kind, target, timeout_s)."""
    if ready:
        ready = dict(zip(("kind", "target", "timeout_s"), (*ready, PATIENCE_S), strict=False))
    defaults = {"tasks": None, "image": None, "env": {}, "after": [], "role": name}
    return {
        "name": name,
        "run": run,
        "ready": ready,
        "replicas": [{"nodes": [0], "gpus": []}],
        **defaults,
        **more,
    }


def pattern(regex, file=None, blame=None):
    return {"regex": regex, "file": file, "blame": blame}


def workload(*steps, **more):
    resources = {"nodes": 1, "gpus": 0, "cpus": None, "tasks": None, "memory_mb": None, "time_s": None}
    resources.update({key: more.pop(key) for key in list(more) if key in resources}, exclusive=False)
    return {
        "resources": resources,
        "steps": [step(each) if isinstance(each, str) else each for each in steps],
        "env": {},
        **{key: [] for key in ("services", "fail_on", "probes", "srun")},
        **dict.fromkeys(("stall_s", "cases", "container", "power")),
        **more,
    }


def launch(root, **more):
    return {
        "scheduler": "local",
        "shard": "shard-1",
        "try_number": 1,
        "cwd": str(root / "cwd"),
        "signal": str(root / "signals" / "0"),
        "lease_s": None,
        "image_cache": str(root / "images"),
        "env": {},
        "script": None,
        **more,
    }


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Try:
    def __init__(self, root, *steps, secrets=None, launching=None, **more):
        self.root = root
        self.batch, self.folder, self.cwd = root / "batch", root / "attempt-1" / "try-1", root / "cwd"
        for folder in (self.batch, self.folder, self.cwd, root / "signals"):
            folder.mkdir(parents=True)
        (self.batch / "tasks").write_bytes(b"/another/try\0" + bytes(self.folder))
        (self.batch / "lease").write_text("0")
        config = {"workload": workload(*steps, **more), "launch": launch(root, **launching or {})}
        (self.folder / "config.json").write_text(json.dumps(config))
        self.env = {"PATH": os.environ["PATH"], "SLURMGATE_JOB_ID": "7", "PYTHON": sys.executable}
        if secrets:
            key, sealed = seal(json.dumps({"env": {"shard-1": secrets}, "mask": []}).encode())
            self.env["SLURMGATE_KEY"] = key
            (self.batch / "secrets").write_bytes(sealed)
        self.argv = [sys.executable, "-I", "-S", str(START), str(self.batch), "1"]

    def start(self, **options):
        with (self.folder / "slurm.log").open("ab") as log:
            options = {"stdout": log, "stderr": log, **options}
            self.process = subprocess.Popen(self.argv, env=self.env, start_new_session=True, **options)
        return self

    def finish(self):
        try:
            self.code = self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
        return self

    def run(self):
        return self.start().finish()

    def text(self, name="run.log"):
        path = self.folder / name
        return path.read_bytes().decode(errors="replace") if path.exists() else ""

    def await_text(self, text, name="run.log"):
        eventually(lambda: text in self.text(name))
        return self

    def pids(self):
        """Those that the workload wrote to `pids` in its working folder."""
        return [int(word) for word in (self.cwd / "pids").read_text().split()]

    @property
    def result(self):
        return json.loads(self.text("result.json"))

    @property
    def failure(self):
        return self.result["failure"]

    @property
    def statuses(self):
        return [each["status"] for each in self.result["steps"]]
