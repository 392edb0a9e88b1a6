"""The reading of sbatch's options, also against sbatch itself."""

import os
import random
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.agent.submit.sbatch_options import SBATCH, Request, array_tasks, values, without
from slurmgate.errors import InputError
from slurmgate.model.batch_script import read_user_script
from slurmgate.suite import flags as suite_flags

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
LINES = [
    *("#SBATCH --arr=0-2", "#SBATCH--array 1,3", "#SBATCH -Ha4-8:2", "#SBATCH -a\n#SBATCH 7", "#SLURM -a 5"),
    *(
        " #SBATCH -a 9",
        "##SBATCH -a 9",
        "# SBATCH -a 9",
        "#sbatch -a 9",
        "#SBATCH -k -a9",
        "#SBATCH --array=",
    ),
    *("#SBATCH -J 'a b' # -a 9", "#SBATCH -J a#b -a 9", '#SBATCH -J "a\\"#" -a6', "#SBATCH -Jx '' -a 9"),
    *("#SBATCH --comment -a9", "#SBATCH --nice -a2", "#SBATCH\t--job=t\\#", "#SBATCH --exclusive --req"),
    *("#SBATCH --no-req", "#SBATCH --export=A", "#SBATCH --ignore-pbs", "", "  # note", "true", "\n" * 101),
    *("#PBS -t 0-1", "#PBS -J 2-3 -N pbs", "#PBS -V -v B", "#PBS -j oe -t4"),
    *("#BSUB -J lsf", "#BSUB -cwd /tmp"),
]
FLAGS = ["--ar 3", "-Oa1-2", "-J cli", "--jo=-a9", "--ig", "--requeue", "--export NONE", "--mem 1M", "-k"]
VARIABLES = [{}, {}, {"SBATCH_ARRAY_INX": "8"}, {"SBATCH_NO_REQUEUE": "1"}, {"SBATCH_IGNORE_PBS": "1"}]


def as_sbatch_reads(cluster, folder, flags, text, variables):
    (folder / "job.sh").write_text(text)
    argv, env = ["sbatch", "-v", "--test-only", *flags, "job.sh"], {**os.environ, **cluster.env, **variables}
    said = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True).stderr
    assert "defined options" in said, said
    options = dict(re.findall(r"^sbatch: ([\w-]+) *: (.*)$", said, re.MULTILINE))
    requeue = {"requeue": True, "no-requeue": False}.get(options.get("requeue") or options.get("no-requeue"))
    return [options.get(name) or None for name in ("array", "job-name", "export")], requeue


def test_sbatch_agrees_on_scripts_and_on_their_headers(cluster, tmp_path):
    draw = random.Random(1)
    scripts = [[line] for line in LINES] + [draw.sample(LINES, 5) for _ in range(60)]
    for lines in scripts:
        flags = " ".join(draw.sample(FLAGS, draw.randrange(3) if lines[1:] else 0)).split()
        text, variables = "\n".join(["#!/bin/sh", *lines, ""]), draw.choice(VARIABLES) if lines[1:] else {}
        request = Request(flags, text, variables)
        ours = [request.value(name) or None for name in ("array", "job-name", "export")], request.requeue
        for script in (text, "\n".join(["#!/bin/sh", *request.header(dropping=["hold", "nice"]), ""])):
            assert as_sbatch_reads(cluster, tmp_path, flags, script, variables) == ours, (flags, script)


@pytest.mark.parametrize(
    ("flags", "header", "endings"),
    [
        ("", "", [""]),
        ("-n1 : -n2", "", ["+0", "+1"]),
        ("--comment :", "#SBATCH -J hetjob", [""]),
        ("", "#SBATCH HetJob\n#SBATCH -n1\n#SBATCH packjob", ["+0", "+1", "+2"]),
        ("-a 0-6:3,9%2", "", ["_0", "_3", "_6", "_9"]),
        ("-a [1-2]", "", ["_1", "_2"]),
        ("-a 3-1", "", None),
    ],
)
def test_the_tasks_and_parts_of_a_request(flags, header, endings):
    assert Request(flags.split(), f"#!/bin/sh\n{header}\n", {}).endings() == endings


def test_an_array_past_slurms_limit_is_not_expanded():
    assert array_tasks("0-99999999999") is None


WORDS = ["-QW", "-QHa1", "-Wa", "2", "--wai", "--qui", "-J", "-W", "-kW", ":", "--nice", "-HQ", "--mem=1"]


@seeded
@given(st.lists(st.sampled_from(WORDS), max_size=6))
def test_dropping_options_leaves_the_others_as_they_were(words):
    def read(flags):
        return [option[:2] for option in SBATCH.read(flags)[0]]

    dropped = ("wait", "quiet", "array")
    assert read(without(words, dropped)) == [option for option in read(words) if option[0] not in dropped]


def test_values_are_found_by_any_spelling():
    assert values(["--cluster=a", "-HMb", "--comment", "-Mc", "--clusters", "d"], "clusters") == list("abd")


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(words, header="", **environ):
        (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{header}\ntrue\n")
        return read_user_script(words.split(), environ)

    return read


def test_a_plugins_option_does_not_swallow_the_script(script):
    read = script("--site-tag x --container-writable job.sh a")
    assert (read.flags, read.arguments) == (("--site-tag", "x", "--container-writable"), ("a",))


def test_waiting_is_ours_to_decide_by_any_spelling(script):
    read = script("-QWH -- job.sh", "#SBATCH -WJ 'a b'")
    assert (read.sbatch_flags, read.header) == (["-H"], ['#SBATCH "-J" "a b"'])


def test_the_callers_array_variable_counts_below_the_command_line(script):
    assert script("job.sh", "#SBATCH -a 5", SBATCH_ARRAY_INX="1-2").request.endings() == ["_1", "_2"]
    assert script("-a3 job.sh", SBATCH_ARRAY_INX="1-2").request.endings() == ["_3"]


@pytest.mark.parametrize(
    ("words", "header", "said"),
    [
        ("--test job.sh", "", "submits nothing"),
        ("job.sh", "#SBATCH --test-only", "submits nothing"),
        ("--wrap echo hi", "", "add quotes"),
    ],
)
def test_a_call_that_would_not_do_the_work_is_refused(script, words, header, said):
    with pytest.raises(InputError, match=said):
        script(words, header)


@pytest.mark.parametrize("flag", ["--ar=0-2", "--arr 0-2", "-Ha0-2", "-sOva 1", "--req", "--wr=x", "-HW"])
def test_a_suite_cannot_spell_its_way_round_a_reserved_flag(flag):
    with pytest.raises(ValueError, match="would defeat"):
        suite_flags.SBATCH.parse(flag)
