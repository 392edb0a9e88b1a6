"""Which variables and files make a call another one."""

import subprocess

import pytest

from slurmgate.flows import single, suite
from slurmgate.flows.inputs import Inputs
from slurmgate.flows.options import Options
from slurmgate.model.config import default_pool
from slurmgate.plan.manifest import read_manifest

PACKAGES = ".venv/lib/python3/site-packages"


@pytest.fixture
def write(tmp_path):
    def write(name, text="a"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    write(".gitignore", "build/\n.venv/\nnode_modules/\n.env\n*.log\n")
    write("ci/slurmgate.yaml")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    return write


@pytest.fixture
def look(tmp_path, write):
    def look(text="", **environ):
        inputs = Inputs(environ, frozenset(), text, True, False, tmp_path / "ci", [], True, [])
        assert inputs.snapshot["files"]
        return inputs

    return look


def excuses(before, now, made=None):
    return [found.excuse for found in now.differences(before.snapshot, [], made or {})]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("src/model.c", [None]),
        ("ci/.env", [None]),
        ("build/kernels.so", [None]),
        ("ci/build/checkpoint", ["job"]),
        (f"{PACKAGES}/torch-2.dist-info/RECORD", ["job"]),
        ("node_modules/.package-lock.json", ["job"]),
        (f"{PACKAGES}/torch/nn.py", []),
        ("node_modules/left-pad/index.js", []),
        ("ci/console.log", []),
    ],
)
def test_a_pool_that_works_in_place_sees_the_whole_checkout(write, look, name, expected):
    write(name)
    before = look()
    write(name, "b")
    assert excuses(before, look()) == expected


def test_what_the_jobs_made_counts_once_it_changes_again(write, look):
    before = look()
    write("ci/build/bench")
    outputs, made = before.written(before.snapshot, {})
    assert (outputs, excuses(before, look(), made)) == ([], [])
    write("ci/build/bench", "rebuilt")
    assert excuses(before, look(), made) == ["job"]


@pytest.mark.parametrize(("name", "excuse"), [("SSH_HOST", None), ("SLURM_QOS", None), ("TMPDIR", "shell")])
def test_a_variable_counts_where_it_is_named_whatever_it_is_called(look, name, excuse):
    assert excuses(look(**{name: "a"}), look(**{name: "b"})) == []
    one, other = (look(f"${name}", **{name: value}) for value in "ab")
    assert excuses(one, other) == [excuse]
    # A retry in a new shell must find the jobs of its earlier attempt.
    assert (one.settings(only_named=True) == other.settings(only_named=True)) == bool(excuse)


def test_first_calls_into_one_folder_join_one_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options, looked = Options({}, out=tmp_path / "out"), []
    with monkeypatch.context() as before_either_writes:
        before_either_writes.setattr(single, "slurm_pool", lambda _: default_pool("slurm", "slurm"))
        before_either_writes.setattr(single, "join_run", lambda work, _: work)
        before_either_writes.setattr(single, "conduct", lambda work, _: looked.append(work))
        single.submit_script(["--wrap", "true"], 0, options)
        single.watch_job("7", False, options)
    joined = [single.join_run(work, options) for work in looked]
    manifest = read_manifest(tmp_path / "out/manifest.json")
    assert len(manifest["shards"]) == 2
    assert {work.identity.run_id for work in joined} == {manifest["run_id"]}


@pytest.mark.parametrize(
    ("job", "name", "counts"),
    [
        ("""run: 'bash "$TOOLS/a.sh"' """, "tools/a.sh", True),
        ("""run: 'bash "$TOOLS"/a.sh' """, "tools/a.sh", True),
        ("run: bash ~/tools/a.sh", "tools/a.sh", True),
        ("""run: 'bash "../my tools/a.sh"' """, "my tools/a.sh", True),
        ("run: bash $which.sh, matrix: {which: [a, b]}", "ci/b.sh", True),
        ("run: bash $MY_TOKEN/a.sh, secrets: [MY_TOKEN]", "private-folder/a.sh", False),
        ("run: bash a.sh", "ci/b.sh", False),
        ("run: bash a.sh, checks: [{metric: v, baseline: base.json}]", "ci/base.json", True),
    ],
)
def test_files_that_count_though_they_are_not_staged(tmp_path, write, job, name, counts):
    pool = f"{{workdir: {tmp_path}/work, stage: ['*.txt']}}"
    write("ci/slurmgate.yaml", f"pools: {{p: {pool}}}\njobs: {{j: {{{job}}}}}\n")
    environ = {"HOME": str(tmp_path), "TOOLS": f"{tmp_path}/tools", "MY_TOKEN": f"{tmp_path}/private-folder"}

    def look(value):
        write(name, f'{{"schema_version": 1, "entries": [{{"metric": "v", "value": {value}}}]}}')
        inputs = suite.plan_work(tmp_path / "ci/slurmgate.yaml", Options(environ)).call.inputs
        assert inputs.snapshot["whole"]
        return inputs

    assert excuses(look(50), look(100)) == [None] * counts
