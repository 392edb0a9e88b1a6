"""The driver's pure parts."""

import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.driver.core.slurm_view import SlurmView
from slurmgate.driver.core.submit_limit import SubmitLimit
from slurmgate.driver.finish.artifact_names import fit_name, new_names
from slurmgate.driver.names import batch_name, read_name, run_prefix
from slurmgate.errors import InputError
from slurmgate.model.batch_script import read_user_script
from slurmgate.model.config import default_pool
from slurmgate.model.job_ref import JobRef
from slurmgate.schedulers.base import JobStatus

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def rows(states):
    return [JobStatus(JobRef(f"7_{task}"), state) for task, state in states.items()]


@seeded
@given(st.text(alphabet='ab./\\:*\n"\udc80', max_size=12))
def test_a_fetched_name_stays_in_its_folder_and_suits_an_artifact(name):
    fit = fit_name(name)
    assert posixpath.normpath(posixpath.join("/out", fit)) == f"/out/{fit}"
    assert not set(fit) & set(':*\n"\\\udc80')
    assert not any(part.startswith(".") for part in fit.split("/"))


@seeded
@given(st.sets(st.text(alphabet="a_:*-2", min_size=1, max_size=3), max_size=30))
def test_no_two_files_get_one_name(names):
    renamed = new_names(names)
    collected = {renamed.get(name, name) for name in names}
    assert (len(collected), set(map(fit_name, collected))) == (len(names), collected)


def test_a_name_tells_run_shard_and_attempt():
    def prefix_of(project, suite, run_id):
        return run_prefix({"project": project, "suite": suite, "run_id": run_id})

    prefix = prefix_of("project", "suite", "1")
    assert read_name(batch_name(prefix, ["a-1"], 12, 3))[1:] == (prefix, "a-1", 12, "")
    assert read_name(batch_name(prefix, ["a", "b"], 1, 1)).shard is None
    assert len({prefix, prefix_of("projects", "uite", "1"), prefix_of("project", "suite", "2")}) == 3


STATES = st.dictionaries(
    st.integers(0, 2), st.sampled_from(["PENDING", "RUNNING", "COMPLETING", "COMPLETED", "FAILED", "NEW"])
)


@seeded
@given(st.lists(st.tuples(STATES, STATES), max_size=5))
def test_success_needs_every_task_ever_seen_to_have_been_reported_complete(hearings):
    witnesses, seen, completed = SlurmView(), set(), set()
    for controller, accounting in hearings:
        witnesses.hear_controller(rows(controller))
        witnesses.hear_accounting(rows(accounting))
        seen |= {*controller, *accounting}
        completed |= {task for side in (controller, accounting) for task in side if side[task] == "COMPLETED"}
        final = witnesses.verdict(may_requeue=True)
        if final and final.state == "COMPLETED":
            assert seen == completed
            assert set(controller.values()) <= {"COMPLETED", "COMPLETING"}


def test_a_step_killed_for_memory_counts_while_the_job_still_completes():
    witnesses = SlurmView()
    witnesses.hear_controller([JobStatus(JobRef("7"), "COMPLETING", step_out_of_memory=True)])
    assert (witnesses.verdict(may_requeue=False), witnesses.step_out_of_memory) == (None, True)


def test_the_controllers_final_word_outlasts_its_memory_and_outranks_accounting():
    witnesses = SlurmView()
    witnesses.hear_controller(rows({0: "FAILED"}))
    witnesses.hear_controller([])
    witnesses.hear_accounting(rows({0: "COMPLETED"}))
    assert witnesses.verdict(may_requeue=False).state == "FAILED"


@pytest.mark.parametrize(
    ("words", "flags", "arguments"),
    [
        ("job.sh -p x", "", "-p x"),
        ("-p main --time 5 --hold -N2 job.sh", "-p main --time 5 --hold -N2", ""),
        ("--wait -H --exclusive --mem=1G job.sh a", "-H --exclusive --mem=1G", "a"),
    ],
)
def test_the_script_is_told_from_sbatchs_options(tmp_path, monkeypatch, words, flags, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -J a\ntrue\n#SBATCH --array=1-2\n")
    script = read_user_script(words.split())
    assert (script.flags, script.arguments) == (tuple(flags.split()), tuple(arguments.split()))
    assert (script.names_its_job, script.needs_slurm_itself) == (True, False)


@pytest.mark.parametrize(
    ("text", "said"), [("echo\n", "job.sh:1: a batch script starts"), (None, "cannot read")]
)
def test_a_bad_script_is_named(tmp_path, text, said):
    if text:
        (tmp_path / "job.sh").write_text(text)
    with pytest.raises(InputError, match=said):
        read_user_script([str(tmp_path / "job.sh")])


@pytest.mark.parametrize("limit", [1, 7, 100, 400])
def test_a_submit_limit_is_found_in_few_refusals_and_arrays_stay_large(limit):
    allowance, live, waiting, calls = SubmitLimit(default_pool("p", "slurm")), 0, 20 * limit, 0
    while waiting:
        size = min(allowance.room(live, waiting, 0), allowance.array_size, waiting)
        calls += bool(size)
        if not size:
            live -= (live + 1) // 2
        elif live + size > limit:
            allowance.limit_reached(size, live, "limit", 0)
        else:
            allowance.accepted(-10)
            live, waiting = live + size, waiting - size
    assert calls < 100  # half a window a call, a window of at least half the limit, and the search
