"""Lays out a batch as the driver does, and runs the real agent on it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import slurmgate.agent
from slurmgate.agent.secrets.sealing import seal

START = Path(slurmgate.agent.__file__).with_name("start.py")
AGENT_PYTHON = os.environ.get("AGENT_PYTHON", sys.executable)  # nodes may have an older one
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
        self.argv = [AGENT_PYTHON, "-I", "-S", str(START), str(self.batch), "1"]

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


# Answers 200, or 503 on /loading, until it is asked for /quit.
SERVER = """$PYTHON -IS -c '
import os, socket
listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
print("listening on", os.environ["PORT"], flush=True)
request = b""
while b"/quit" not in request:
    with listener.accept()[0] as client, client.makefile("rb") as lines:
        request = b"".join(iter(lambda: lines.readline().strip(), b""))
        if request:
            status = b"503 Wait" if b"/loading" in request else b"200 OK"
            client.sendall(b"HTTP/1.0 %s\\r\\n\\r\\n" % status)
'"""


def fetch(host, port, path="/"):
    return f"exec 3<>/dev/tcp/{host}/{port}; printf 'GET {path} HTTP/1.0\\r\\n\\r\\n' >&3; head -1 <&3"


# Does with each case what the case says.
CASE_SERVER = r"""
: >"$SLURMGATE_RESULTS"
answer() { echo "{\"id\": \"$1\", \"status\": \"$2\", \"metrics\": {\"us\": 1.5}}" >>"$SLURMGATE_RESULTS"; }
while IFS='"' read -r _ _ _ id _ _ _ action _; do
  case $action in
    crash) kill -SEGV $$ ;;
    torn) printf '{"id": "' >>"$SLURMGATE_RESULTS"; kill -SEGV $$ ;;
    hang) sleep 300 ;;
    skip) ;;
    leave) exit 0 ;;
    twice) answer "$id" ok; answer "$id" error ;;
    stranger) answer "$id" ok; answer 999 ok ;;
    *) answer "$id" "$action" ;;
  esac
done <"$SLURMGATE_CASES"
"""


def with_cases(root, *cases, before="", after="", timeout_s=None, startup_s=30, tasks=None, **more):
    rules = {"step": "run", "timeout_s": timeout_s, "startup_s": startup_s}
    script = f"ulimit -c 0; echo started\n{before}\n{CASE_SERVER}{after}"
    job = Try(root, step(script, tasks=tasks), cases=rules, **more)
    lines = (json.dumps({"id": str(at), "case": case}) + "\n" for at, case in enumerate(cases))
    (job.folder / "cases.jsonl").write_text("".join(lines))
    return job


def answers(job):
    return {answer["id"]: answer for answer in map(json.loads, job.text("answers.jsonl").split("\n")[:-1])}
