"""What a try without the agent owes, and that nothing less is a pass."""

from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.driver.core.slurm_view import SlurmView
from slurmgate.model.job_ref import JobRef
from slurmgate.schedulers.base import JobStatus

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
STATES = st.dictionaries(st.integers(0, 2), st.sampled_from(["RUNNING", "COMPLETED", "COMPLETED", "FAILED"]))


def rows(states, mark="_"):
    return [JobStatus(JobRef(f"7{mark}{task}"), state) for task, state in states.items()]


def owing(*endings):
    witnesses = SlurmView()
    witnesses.expect([JobRef("7")])
    witnesses.owe("7", endings)
    return witnesses


def passes(witnesses):
    final = witnesses.verdict(may_requeue=True)
    return bool(final and final.state == "COMPLETED")


@seeded
@given(st.sampled_from("_+"), st.lists(st.tuples(STATES, STATES), max_size=4))
def test_a_pass_needs_a_completed_for_each_task_or_part(mark, hearings):
    witnesses, completed = owing(*(f"{mark}{task}" for task in range(3))), set()
    for sides in hearings:
        witnesses.hear_controller(rows(sides[0], mark))
        witnesses.hear_accounting(rows(sides[1], mark))
        completed |= {task for side in sides for task in side if side[task] == "COMPLETED"}
        assert not passes(witnesses) or completed == {0, 1, 2}
    witnesses.hear_controller(rows(dict.fromkeys(range(3), "COMPLETED"), mark))
    assert passes(witnesses)


def test_an_array_passes_only_once_its_tasks_are_known_and_no_job_may_follow():
    witnesses = owing()
    witnesses.hear_controller(rows({0: "COMPLETED"}))
    assert (passes(witnesses), witnesses.uncounted) == (False, {"7"})
    witnesses.owe("7", ["_0"])
    assert passes(witnesses)
    witnesses.more_may_come = True
    assert not passes(witnesses)


def test_a_failure_is_told_though_another_task_has_no_end():
    witnesses = owing("_0", "_1", "_2")
    witnesses.hear_controller(rows({0: "CANCELLED", 1: "FAILED"}))
    assert witnesses.verdict(may_requeue=True).job.id == "7_1"


def test_accountings_first_row_for_a_whole_array_is_no_task_and_stands_for_none():
    witnesses = owing("_0", "_1")
    witnesses.hear_accounting([JobStatus(JobRef("7"), "COMPLETED")])
    assert not passes(witnesses)
    witnesses.hear_accounting(rows({0: "COMPLETED", 1: "COMPLETED"}))
    assert passes(witnesses)
