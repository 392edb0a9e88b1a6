import json
import signal

import pytest
from support.agent import Try, answers, eventually, with_cases


def statuses(job):
    return {case: answer["status"] for case, answer in answers(job).items()}


def starts(job):
    return job.text().count("started")


def test_one_process_serves_the_chunk(tmp_path):
    job = with_cases(tmp_path, "ok", "unsupported", "error", "ok").run()
    assert statuses(job) == {"0": "ok", "1": "unsupported", "2": "error", "3": "ok"}
    assert (job.code, starts(job), answers(job)["0"]["metrics"]) == (0, 1, {"us": 1.5})


@pytest.mark.parametrize(
    "script",
    [
        "ok crash ok",
        "crash ok",
        "ok crash",
        "crash",
        "crash crash",
        "crash crash crash crash crash ok",
        "ok crash crash crash crash",
        "ok torn ok",
        "ok hang ok",
        "hang ok",
    ],
)
def test_a_crash_or_a_hang_costs_the_case_in_hand(tmp_path, script):
    cases = script.split()
    job = with_cases(tmp_path, *cases, timeout_s=1 if "hang" in cases else None, startup_s=1).run()
    assert statuses(job) == {str(at): "ok" if case == "ok" else "error" for at, case in enumerate(cases)}
    assert (job.code, job.failure) == (0, None)
    messages = {answer["message"] for answer in answers(job).values()} - {None}
    assert all(("no answer within" if "hang" in cases else "code 139 (SIGSEGV)") in text for text in messages)
    for path in job.folder.glob("results/*"):
        assert all(map(json.loads, path.read_text().splitlines()))


def test_an_answer_given_while_being_stopped_costs_no_other_case(tmp_path):
    last_words = """trap 'answer "$id" error; exit 1' TERM"""
    job = with_cases(tmp_path, "ok", "hang", "ok", before=last_words, timeout_s=1).run()
    assert statuses(job) == {"0": "ok", "1": "error", "2": "ok"}


def test_a_hang_after_the_last_answer_is_bounded(tmp_path):
    job = with_cases(tmp_path, "ok", after="sleep 300", timeout_s=1, startup_s=0.5).run()
    assert (job.failure["kind"], statuses(job)) == ("time_limit", {"0": "ok"})


def test_start_up_has_its_own_allowance(tmp_path):
    job = with_cases(tmp_path, "ok", before="sleep 1.5", timeout_s=1).run()
    assert statuses(job) == {"0": "ok"}


@pytest.mark.parametrize(("count", "expected_starts"), [(1, 2), (100, 4)])
def test_a_command_that_cannot_start_blames_no_case(tmp_path, count, expected_starts):
    job = with_cases(tmp_path, *["ok"] * count, before="exit 3").run()
    assert (job.code, job.failure["kind"], job.failure["log"]) == (3, "cases", "run.log")
    assert (statuses(job), starts(job)) == ({}, expected_starts)


def test_a_command_that_stops_starting_is_given_up(tmp_path):
    job = with_cases(tmp_path, "ok", "crash", *["ok"] * 100, before="mkdir only-once").run()
    assert (job.failure["kind"], statuses(job), starts(job)) == ("cases", {"0": "ok", "1": "error"}, 21)


@pytest.mark.parametrize(("fault", "words"), [("twice", "answered twice"), ("stranger", "never asked")])
def test_wrong_answers_fail_the_job_and_cost_no_others(tmp_path, fault, words):
    job = with_cases(tmp_path, fault, "ok").run()
    assert (job.failure["kind"], job.statuses, statuses(job)) == ("cases", ["failed"], {"0": "ok", "1": "ok"})
    assert words in job.failure["message"]


def test_skipped_cases_stay_missing(tmp_path):
    job = with_cases(tmp_path, "skip", "ok", "crash", "ok", "leave", "ok").run()
    assert statuses(job) == {"1": "ok", "2": "error", "3": "ok"}


def test_a_status_of_no_known_kind_is_an_error(tmp_path):
    assert statuses(with_cases(tmp_path, "passed").run()) == {"0": "error"}


def test_a_crash_after_the_last_answer_fails_the_step(tmp_path):
    job = with_cases(tmp_path, "ok", after="exit 5").run()
    assert (job.code, job.failure["kind"], statuses(job)) == (5, "exit", {"0": "ok"})


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_answers_survive_and_the_case_in_hand_stays_open(tmp_path, how):
    job = with_cases(tmp_path, "ok", "ok", "hang", "ok").start()
    eventually(lambda: len(answers(job)) == 2)
    job.process.send_signal(how)
    assert statuses(job.finish()) == {"0": "ok", "1": "ok"}


def test_answers_are_masked_and_may_be_written_at_once_without_a_newline(tmp_path):
    script = """printf '{"id": "0", "status": "error", "message": "bad %s"}' "$S" >"$SLURMGATE_RESULTS" """
    rules = {"step": "run", "timeout_s": None, "startup_s": 1}
    job = Try(tmp_path, script, cases=rules, secrets={"S": "hunter2"})
    (job.folder / "cases.jsonl").write_text('{"id": "0", "case": {}}\n')
    assert answers(job.run())["0"]["message"] == "bad ***"
