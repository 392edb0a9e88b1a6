"""Has a release write what users keep, and stores that for `test_released.py`.

git worktree add /tmp/release COMMIT
PYTHONPATH=tests python tests/released/store.py /tmp/release/src tests/released/COMMIT.json
"""

import base64
import json
import os
import sys
import tempfile
from pathlib import Path

from support.project import HOLD, MARK, Project, wait_for

ROOT = "@ROOT@"
SUITE = """
    bench:
      matrix: {n: [1, 2]}
      run: echo speed=${SPEED:-100}
      metrics: [{regex: 'speed=(?P<speed>\\d+)', better: higher}]
      checks: [{metric: speed, regression: 3%}]
    flaky:
      retry: {wait: 0s}
      run: "[ $SLURMGATE_TRY = 2 ] || { echo 'OSError: Stale file handle'; exit 1; }"
    broken: {run: exit 6}
"""
HELD = {"run": f'{MARK}; [ "$n" != 2 ] || {HOLD}', "matrix": {"n": [1, 2, 3]}, "exclusive": True}
# The suite names no path, so that its digest is the same wherever it is unpacked.
POOL = {"env": {"MARKS": "../marks", "GATE": "../gate"}}


def project_in(root):
    project = Project(root)
    project.env["SLURMGATE_PROJECT"] = "released"
    return project


def unpack(stored, root):
    for name, content in json.loads(stored.read_text()).items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        path.write_bytes(content.replace(ROOT, str(root)).encode() if is_text else base64.b64decode(*content))


def write(project):
    project.suite(SUITE, **POOL)
    (project.folder / "slurmgate.yaml").rename(project.folder / "nightly.yaml")
    for run in range(6):
        out = project.root / ("finished" if run == 5 else f"unkept-{run}")
        project.call(
            "run", "nightly.yaml", "--run-id", run, "--out", out, "--history", "../history", "--record"
        ).expect(1)
    project.call("plan", "nightly.yaml", "--run-id", "6", "--manifest", "../manifest.json").expect(0)
    project.call("baseline", "../finished", "--select", "bench", "--metric", "speed").expect(0)
    # Killed with one shard recorded, one that then ends unseen, and one not yet submitted.
    project.job(pool=POOL, **HELD)
    running = project.start_run()
    project.await_marks(2)
    running.kill()
    project.release()
    wait_for(lambda: any(project.out.glob("work/signals/*.done")))


def pack(root):
    stored = {}
    for path in sorted(filter(Path.is_file, root.rglob("*"))):
        name, data = str(path.relative_to(root)), path.read_bytes()
        if not any(
            part in name for part in ("unkept-", "command-", "/agent-", ".html", ".md", ".xml", "sitrep")
        ):
            try:
                text = (
                    data.decode()
                    .replace(str(root), ROOT)
                    .replace(os.path.realpath(sys.executable), "python3")
                )
                stored[name] = text.replace(os.path.expanduser("~") + "/", "/home/ci/").replace(
                    f'"{os.uname().nodename}"', '"runner"'
                )
            except UnicodeDecodeError:
                stored[name] = [base64.b64encode(data).decode()]
    return stored


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = project_in(Path(folder))
        project.env["PYTHONPATH"] = sys.argv[1]
        write(project)
        Path(sys.argv[2]).write_text(json.dumps(pack(project.root), indent=0) + "\n")
