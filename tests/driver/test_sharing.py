"""Tries that take turns in one job, event by event."""

from dataclasses import asdict

import pytest
from support.core import CONFIG, Core

from slurmgate.driver.core import actions, events, sharing
from slurmgate.driver.core.events import Due
from slurmgate.driver.finish.evidence import evidence_of
from slurmgate.model.assignment import Assignment, LaunchMode, Sharing
from slurmgate.model.entries import Seen
from slurmgate.model.record import ErrorType
from slurmgate.schedulers.base import Answer, Submitted

WORKLOAD = {"resources": {"time_s": 60}, "share": {"start_s": 100}}


def sweep(groups, most=9, past=()):
    """A shard for each letter, which names its group."""
    core = Core("abcdef"[: len(groups)], past=past)
    core.state.shares = True
    for shard, group in zip(core.state.shards.values(), groups, strict=True):
        config = CONFIG | {"workload": WORKLOAD}
        shard.assignment = Assignment(config, mode=LaunchMode.SUITE, sharing=Sharing(group, most))
    return core


def begun():
    core = sweep("xxx")
    tries = list(core.submit("abc", tasks=[0, 0, 0]).tries)
    core.signal("started")
    core.query(core.row("RUNNING"))
    return core, *tries


def hand_on(core, live):
    turn = {"goes_on": True, "out_of_memory": False, "follows_a_failure": False}
    core.tell(events.ResultRead(live, {"job_id": None, "failure": None, "files": {}, "turn": turn}))


def next_jobs(core):
    core.query()
    submits = core.tell(Due.SUBMITTING)
    return [("".join(shard.id for shard in one.shards), one.tasks) for one in submits]


def finished(core, claimed=()):
    """The shards that are judged now, once the driver has looked for claims."""
    asked = core.tell(Due.FINISHING)
    for look in (one for one in asked if isinstance(one, actions.LookForClaims)):
        core.tell(events.Claimed(claimed, [live for live in look.tries if live not in claimed]))
        asked = core.tell(Due.FINISHING)
    return "".join(live.shard.id for one in asked if isinstance(one, actions.Finish) for live in one.tries)


def waiting(core):
    return "".join(shard.id for shard in core.state.waiting)


def test_groups_stand_together_and_jobs_of_one_length_make_an_array():
    assert next_jobs(sweep("xyxyx", most=2)) == [("acbd", [0, 0, 1, 1])]


def test_slurm_is_asked_for_one_start_and_each_shard_s_time():
    shards = list(sweep("xxx").state.shards.values())
    assert [sharing.resources_of(shards[:count])["time_s"] for count in (1, 2, 3)] == [100, 220, 280]


def test_a_job_that_is_too_long_is_halved():
    core = sweep("xxxx")
    batch = core.intend("abcd", tasks=[0] * 4)
    refusal = Submitted(Answer.REJECTED, message="Requested time limit is invalid")
    assert core.tell(events.Answered(batch, refusal))[-1] == actions.Discard(batch)
    assert {shard.most_turns for shard in core.state.shards.values()} == {2}


def test_a_try_that_has_handed_on_is_judged_at_once_and_never_by_its_job_s_end():
    core, a, b, _ = begun()
    hand_on(core, a)
    assert (core.state.live, finished(core)) == ([a, b], "a")
    core.query(row := core.row("PREEMPTED"))
    core.log(Seen(a.batch.name, [asdict(row)]))
    assert (a.final, b.final.state) == (None, "PREEMPTED")


def test_nothing_is_submitted_while_the_records_lag(monkeypatch):
    monkeypatch.setattr("slurmgate.driver.core.pool._MOST_UNRECORDED", 1)
    core = sweep("xxxy")
    a, b, _ = core.submit("abc", tasks=[0, 0, 0]).tries
    hand_on(core, a), hand_on(core, b)
    assert core.tell(Due.SUBMITTING) == []
    assert finished(core) == "ab"
    core.record(a)
    assert next_jobs(core) == [("d", [0])]


def test_a_job_s_end_is_logged_once_however_many_wait():
    core, *_ = begun()
    core.query(core.row("PREEMPTED"))
    core.tell(Due.CANCELLING)
    assert sum(isinstance(entry, Seen) for entry in core.ledger) == 1


def test_a_result_without_its_turn_is_not_taken():
    core, a, *_ = begun()
    core.result()
    assert a.agent.result is None


def test_those_whose_turn_never_came_wait_for_the_retry_and_follow_it():
    core, a, *_ = begun()
    core.query(core.row("FAILED", exit_code=137))
    assert (finished(core), waiting(core), next_jobs(core)) == ("", "bc", [])
    core.record(a, retry_at=core.now)
    for resumed in (core, sweep("xxx", past=core.ledger)):
        assert next_jobs(resumed) == [("abc", [0, 0, 0])]
        assert [len(shard.tries) for shard in resumed.state.shards.values()] == [1, 0, 0]


def test_a_try_that_was_claimed_unseen_is_not_submitted_again():
    core, _, b, _ = begun()
    core.query(core.row("FAILED", exit_code=137))
    finished(core, claimed=[b])
    assert (b.started, waiting(core)) == (True, "c")


def test_those_of_a_cancelled_job_are_judged():
    core, *_ = begun()
    core.query(core.row("CANCELLED"))
    assert (finished(core), waiting(core)) == ("bc", "")


def test_they_are_not_submitted_again_while_accounting_may_yet_say_that_it_was_cancelled():
    core, *_ = begun()
    core.query(accounted=None)
    core.wait(100)
    assert (finished(core), waiting(core)) == ("", "")


def test_every_try_of_a_job_that_was_lost_before_it_began_is_lost():
    core = sweep("xxx")
    tries = core.submit("abc", tasks=[0, 0, 0]).tries
    core.query()
    assert finished(core) == ""
    core.wait(int(core.state.pool["file_wait_s"]) + 1)
    core.tell(Due.CANCELLING)
    assert [live.abort.error["type"] for live in tries] == [ErrorType.JOB_LOST] * 3


def test_none_is_judged_before_it_is_known_whether_the_first_has_begun():
    core = sweep("xxx")
    a, *_ = core.submit("abc", tasks=[0, 0, 0]).tries
    core.signal("done")
    core.query(core.row("CANCELLED"))
    assert finished(core) == ""
    hand_on(core, a)
    assert finished(core) == "abc"


@pytest.mark.parametrize("sign", ["its own end", "the next one's claim"])
def test_a_result_that_is_known_to_be_written_is_waited_for(sign):
    core, a, b, _ = begun()
    if sign == "its own end":
        core.signal("done")
    core.query(core.row("CANCELLED"))
    finished(core, claimed=[] if sign == "its own end" else [b])
    core.wait(10)
    assert "a" not in finished(core)
    core.wait(int(core.state.pool["file_wait_s"]))
    assert "a" in finished(core)
    assert bool(evidence_of(a).imposed) == (sign != "its own end")


def test_the_result_of_an_agent_that_was_killed_is_not():
    core, *_ = begun()
    core.signal("done")
    core.query(core.row("FAILED", exit_code=137))
    core.wait(3)
    assert finished(core) == "a"


def test_an_interrupt_reaches_those_that_wait_and_spares_one_that_turns_out_to_have_ended():
    core, a, b, c = begun()
    core.tell(events.Stopping(ErrorType.INTERRUPTED, "stop", 2000, at_once=True))
    core.tell(Due.CANCELLING)
    hand_on(core, a)
    assert [bool(live.abort.error) for live in (a, b, c)] == [False, True, True]
