import json

import pytest
from support.suites import job

from slurmgate.plan.resolve import resolve_shards

CASES = [
    {"type": "gemm", "args": {"m": 8, "scale": 0.5, "causal": True, "dtype": "fp8"}},
    {"type": "moe", "args": {"m": 1}},
]
SPELLINGS = {
    "t.json": json.dumps(CASES),
    "t.jsonl": "\n\n".join(map(json.dumps, CASES)),
    "t.yaml": "- {type: gemm, args: {m: 8, scale: 0.5, causal: true, dtype: fp8}}\n"
    "- {args: {m: 1}, type: moe}",
    "t.csv": "type,args.m,args.scale,args.causal,args.dtype\ngemm,8,0.5,TRUE,fp8\n,,,,\nmoe,1,,,\n",
    "excel.CSV": "\ufeffsep=;\r\ntype;args.m;args.scale;args.causal;args.dtype\r\n"
    "gemm;8;0.5;true;fp8\r\nmoe;1;;;\r\n",
}


def ops(bench, sizes):
    cases = [
        {"type": "op", "args": {"n": n} | ({"world_size": size} if size else {})}
        for n, size in enumerate(sizes)
    ]
    bench.write("t.json", json.dumps(cases))


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_format_gives_the_same_cases_and_ids(bench, name):
    bench.write("reference.json", json.dumps(CASES))
    bench.write(name, SPELLINGS[name])
    (shard,) = bench.resolve(job("run: x", f"cases: {name}"))
    assert [line["case"] for line in shard.cases] == CASES
    assert shard.cases == bench.resolve(job("run: x", "cases: reference.json"))[0].cases


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.json", "[\n{]", "t.json:2: is not valid JSON"),
        ("t.json", "{}", "a list of cases"),
        ("t.json", "[{},\n]", "comma"),
        ("t.json", "{}\n{}", "name the file .jsonl"),
        ("t.jsonl", "[\n{}]", "name the file .json"),
        ("t.json", "// cases\n[]", "'// cases'"),
        ("t.yaml", "- a:\u00a01\n  b: 2", "no-break space"),
        ("t.json", "[]", "no case"),
        ("t.json", '[{"a": NaN}]', "not a finite number"),
        ("t.json", '[{"a": 1e999}]', "not a finite number"),
        ("t.json", '[{"a": 1, "a": 2}]', "twice"),
        ("t.jsonl", "{}\n{", "t.jsonl:2: "),
        ("t.yaml", "- a: 1\n  a: 2", "t.yaml:2: "),
        ("t.csv", "a,b\n1,2,3", "t.csv:2: '3' stands under no name"),
        ("t.csv", "a,b\n1", "t.csv:2: the row has 1"),
        ("t.csv", "a,a.b\n1,2", "named twice"),
        ("t.csv", "a;b\n0,5;2", "t.csv:2: '0,5'"),
        ("t.txt", "a", "ends in one of"),
    ],
)
def test_a_bad_testlist_is_explained(bench, name, text, words):
    bench.write(name, text)
    assert words in bench.refusal(job("run: x", f"cases: {name}"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "args.torch,scale\n2.10,2.10\n2.1,0.50\n"),
        ("t.yaml", "- {args: {torch: 2.10}, scale: 2.10}\n- {args: {torch: 2.1}, scale: 0.50}"),
    ],
)
def test_two_versions_in_a_column_stay_apart(bench, name, text):
    bench.write(name, text)
    (shard,) = bench.resolve(job("run: x", f"cases: {name}"))
    assert [line["case"] for line in shard.cases] == [
        {"args": {"torch": "2.10"}, "scale": 2.1},
        {"args": {"torch": 2.1}, "scale": 0.5},
    ]
    grouped = job("run: x", f"cases: {{files: {name}, group_by: args.torch}}")
    assert bench.points(grouped) == [{"torch": "2.10"}, {"torch": 2.1}]


def test_filter_group_and_chunk(bench):
    ops(bench, [None, 1, 2, 4, 1, 2])
    text = job(
        "run: x",
        "nodes: ${world_size}",
        "cases: {files: '*.json', where: {args.world_size: [1, 2]}, group_by: [args.world_size], chunk: 2}",
    )
    manifest = bench.plan(text)
    assert [(s["point"], s["nodes"], s["chunk"], s["cases"]) for s in manifest["shards"]] == [
        ({"world_size": 1}, 1, 1, 2),
        ({"world_size": 1}, 1, 2, 1),
        ({"world_size": 2}, 2, 1, 2),
    ]
    assert manifest["jobs"]["j"]["excluded_cases"] == 1
    (last,) = resolve_shards(bench.load(text), manifest, [manifest["shards"][2]["id"]], {})
    assert [line["case"]["args"]["n"] for line in last.cases] == [2, 5]
    assert last.config["workload"]["env"] == {"world_size": "2"}
    assert bench.points(text, overrides=["world_size=2"]) == [{"world_size": 2}]


def test_a_case_that_some_point_takes_is_not_excluded(bench):
    ops(bench, [1, 2, 4])
    manifest = bench.plan(
        job("run: x", "matrix: {ws: [1, 2, 8]}", "cases: {files: t.json, where: {args.world_size: '${ws}'}}")
    )
    assert (len(manifest["shards"]), manifest["jobs"]["j"]["excluded_cases"]) == (2, 1)


@pytest.mark.parametrize("wanted", ["8", "8.0"])
def test_a_whole_number_matches_however_it_was_written(bench, wanted):
    ops(bench, [8, 8.0, 80])
    manifest = bench.plan(job("run: x", f"cases: {{files: t.json, where: {{args.world_size: {wanted}}}}}"))
    assert manifest["shards"][0]["cases"] == 2


def test_ids_are_unique_and_survive_rechunking(bench):
    bench.write("t.json", json.dumps([{"a": 1}, {"a": 1}, {"a": 2}]))
    whole, cut = (
        [
            line["id"]
            for shard in bench.resolve(job("run: x", f"cases: {{files: t.json, chunk: {size}}}"))
            for line in shard.cases
        ]
        for size in (3, 1)
    )
    assert whole == cut and len(set(whole)) == 3


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("{files: t.json, where: {type: other}}", "excludes all 2 cases"),
        ("{files: t.json, group_by: [args.tp]}", "case 1 of t.json has no single"),
        ("{files: [t.json, gone.json]}", "no testlist 'gone.json'"),
    ],
)
def test_cases_never_vanish_quietly(bench, rules, words):
    ops(bench, [1, 2])
    assert words in bench.refusal(job("run: x", f"cases: {rules}"))


@pytest.mark.parametrize(
    ("text", "case"),
    [
        ("name\na;b\n", {"name": "a;b"}),
        ("name;;\na,b;;\n", {"name": "a,b"}),
        (";;\nname;1\na;b\n", {"name": "a", "1": "b"}),
        ("1,op,x|y\n8,add,z\n", {"1": 8, "op": "add", "x|y": "z"}),
        ("sep=:\na,b:c\nx:y\n", {"a,b": "x", "c": "y"}),
    ],
)
def test_the_header_alone_tells_the_delimiter(bench, text, case):
    bench.write("t.csv", text)
    (shard,) = bench.resolve(job("run: x", "cases: t.csv"))
    assert [line["case"] for line in shard.cases] == [case]
