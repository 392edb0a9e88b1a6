"""`--changed-since` keeps what a change may affect, and nothing else."""

import json
import os

import pytest
from support.changing import LOCAL, name_of
from support.commits import commit, git
from support.project import Project

from slurmgate.errors import InputError
from slurmgate.flows.options import Options
from slurmgate.flows.suite import plan_work
from slurmgate.flows.validate import validate

STAGED = {**LOCAL, "workdir": "/nowhere"}
TWO = {"a": {"run": "true", "inputs": ["a/**"]}, "b": {"run": "true", "inputs": ["b"]}}
FILES = {"a/x.py": "1", "a/y.py": "2", "b/x.py": "3", "notes.md": ""}
RECIPES = {
    "ci/gpu.yaml": "root: ..\ninclude: [recipes/*.yaml]\ntemplates:\n  t: {run: echo $n, let: {size: 1}}\n",
    "ci/recipes/a.yaml": "jobs:\n  a: {extends: t, matrix: {n: [1, 2]}}\n",
    "ci/recipes/b.yaml": "jobs:\n  b: {extends: t, points: b.json, files: {e.yaml: {batch: 4}}}\n",
    "b.json": '[{"n": 1}, {"n": 2}]',
}


@pytest.mark.parametrize(
    ("name", "old", "new", "kept"),
    [
        ("ci/gpu.yaml", "templates", "# a comment\ntemplates", []),
        ("ci/gpu.yaml", "size: 1", "size: 2", ["a 1", "a 2", "b 1", "b 2"]),
        ("ci/recipes/a.yaml", "[1, 2]", "[3, 2]", ["a 3"]),
        ("ci/recipes/a.yaml", "t,", "t, checks: [{metric: duration_s, max: 9}],", ["a 1", "a 2"]),
        ("ci/recipes/b.yaml", "batch: 4", "batch: 8", ["b 1", "b 2"]),
        ("b.json", "2", "5", ["b 5"]),
    ],
)
def test_the_suites_own_files_count_by_what_they_define(repo, name, old, new, kept):
    repo.commit(RECIPES)
    repo.suite = repo.folder / "ci/gpu.yaml"
    repo.edit(name, old, new)
    assert repo.changed() == kept


def test_a_recipe_and_its_points_may_come_and_go(repo):
    repo.commit(RECIPES)
    repo.suite = repo.folder / "ci/gpu.yaml"
    git(repo.folder, "rm", "ci/recipes/b.yaml", "b.json")
    repo.write({"ci/recipes/c.yaml": "jobs:\n  c: {extends: t}\n"})
    assert repo.changed() == ["c"]
    assert repo.plan()["warnings"] == []


@pytest.mark.parametrize("command", ["cat slurmgate.yaml", "cat *.yaml", "bash job.sh"])
def test_a_command_that_reads_the_suite_depends_on_its_text(repo, command):
    repo.commit({"job.sh": "grep -c x slurmgate.yaml"}, reads={"run": command}, other={"run": "true"})
    repo.edit("slurmgate.yaml", '{"pools', '# a comment\n{"pools')
    assert repo.changed() == ["reads"]


def test_a_value_that_only_the_executing_machine_can_resolve_is_compared(repo):
    job = {
        "run": "true",
        "time": "${LIMIT}0s",
        "env": {"A": "${PLACE:-x}", "B": "${ONE}"},
        "secrets": ["TOKEN"],
    }
    for old, new in [("}0s", "}5s"), (":-x", ":-y"), ("ONE", "TWO"), ("TOKEN", "OTHER_TOKEN")]:
        repo.commit(a=job, b={"run": "true"})
        repo.edit("slurmgate.yaml", old, new)
        assert repo.changed(env={"PLACE": "here"}) == ["a"]


def test_every_kind_of_change_to_an_input_counts(repo):
    repo.commit(FILES, **TWO)
    a = repo.folder / "a"
    for change, kept in [
        (lambda: repo.write({"notes.md": "x", "plan.log": "x"}), []),
        (lambda: os.utime(a / "x.py", (0, 0)), []),
        (lambda: repo.write({"a/x.py": "9"}), ["a"]),
        (lambda: repo.write({"b/deep/new\n.py": ""}), ["b"]),
        (lambda: (a / "x.py").chmod(0o755), ["a"]),
        (lambda: git(repo.folder, "mv", "a/y.py", "b/y.py"), ["a", "b"]),
        (lambda: (repo.folder / "b/y.py").unlink(), ["b"]),
    ]:
        base = repo.commit()
        change()
        assert repo.changed() == kept
        repo.commit({".gitignore": "*.log"} if not kept else {})
        assert repo.changed(base) == kept
    git(repo.folder, "update-index", "--assume-unchanged", "a/x.py")
    repo.write({"a/x.py": "hidden from git"})
    assert repo.changed() == ["a"]


def test_what_lies_behind_a_link_counts(repo):
    repo.write(
        {**FILES, "lib/one/k.cu": "", "lib/two/k.cu": ""}, **TWO | {"c": {"run": "true", "inputs": "c/*.cu"}}
    )
    (repo.folder / "a/notes").symlink_to("../notes.md")
    (repo.folder / "c").symlink_to("lib/one")
    repo.commit()
    repo.write({"notes.md": "x", "lib/two/k.cu": "x"})
    assert repo.changed() == ["a"]
    repo.commit()
    repo.write({"lib/one/k.cu": "y"})
    assert repo.changed() == ["c"]
    repo.commit()
    (repo.folder / "c").unlink()
    (repo.folder / "c").symlink_to("lib/two")
    assert repo.changed() == ["c"]


def test_a_recipe_behind_a_link_is_read_as_it_was(repo):
    repo.write({"slurmgate.yaml": "include: [now/*.yaml]", "kept.txt": "jobs: {a: {run: x}, b: {run: y}}"})
    (repo.folder / "v1").mkdir()
    (repo.folder / "v1/jobs.yaml").symlink_to(repo.folder / "kept.txt")
    (repo.folder / "now").symlink_to("v1")
    repo.commit()
    repo.edit("kept.txt", "run: y", "run: z")
    assert (repo.changed(), repo.plan()["warnings"]) == (["b"], [])


def test_a_submodule_counts_and_may_hold_recipes(repo, tmp_path):
    commit(
        tmp_path / "lib", "first", {"k.cu": "", "jobs.yaml": "jobs: {inner: {run: 'true', inputs: notes.md}}"}
    )
    suite = "include: [lib/jobs.yaml]\njobs: {a: {run: 'true', inputs: 'lib/*.cu'}}"
    repo.commit({"notes.md": "", "slurmgate.yaml": suite})
    git(repo.folder, "submodule", "add", str(tmp_path / "lib"), "lib")
    base = repo.commit()
    assert repo.changed() == []
    repo.write({"lib/k.cu": "edited"})
    assert repo.changed() == ["a"]
    repo.edit("lib/jobs.yaml", "true", "false")
    commit(repo.folder / "lib", "second", {})
    repo.commit()
    assert (repo.changed(base), repo.plan(base)["warnings"]) == (["a", "inner"], [])


@pytest.mark.parametrize(
    ("pool", "name", "kept"),
    [
        (LOCAL, "src/k.cu", ["a"]),
        (STAGED, "src/k.cu", []),
        (STAGED, "ci/run.sh", ["a"]),
        ({**STAGED, "stage": {"exclude": ["*.md"]}}, "ci/notes.md", []),
    ],
)
def test_without_inputs_all_that_the_pool_gives_counts(repo, pool, name, kept):
    repo.suite = repo.folder / "ci/gpu.yaml"
    repo.commit({"ci/gpu.yaml": json.dumps({"pools": {"p": pool}, "jobs": {"a": {"run": "true"}}})})
    repo.write({name: "new"})
    assert repo.changed() == kept


def test_baselines_cases_and_named_scripts_count_whatever_inputs_says(repo):
    own = {"run": "true", "inputs": ["notes.md"]}
    repo.commit(
        {
            "notes.md": "",
            "base.json": "{}",
            "configs/a.json": "1",
            "run-1.sh": "",
            "run-2.sh": "",
            "lists/x.json": '["p", "q"]',
            "lists/y.json": '["r"]',
        },
        base=own | {"checks": [{"metric": "duration_s", "baseline": "base.json", "within": "5%"}]},
        cases=own | {"cases": {"files": ["lists/*.json"]}},
        glob=own | {"run": "cat configs/*.json"},
        script=own | {"run": 'bash "run-$n.sh"', "matrix": {"n": [1, 2]}},
    )
    for name, old, new, kept in [
        ("base.json", "{}", "{ }", ["base"]),
        ("lists/x.json", ", ", ",", []),
        ("lists/x.json", "q", "z", ["cases"]),
        ("slurmgate.yaml", "lists/*", "lists/x", ["cases"]),
        ("configs/a.json", "1", "2", ["glob"]),
        ("run-2.sh", "", "x", ["script 2"]),
    ]:
        repo.edit(name, old, new)
        assert repo.changed() == kept
        repo.commit()


def test_inputs_that_git_ignores_always_run(repo):
    repo.commit({".gitignore": "b/\n*.pyc", **FILES, "a/x.pyc": ""}, **TWO)
    assert repo.changed() == ["b"]
    assert repo.plan()["warnings"] == ["--changed-since keeps b, as git keeps nothing of b to compare"]


def test_a_glob_that_matches_nothing_is_an_error_at_its_line(repo):
    repo.commit(
        {
            **FILES,
            "slurmgate.yaml": "jobs:\n j:\n  run: x\n  matrix: {d: [a, c]}\n  inputs: ['${d}/*.py']\n",
        }
    )
    with pytest.raises(InputError, match=r"slurmgate.yaml:5: `inputs`: 'c/\*.py' matches no file"):
        repo.plan(None)
    with pytest.raises(InputError, match="matches no file"):
        validate(repo.suite, None, {})


def test_needs_are_kept_both_ways_and_canaries_chosen_again(repo):
    def job(**keys):
        return {"run": "true", "inputs": ["notes.md"], "matrix": {"n": [1, 2]}, **keys}

    bench = job(needs="build", canary=True, inputs=["${n}.txt"], matrix={"n": [1, 2, 3]})
    files = {"notes.md": "", "1.txt": "", "2.txt": "", "3.txt": ""}
    repo.commit(files, build=job(), bench=bench, lint=job(needs="build"))
    repo.write({"2.txt": "x", "3.txt": "x"})
    shards = {name_of(shard): shard for shard in repo.plan()["shards"]}
    assert sorted(shards) == ["bench 2", "bench 3", "build 1", "build 2"]
    assert shards["bench 3"]["canary"] == shards["bench 2"]["canary"] == shards["bench 2"]["id"]
    repo.commit(build=job(), bench=bench, lint=job(), plot=job(needs="bench"))
    repo.write({"1.txt": "x"})
    assert repo.plan()["selection"]["changed_since"]["unchanged"] == {"lint": 2}
    repo.commit()
    repo.write(build=job(matrix={"n": [1]}), bench=bench, lint=job())
    assert repo.changed() == ["bench 1", "bench 2", "bench 3", "build 1"]


def test_what_the_base_branch_has_gained_since_is_no_change(repo):
    fork = repo.commit(FILES, **TWO)
    repo.commit({"a/x.py": "on main"})
    git(repo.folder, "checkout", "-b", "topic", fork)
    repo.commit({"b/x.py": "on the branch"})
    assert repo.changed("main") == ["b"]
    assert repo.plan("main")["selection"]["changed_since"]["commit"] == fork


@pytest.mark.parametrize(
    ("before", "why"), [({}, "it has no"), ({"slurmgate.yaml": "jobs: 3"}, "(slurmgate.yaml:1")]
)
def test_without_a_suite_then_all_is_new(repo, before, why):
    repo.commit(FILES | before)
    repo.write(**TWO)
    [warning] = repo.plan()["warnings"]
    assert (repo.changed(), repo.changed("0" * 40)) == (["a", "b"], ["a", "b"])
    assert "every shard counts as new" in warning and why in warning


def test_a_missing_commit_says_what_to_fetch(repo, tmp_path):
    repo.write(FILES, **TWO)
    with pytest.raises(InputError, match="not in a git checkout"):
        repo.plan()
    first = repo.commit()
    git(repo.folder, "branch", "old")
    repo.commit({"notes.md": "x"})
    with pytest.raises(InputError, match="git fetch origin next:refs/remotes/origin/next"):
        repo.plan("origin/next")
    git(tmp_path, "clone", "--depth=1", f"file://{repo.folder}", "shallow")
    repo.suite = tmp_path / "shallow/slurmgate.yaml"
    with pytest.raises(InputError, match=r"has no commit .*git fetch --unshallow"):
        repo.plan(first)
    git(tmp_path / "shallow", "fetch", "--depth=1", "origin", "old:old")
    with pytest.raises(InputError, match=r"no commit in common .*git fetch --unshallow"):
        repo.plan("old")


def test_a_pipeline_with_part_of_the_plan_or_none(repo):
    project = Project(repo.root)
    repo.commit(
        {**FILES, "list.json": '["p"]'}, a={"run": "true", "cases": {"files": "list.json"}}, b=TWO["b"]
    )
    planned = project.call("plan", "--manifest", "plan.json", "--changed-since", "main").expect(0)
    assert planned.stdout == '{"include":[]}\n' and "nothing to run" in planned.stderr
    summary = project.call(
        "summarize", "--manifest", "plan.json", "--artifacts", "none", "--out", "../report"
    )
    assert "nothing ran; 2 shards left out as unchanged since main" in summary.expect(0).stderr
    (repo.folder / "plan.json").unlink()
    assert "UNCHANGED" in project.run("--changed-since", "main").expect(0).stderr
    repo.edit("slurmgate.yaml", '"true", "inputs"', '"echo", "inputs"')
    [entry] = json.loads(project.call("plan", "--manifest", "plan.json", "--changed-since", "main").stdout)[
        "include"
    ]
    project.call("execute", "--manifest", "plan.json", "--shard", entry["id"], "--out", "../shard").expect(0)


@pytest.mark.parametrize("place", ["project", "alias", "outside", "project/link"])
@pytest.mark.parametrize(
    ("suite", "text", "kept"),
    [
        ("include: FILE\njobs: {b: {run: x}}", '{"jobs": {"a": {"run": "exit 0"}}}', ["a", "b"]),
        ("pools: FILE\njobs: {a: {run: x}}", '{"p": {"env": {"A": "0"}}}', ["a"]),
        ("jobs: {a: {run: x, points: FILE}}", '[{"n": 0}]', ["a 1"]),
        ("jobs: {a: {run: x, inputs: x, cases: {files: FILE}}, b: {run: x, inputs: x}}", '["c0"]', ["a"]),
    ],
)
def test_todays_file_never_stands_in_for_its_past(repo, place, suite, text, kept):
    (repo.root / "outside").mkdir()
    repo.write({"x": "", "slurmgate.yaml": suite.replace("FILE", f"{repo.root}/{place}/part.json")})
    (repo.root / "alias").symlink_to("project")
    (repo.folder / "link").symlink_to(repo.root / "outside")
    part = repo.root / place / "part.json"
    part.write_text(text)
    repo.commit()
    part.write_text(text.replace("0", "1"))
    plan = repo.plan()
    [warning] = plan["warnings"]
    assert sorted(map(name_of, plan["shards"])) == kept
    assert ("relative path" if place in ("project", "alias") else "outside the checkout") in warning


def test_other_ways_to_name_a_file_by_its_whole_path(repo):
    check = {"metric": "duration_s", "baseline": f"{repo.folder}/base.json", "within": "5%"}
    repo.commit(FILES | {"base.json": "{}"}, a=TWO["a"] | {"checks": [check]}, b=TWO["b"])
    repo.write({"base.json": "{ }"})
    assert repo.changed() == ["a"]
    rooted = f"root: {repo.folder}\njobs: {{a: {{run: x, inputs: a, points: p.json}}}}"
    repo.commit({"slurmgate.yaml": rooted, "p.json": '[{"n": 0}]'})
    repo.edit("p.json", "0", "1")
    assert repo.changed() == ["a 1"]


def test_an_ignored_include_has_no_past(repo):
    suite = "include: ['*.yml']\njobs: {b: {run: x, inputs: b}}"
    parts = {"kept.yml": "jobs: {}", "own.yml": "jobs: {a: {run: x, inputs: a}}"}
    repo.commit(FILES | parts | {".gitignore": "own.yml", "slurmgate.yaml": suite})
    assert repo.changed() == ["a"]


def test_given_pools_are_compared_if_git_keeps_them(repo):
    repo.commit(FILES | {"pools.yaml": "p: {env: {A: '0'}}"}, **TWO)
    (repo.root / "link.yaml").symlink_to(repo.folder / "pools.yaml")
    repo.edit("pools.yaml", "0", "1")
    assert repo.changed(pools=repo.root / "link.yaml") == ["a", "b"]
    repo.commit()
    assert repo.changed(pools=repo.root / "link.yaml") == []


@pytest.mark.parametrize("name", ["../site.yaml", "ignored.yaml", "untracked.yaml"])
def test_given_pools_that_git_lacks_are_compared_with_the_suites_own(repo, name):
    repo.commit(FILES | {".gitignore": "ignored.yaml"}, **TWO)
    for pool, expected in (("{scheduler: local}", []), ("{scheduler: local, env: {A: '1'}}", ["a", "b"])):
        repo.write({name: f"p: {pool}"})
        assert repo.changed(pools=repo.folder / name) == expected
    repo.write({name: "other: {}"})
    plan = repo.plan(pools=repo.folder / name, pool="other")
    assert len(plan["shards"]) == 2
    assert "does not load by itself" in plan["warnings"][-1]


def test_a_point_that_set_makes_is_new_and_one_that_it_chooses_is_not(repo):
    repo.commit(FILES, a={**TWO["a"], "matrix": {"n": [1, 2]}}, b=TWO["b"])
    assert repo.changed(matrix={"n": [2]}) == []
    assert repo.changed(matrix={"n": [2, 3]}) == ["a 3"]


def test_a_given_image_is_a_change_unless_it_is_the_jobs_own(repo):
    repo.write(FILES, pool={"container": "pyxis"}, **{name: {**TWO[name], "image": name} for name in TWO})
    repo.commit()
    for image, expected in ((None, []), ("a", ["b"]), ("new", ["a", "b"])):
        work = plan_work(repo.suite, Options({}, changed_since="HEAD"), image=image)
        assert [(one.config["job"], one.config["image"]) for one in work.assignments.values()] == [
            (job, image) for job in expected
        ]
