"""Retries forget nothing: what a try has failed by itself stays failed, whatever else befell it."""

import json
import shlex

from support.project import MARK

NOW = {"wait": "0s"}
PORT = "OSError: [Errno 98] Address already in use"
STALE = "OSError: [Errno 116] Stale file handle"
TRACE = ("Traceback (most recent call last):", '  File "a.py", line 3, in <module>')
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def first_try(commands, later="true"):
    return f'{MARK}; if [ "$SLURMGATE_TRY" = 1 ]; then {commands}; else {later}; fi'


def echo(*lines):
    return f"printf '%s\\n' {shlex.join(lines)}"


def report(*messages):
    tests = "".join(
        f'<testcase name="t{n}">' + (f'<failure message="{text}"/>' if text else "") + "</testcase>"
        for n, text in enumerate(messages)
    )
    return echo(f"<testsuite>{tests}</testsuite>") + ' > "$SLURMGATE_OUT/t.xml"'


def pytest_log(*messages):
    sections = [line for n, text in enumerate(messages) for line in (f"____ test_{n} ____", f"E   {text}")]
    return echo("===== FAILURES =====", *sections, "===== 2 failed =====")


def bounded(reduce=None):
    source = {"regex": r"loss=(?P<loss>\S+)", **({"reduce": reduce} if reduce else {})}
    return {"metrics": [source], "checks": [{"metric": "loss", "max": 1}]}


HIGH_LOSS = first_try(f"{echo('loss=5', STALE)}; exit 1", "echo loss=0")
# The job, what its error then says or None for a pass after a retry, and who is blamed.
JOBS = {
    "report": ({"run": first_try(f"{echo(PORT)}; {report('assert 0')}", report(None))}, "t0 failed", "user"),
    "report-twin": ({"run": first_try(f"{echo(STALE)}; {report(STALE)}", report(None))}, None, None),
    "report-of-two": (
        {"run": first_try(f"{echo(STALE)}; {report(STALE, 'assert 0')}; exit 1", report(None, None))},
        "t1 failed",
        "user",
    ),
    "log": ({"run": first_try(f"{pytest_log(STALE, 'assert 0')}; exit 1")}, "test_1 failed", "user"),
    "log-twin": ({"run": first_try(f"{pytest_log(STALE, STALE)}; exit 1")}, None, None),
    "assertion": (
        {"run": first_try(f"{echo(*TRACE, PORT, *TRACE, 'AssertionError: 3 != 4')}; exit 1")},
        "assertion",
        "user",
    ),
    "hardware": ({"run": first_try(f"{pytest_log(ECC, 'assert 0')}; exit 1")}, "not retried", "infra"),
    "pattern": (
        {"run": first_try(f"{echo(PORT, 'wrong answer')}; sleep 60"), "fail_on": ["wrong answer"]},
        "not retried",
        "infra",
    ),
    "pattern-twin": (
        {"run": first_try(echo("Traceback (most recent call last):", STALE)), "fail_on": ["Traceback"]},
        None,
        None,
    ),
    "check": ({"run": HIGH_LOSS, **bounded()}, "loss is 5", "user"),
    "check-of-a-peak": ({"run": HIGH_LOSS, **bounded("max")}, "loss is 5", "user"),
    "check-of-an-unfinished-series": ({"run": HIGH_LOSS, **bounded("last")}, None, None),
    "check-of-a-finished-step": (
        {
            "steps": {"train": first_try("echo loss=5", "echo loss=0"), "upload": f"{echo(STALE)}; exit 1"},
            **bounded("last"),
        },
        "loss is 5",
        "user",
    ),
}


def test_only_a_try_that_failed_nothing_by_itself_is_retried(local):
    local.suite("\n".join(f"{name}: {json.dumps({**job[0], 'retry': NOW})}" for name, job in JOBS.items()))
    local.run().expect(1)
    records = {record["job"]: record for record in local.records()}
    for name, (_, says, blame) in JOBS.items():
        error, tries = records[name]["error"], len(records[name]["tries"])
        if says:
            assert (name, tries, error["blame"], error["retriable"]) == (name, 1, blame, False)
            assert says in error["message"], name
        else:
            assert (name, tries, error) == (name, 2, None)


SERVE = """
import json, os, time
for line in open(os.environ["SLURMGATE_CASES"]):
    asked = json.loads(line)
    if asked["case"]["name"] == "c" and os.environ["SLURMGATE_TRY"] == "1":
        print("held", file=open(os.environ["MARKS"], "a"), flush=True)
        time.sleep(200)
    print(f"loss={asked['case']['loss']}", flush=True)
    with open(os.environ["SLURMGATE_RESULTS"], "a") as results:
        print(json.dumps({"id": asked["id"], "status": "ok"}), file=results)
"""


def test_a_preemption_forgets_no_number_of_the_cases_before_it(slurm):
    slurm.write("serve.py", SERVE)
    jobs = {}
    for name, reduce, first in (("each", None, 5), ("mean", "mean", 5), ("twin", "mean", 2)):
        slurm.write(f"{name}.json", json.dumps([{"name": n, "loss": first * (n == "a")} for n in "abc"]))
        jobs[name] = {"run": "python3 serve.py", "cases": f"{name}.json", "retry": NOW, **bounded(reduce)}
    slurm.suite("\n".join(f"{name}: {json.dumps(job)}" for name, job in jobs.items()))
    running = slurm.start_run()
    slurm.await_marks(3)
    slurm.cluster.run("sbatch", "-p", "urgent", "-N4", "--exclusive", "-o", "/dev/null", "--wrap", "true")
    running.wait().expect(1)
    types = {record["job"]: record["error"] and record["error"]["type"] for record in slurm.records()}
    assert types == {"each": "CheckFailed", "mean": "CheckFailed", "twin": None}


def test_a_node_that_fails_after_the_last_answer_buys_a_failed_case_no_retry(slurm):
    for command in ("squeue", "sacct"):
        slurm.wrap(command, 'real "$@" | sed "/\\.t1\\./s/COMPLETED/NODE_FAIL/"')
    slurm.write("cases.json", '[{"name": "a"}]')
    answer = (
        r"""sed "s/, .case.:.*/, \"status\": \"$status\"}/" "$SLURMGATE_CASES" >> "$SLURMGATE_RESULTS" """
    )
    slurm.job(f"{first_try('status=error', 'status=ok')}; {answer}", cases="cases.json", retry=NOW)
    slurm.run().expect(75)
    assert (len(slurm.marks), slurm.error["type"], slurm.error["retriable"]) == (1, "JobNodeFail", False)
