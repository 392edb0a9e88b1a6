"""What each release stored opens whole, and a run that it began resumes."""

import json
from pathlib import Path

import pytest
from released.store import project_in, unpack


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def project(request, tmp_path):
    project = project_in(tmp_path)
    unpack(request.param, tmp_path)
    yield project
    project.close()


def test_its_records_open_with_every_field(project):
    stored = project.records(project.root / "finished")
    listed = [
        json.loads(line) for line in project.call("events", "../finished").expect(0).stdout.splitlines()
    ]
    assert sorted(listed, key=lambda record: record["shard"]) == stored
    project.call(
        "summarize",
        "--manifest",
        "../finished/manifest.json",
        "--artifacts",
        "../finished",
        "--out",
        "../report",
    ).expect(1)
    summed = [json.loads(line) for line in (project.root / "report/events.jsonl").read_text().splitlines()]
    for before, after in zip(stored, sorted(summed, key=lambda record: record["shard"]), strict=True):
        assert after.items() >= before.items()
    assert [len(record["tries"]) for record in stored if record["outcome"] == "success"] == [1, 1, 2]
    assert project.call("status", "../finished").stdout.count(" passed") >= 3


def test_its_manifest_is_executed_against_its_history(project):
    shard = json.loads((project.root / "manifest.json").read_text())["shards"][0]["id"]
    flags = ["--manifest", "../manifest.json", "--shard", shard, "--history", "../history"]
    for speed, code in (("100", 0), ("90", 1)):
        project.call("execute", *flags, "--out", f"../{speed}", env={"SPEED": speed}).expect(code)
        [[check]] = (record["checks"] for record in project.records(project.root / speed))
        assert (check["history_runs"], check["expect"]) == (6, 100)


def test_its_baseline_file_still_judges(project):
    keys = {
        "metrics": [{"regex": r"speed=(?P<speed>\d+)"}],
        "checks": [{"metric": "speed", "baseline": "baseline.json"}],
    }
    project.suite(f"bench: {json.dumps({'run': 'echo speed=$((100 / n))', 'matrix': {'n': [1, 2]}, **keys})}")
    project.call("run", "--out", "../new").expect(1)
    checks = [check for record in project.records(project.root / "new") for check in record["checks"]]
    assert [(check["expect"], check["passed"]) for check in checks] == [(100, True), (100, False)]


def test_a_run_that_it_began_resumes_and_runs_nothing_twice(project):
    assert (len(project.marks), len(project.records())) == (2, 1)
    project.run().expect(0)
    assert len(project.marks) == len(set(project.marks)) == len(project.records()) == 3
