"""Ways to damage a file, and a run that is caught between its jobs' end and its verdict."""

import json
import shutil

from support.healthy_results import HEALTHY
from support.project import HOLD, wait_for

# It leaves what each tool would, and answers its cases.
WORK = f"""{HOLD}
cp -r healthy/out/. "$SLURMGATE_OUT"
cat healthy/run.log
cat healthy/results/* >> "$SLURMGATE_RESULTS"
answer='s/, "case":.*/, "status": "ok", "metrics": {{"answer": 1}}}}/'
[ -z "$SLURMGATE_CASES" ] || sed "$answer" "$SLURMGATE_CASES" >> "$SLURMGATE_RESULTS"
"""


def every_format(project):
    """Writes `work.sh`, and returns the keys of a job that reads and checks all that it leaves."""
    metrics, checks = [], []
    for name, example in HEALTHY.items():
        if example.cases:  # The driver names the cases.
            continue
        for file, content in example.files.items():
            path = project.folder / "healthy" / file.replace("out/", f"out/{name}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        for source in example.metrics:
            place = {"file": f"{name}/{source['file']}"} if "file" in source else {}
            metrics.append(source | place | ({"labels": {"example": name}} if example.checks else {}))
        if example.metrics:
            checks += [check | {"where": {"example": name}} for check in example.checks]
        else:
            [check] = example.checks
            checks += [check | {"where": {"rank": rank}, "count": 3} for rank in range(3)]
    project.write("work.sh", WORK)
    return {"metrics": metrics, "checks": checks}


def damage_file(path, chance, ways=("drop", "empty", "cut", "row")):
    """More than a last newline is always lost. Returns what was done."""
    content, way = path.read_bytes(), chance.choice(ways)
    rows = content.splitlines(keepends=True)
    at = chance.randrange(max(1, len(rows) if way == "row" else len(content.rstrip())))
    if way == "drop":
        path.unlink()
    else:
        path.write_bytes(
            {"empty": b"", "cut": content[:at], "row": b"".join(rows[:at] + rows[at + 1 :])}[way]
        )
    return f"{way} {path} at {at}"


class Caught:
    """The driver is killed while the jobs hold, and they end without it."""

    def __init__(self, project, command, shards):
        self.project, self._command = project, command
        self._folders = [project.out, *([project.workdir] if project.kind == "ssh" else [])]
        running = project.start(*command)
        wait_for(lambda: self._submitted() == shards or running.process.poll() is not None, "the submissions")
        assert running.process.poll() is None, running.stderr
        running.kill()
        project.release()
        if project.cluster:
            project.await_empty_queue()
        if project.kind == "local" or self.files("**/try-1/submit.log"):
            wait_for(lambda: len([*project.out.glob("work/signals/*.done")]) >= shards, "the agent's end")
        for folder in self._folders:
            shutil.copytree(folder, folder.with_suffix(".kept"), symlinks=True)

    def files(self, *globs):
        """Those on the cluster's side that have something to lose."""
        found = {path for glob in globs for path in self._folders[-1].glob(glob)}
        return sorted(path for path in found if path.is_file() and path.read_bytes().strip())

    def rewind(self):
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(folder.with_suffix(".kept"), folder, symlinks=True)

    def resume(self):
        return self.project.call(*self._command)

    def _submitted(self):
        ledger = self.project.out / "ledger.jsonl"
        entries = (
            [json.loads(line) for line in ledger.read_text().split("\n")[:-1]] if ledger.exists() else []
        )
        names = {entry["name"] for entry in entries if entry["kind"] == "submitted"}
        return sum(
            len(entry["tries"]) for entry in entries if entry["kind"] == "intent" and entry["name"] in names
        )
