"""What a try that infrastructure ended has already failed by itself. A retry would hide that."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from slurmgate.agent.protocol import Failure
from slurmgate.metrics.evaluate import Evaluation
from slurmgate.model.config import CustomSignature
from slurmgate.model.record import Error, ErrorType, make_error
from slurmgate.verdict.explain import explain_log
from slurmgate.verdict.failed_tests import FailedTest, failed_tests

# These make healthy code fail in any way at all, so what fails beside them is nobody's for certain.
_HARDWARE = ("gpu_hardware", "interconnect", "node_failure")
_BLAMED_BY_LOG = (
    ErrorType.JOB_FAILED,
    ErrorType.CASE_FAILED,
    ErrorType.JOB_STALLED,
    ErrorType.LOG_PATTERN_MATCHED,
    ErrorType.SERVICE_FAILED,
)
_MOST_EXPLAINED = 200

Excuses = Callable[[str], bool]  # whether a failure's own text shows it to be the infrastructure's


def with_standing_failure(
    error: Error,
    evaluation: Evaluation,
    folder: Path,
    failure: Failure | None,
    signatures: Sequence[CustomSignature],
    *,
    answers_carry_over: bool,
) -> Error:
    """`error` blames infrastructure. What is returned earns a retry only if nothing stands against one.

    With `answers_carry_over`, a retry keeps the cases that have failed, so they need not prevent it.
    """
    excuses = _excuses(error, signatures)
    failed = [] if answers_carry_over else evaluation.failed_cases
    if case := next((case for case in failed if not excuses(case["message"] or "")), None):
        said = (case["message"] or "").strip().partition("\n")[0][:300]
        own = make_error(
            "run", ErrorType.CASE_FAILED, f"{case['name']} failed" + (f": {said}" if said else "")
        )
        return _instead(error, {**own, "evidence": error["evidence"]}, is_certain=True)
    if evaluation.settled_check:
        return _instead(error, evaluation.settled_check, is_certain=True)
    if (
        failure
        and _matched_after_the_fault(error, failure, folder, signatures)
        and not excuses(failure["line"] or "")
    ):
        return _instead(error, {**error, "message": "the match comes after the fault"}, is_certain=False)
    by_log = error["type"] in _BLAMED_BY_LOG and not (failure and failure["blame"])
    for log, test in _reported(folder, error, assertions=by_log or evaluation.has_crashes):
        if not excuses("\n".join(test.output)):
            own = make_error(
                "run",
                error["type"],
                f"{test.name or 'an assertion'} failed",
                exit_code=error["exit_code"],
                evidence=f"{folder.name}/{log}",
                line=test.line.text[:500],
                line_number=test.line.number,
                cause="user_code",
                blame="user",
            )
            # Log text creates no failure: where the job did not fail by itself, it only prevents the retry.
            return _instead(error, own, is_certain=by_log)
    return error


def _matched_after_the_fault(
    error: Error, failure: Failure, folder: Path, signatures: Sequence[CustomSignature]
) -> bool:
    """A `fail_on` pattern such as `Traceback` matches before the line that names its cause."""
    if failure["kind"] != "pattern" or failure["blame"] or not failure["log"] or error["cause"] in _HARDWARE:
        return False
    fault = explain_log(folder / failure["log"], signatures)
    return fault is not None and fault.line_number < (failure["line_number"] or 0)


def _instead(error: Error, own: Error, *, is_certain: bool) -> Error:
    if not is_certain or error["cause"] in _HARDWARE:
        message = f"{error['message']}. It is not retried, as that would hide this: {own['message']}"
        return {**error, "message": message, "retriable": False}
    if error["type"] == own["type"]:
        own["message"] = f"{error['message']}; {own['message']}" if own["exit_code"] else own["message"]
    message = (
        f"{own['message']}. The try also met {error['cause'] or error['type']}, which does not explain that"
    )
    return {**own, "message": message}


def _reported(folder: Path, error: Error, *, assertions: bool) -> Iterator[tuple[str, FailedTest]]:
    for log in sorted(folder.glob("*.log")):
        is_cited = error["evidence"] == f"{folder.name}/{log.name}"
        for test in failed_tests(log):
            # An assertion before the cited line is one that the job survived.
            follows = is_cited and test.line.number > (error["line_number"] or 0)
            if test.name or (assertions and follows and error["cause"] not in _HARDWARE):
                yield log.name, test


def _excuses(error: Error, signatures: Sequence[CustomSignature]) -> Excuses:
    @functools.cache
    def excuses(text: str) -> bool:
        if not text.strip() or excuses.cache_info().currsize >= _MOST_EXPLAINED:
            return False
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace") as file:
            print(text, file=file, flush=True)
            finding = explain_log(Path(file.name), signatures)
        # A lost peer, say, follows from a fault that ends processes, and not from a busy port.
        follows = error["cause"] in _HARDWARE or error["type"] not in (
            ErrorType.JOB_FAILED,
            ErrorType.CASE_FAILED,
        )
        return finding is not None and (finding.blame == "infra" or (follows and finding.cause is None))

    return excuses
