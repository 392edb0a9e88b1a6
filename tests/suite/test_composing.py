import json
import random

import jsonschema
import pytest
from ruamel.yaml import YAML
from support.suites import job

from slurmgate.suite.loader import load_suite
from slurmgate.suite.schema import json_schema

TEMPLATES = """
templates:
  base:
    env: {A: base, B: base, C: base}
    sbatch: [--nice=1, --comment=base]
    steps: {one: {run: first, time: 1m}, two: second}
  left: {extends: base, env: {A: left}}
  right: {extends: base, env: {B: right, C: null}}
jobs:
  j:
    extends: [left, right]
    pool: slurm
    sbatch: [--nice=2]
    steps: {one: {time: 2m}, two: null, three: third}
"""


def test_mappings_merge_lists_are_replaced_and_null_removes(bench):
    (shard,) = bench.resolve(TEMPLATES)
    workload = shard.config["workload"]
    assert workload["env"] == {"A": "left", "B": "right"}
    assert shard.config["sbatch"] == ["--nice=2"]
    steps = [(step["run"], step["time_s"]) for step in workload["steps"]]
    assert steps == [("first", 120), ("third", None)]


def test_the_schema_takes_parts_only_where_they_are_merged():
    schema = json_schema()
    validate = jsonschema.validators.validator_for(schema)(schema).validate
    validate(YAML(typ="safe", pure=True).load(TEMPLATES))
    rows = {"s": [{"a": [1, 2], "t": [{"b": {"range": [1, 2]}}]}]}
    validate({"jobs": {"j": {"run": "x", "matrix": rows}}})
    for wrong in ({"jobs": {"j": {"steps": {"a": {"time": "1m"}}}}}, {"templates": {"t": {"nodez": 1}}}):
        with pytest.raises(jsonschema.ValidationError):
            validate(wrong)


def test_merging_agrees_with_a_plain_model(bench):
    chance = random.Random(1)
    for _ in range(40):
        layers = [
            {name: chance.choice([None, f"v{depth}"]) for name in chance.sample("ABCD", 3)}
            for depth in range(4)
        ]
        templates = {
            f"t{at}": {"env": env, "extends": f"t{at - 1}" if at else None} for at, env in enumerate(layers)
        }
        suite = {"templates": templates, "jobs": {"j": {"extends": "t3", "run": "x"}}}
        last = {name: value for env in layers for name, value in env.items()}
        (shard,) = bench.resolve(json.dumps(suite))
        assert shard.config["workload"]["env"] == {name: value for name, value in last.items() if value}


def test_a_variable_that_several_jobs_owe_their_template_is_told_once(bench):
    jobs = "{a: {extends: t, matrix: {x: 1}}, b: {extends: t, matrix: {y: 1}}}"
    said = bench.refusal(f"templates: {{t: {{run: x, nodes: '${{count}}'}}}}\njobs: {jobs}")
    assert said.endswith("`let` a default (in the job a, through the template t, and in 1 more job)")
    assert "\n" not in said


def test_a_templates_closing_steps_stay_last(bench):
    suite = bench.load("""
        templates:
          t: {steps: {setup: x, debug: {run: x, when: failure}, clean: {run: x, when: always}}}
        jobs: {j: {extends: t, steps: {work: x, clean: {time: 1m}, more: x}}}
    """)
    assert list(suite.jobs["j"].steps) == ["setup", "work", "more", "debug", "clean"]


def test_a_point_that_would_only_clean_up_is_refused(bench):
    steps = "steps: {work: {run: x, if: n > 1}, clean: {run: x, when: always}}"
    assert "every step is switched off" in bench.refusal(job("matrix: {n: [1, 2]}", steps))


def test_a_single_check_replaces_as_a_list_does(bench):
    (shard,) = bench.resolve("""
        templates: {t: {run: x, checks: {metric: acc, min: 0.9, if: false}}}
        jobs: {j: {extends: t, checks: {metric: lat, max: 100}}}
    """)
    assert [(one["metric"], one["min"], one["max"]) for one in shard.config["checks"]] == [("lat", None, 100)]


def test_an_inherited_fault_is_told_once_with_its_way(bench):
    bench.write("base.yaml", "templates:\n  low:\n    nodes: ${n}\n  high: {extends: low, run: x}\n")
    said = bench.refusal("include: base.yaml\njobs: {a: {extends: high}, b: {extends: high}}")
    assert said.startswith("base.yaml:3: `n` is not in the job's matrix")
    assert said.endswith("(in the job a, through the templates high -> low, and in 1 more job)")
    assert "\n" not in said


@pytest.mark.parametrize(
    ("suite", "said"),
    [
        ("templates: {a: {extends: b}, b: {extends: a}}\njobs: {j: {extends: a}}", "(a -> b -> a)"),
        ("templates: {a: {extends: a}}\njobs: {j: {run: x}}", "(a -> a)"),
        ("templates: {serve: {}}\njobs: {j: {extends: serv}}", "did you mean `serve`"),
        ("templates: {unused: {nodez: 1}}\njobs: {j: {run: x}}", "unknown key 'nodez'"),
        ("templates: {t: {run: x}}\njobs: {j: {extends: t, nodez: null}}", "unknown key 'nodez'"),
        (
            "templates: {t: {run: x, checks: [{metric: m, min: 1}]}}\njobs: {j: {extends: t, checks: }}",
            "is empty",
        ),
        ("templates: {t: {run: x}}\njobs: {j: {extends: t, checks: {metric: m, min: null}}}", "`min` cannot"),
        ("jobs: {j: {run: x, let: {a: '${b}', b: '${c + 1}', c: '${a}'}}}", "(a -> b -> c -> a)"),
        ("jobs: {a: {run: x, needs: b}, b: {run: x, needs: a}}", "(a -> b -> a)"),
        ("jobs: {build: {run: x}, b: {run: x, needs: biuld}}", "did you mean `build`"),
        ("jobs: {j: {run: x, needs: {a: b}}}", "takes a single value"),
        ("include: more/*.yaml\njobs: {j: {run: x}}", "finds no file"),
        ("include: s.yaml\njobs: {j: {run: x}}", "(s.yaml -> s.yaml)"),
        ("root: nowhere\njobs: {j: {run: x}}", "`root` must be a folder"),
    ],
)
def test_what_is_refused(bench, suite, said):
    assert said in bench.refusal(suite)


def test_included_files_bring_pools_templates_and_jobs(bench):
    bench.write("ci/base.yaml", "pools: {p: {}}\ntemplates: {t: {run: x}}")
    for name in "ab":
        bench.write(f"ci/recipes/{name}.yaml", f"include: ../base.yaml\njobs: {{{name}: {{extends: t}}}}")
    path = bench.write("ci/s.yaml", "root: ..\ninclude: ['*.yaml', recipes/*.yaml]")
    suite = load_suite(path)
    assert (list(suite.pools), list(suite.jobs), suite.folder) == (["p"], ["a", "b"], bench.folder)
    bench.write("ci/base.yaml", "pools: {p: {}}\ntemplates: {t: {run: y}}")
    assert load_suite(path).digest != suite.digest


def test_no_included_file_is_lost_or_overridden(bench):
    bench.write("a.yaml", "include: b.yaml\nname: other\njobs: {j: {run: y}}")
    bench.write("b.yaml", "{}")
    said = bench.refusal("include: a.yaml\njobs: {j: {run: x}}")
    assert "a.yaml:2: 'name' cannot be in an included file" in said
    assert "a.yaml:3: the job 'j' is already at s.yaml:2" in said
    bench.write("b.yaml", "include: a.yaml")
    assert "(a.yaml -> b.yaml -> a.yaml)" in bench.refusal("include: a.yaml\njobs: {k: {run: x}}")
    (bench.folder / "gone.yml").symlink_to("nothing")
    assert "link to nothing" in bench.refusal("include: '*.yml'\njobs: {k: {run: x}}")


def test_anchors_in_a_pools_file_are_no_pool(bench):
    bench.write(
        "p.yaml", "x-common: &c {gpus_per_node: 8}\nreal: {<<: *c}\nx-large: {qos: big}\nx-used: &u {}"
    )
    suite = bench.load("pools: p.yaml\njobs: {a: {run: x}, b: {run: x, pool: x-used}}")
    assert list(suite.pools) == ["real", "x-large", "x-used"]


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("nodez", "did you mean `nodes`?"),
        ("retires", "choose from"),
        ("allow-failure", "did you mean `allow_failure`?"),
        ("script", "did you mean `run`?"),
        ("ntasks", "the ranks of one node"),
        ("tpus", "choose from"),
        ("gpus_per_node", "it belongs in a pool"),
        ("when", "it belongs in a step"),
        ("exclude", "it belongs in"),
        ("file", "it belongs in `metrics`"),
    ],
)
def test_a_suggested_key_never_means_something_else(bench, key, said):
    assert said in bench.refusal(job("run: x", f"{key}: 1"))


POINTS = {
    "p.json": '[\n {"v": 3.10, "on": true, "s": "${x}"},\n {"v": 1, "on": null}\n]',
    "p.jsonl": '{"v": 3.10, "on": true, "s": "${x}"}\n\n{"v": 1}\n',
    "p.csv": "\ufeffv;on;s\r\n3.10;TRUE;${x}\r\n1;;\r\n",
    "p.yaml": "- {v: 3.10, on: true, s: '${x}'}\n- {v: 1, on: }\n",
}


@pytest.mark.parametrize("name", POINTS)
def test_listed_points_keep_their_spelling(bench, name):
    bench.write(name, POINTS[name])
    found = bench.points(job("run: x", f"points: {name}", "matrix: {k: [a, b], exclude: {v: 1, k: b}}"))
    first = {"v": "3.10", "on": "true", "s": "${x}"}
    assert found == [first | {"k": "a"}, first | {"k": "b"}, {"v": 1, "k": "a"}]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[\n{"a": 1},\n{"a": [1]}]', "p.json:3: 'a' must have a single value"),
        ('[{"a": 1},\n{"a": 1}]', "p.json:2: this point is already on line 1"),
        ('[{"A-b": 1}]', "p.json:1: 'A-b' cannot name a variable"),
        ('[{"a": NaN}]', "a finite number"),
        ('[{"a": "\\u0000"}]', "an escape"),
        ('[{"a": 1},\n{"a"', "p.json:2: is not valid JSON"),
        ("[]", "has no point"),
        ("", "has no point"),
        ('[{"k": 1}]', "also set `k`"),
    ],
)
def test_bad_points_are_refused_at_their_line(bench, text, said):
    bench.write("p.json", text)
    assert said in bench.refusal(job("run: x", "points: p.json", "matrix: {k: 1}"))
