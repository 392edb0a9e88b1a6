"""Judging what a shard's tries left behind: metrics, cases and checks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slurmgate.agent.protocol import AgentResult
from slurmgate.metrics.cases import Answered, count_cases, read_answers, why_cases_fail
from slurmgate.metrics.checks import Checker, RegressionGate
from slurmgate.metrics.outputs import Outputs
from slurmgate.metrics.sources import Collector
from slurmgate.metrics.values import make_metric
from slurmgate.model.config import ShardConfig
from slurmgate.model.record import CaseCounts, CaseResult, CheckResult, Error, Metric, Record, make_error


@dataclass
class Evaluation:
    metrics: list[Metric] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    cases: CaseCounts | None = None
    case_results: list[CaseResult] = field(default_factory=list)
    error: Error | None = None  # CaseFailed, else ResultInvalid, else CheckFailed
    warnings: list[str] = field(default_factory=list)
    awaits_files: bool = False  # a declared file is absent, and may only be late


def evaluate(
    config: ShardConfig,
    tries: Sequence[Path],
    result: AgentResult | None,
    *,
    suite_folder: Path | None,
    gate: RegressionGate | None,
    duration_s: float | None = None,
) -> Evaluation:
    """The last try decides, but answers count from all. `duration_s` is for a job that had no agent."""
    if not tries:
        return Evaluation(error=make_error("collect", "ResultInvalid", "the job never ran"))
    outputs = Outputs(tries[-1], [step["name"] for step in config["workload"]["steps"]])
    killed = result["failure"] is not None if result else duration_s is None
    collector = Collector(config, outputs, killed=killed)
    collector.read_results()
    for source in config["metrics"]:
        if source["format"] != "junit":
            collector.read_source(source)
    answered, case_error = _judge_cases(config, tries, outputs, collector)

    metrics = collector.metrics + (answered.metrics if answered else [])
    duration_s = result["duration_s"] if result else duration_s
    if duration_s is not None:
        metrics.append(make_metric("duration_s", duration_s, "s"))
    if config["workload"]["power"] and result:
        metrics += _power(config, tries[-1], result, metrics, collector)

    case_results = answered.results if answered else []
    case_ids = {case["id"] for case in case_results}
    checks = Checker(config, metrics, collector.better, suite_folder, gate, case_ids).run()
    return Evaluation(
        metrics=metrics,
        checks=checks,
        cases=count_cases(case_results) if answered else None,
        case_results=case_results,
        error=case_error or collector.error or _check_error(checks, collector),
        warnings=collector.warnings,
        awaits_files=collector.awaits_files,
    )


def fit_for_baseline(record: Record) -> bool:
    """Whether the values are true measurements, however they compared with their bounds."""
    return record["job_passed"] and (record["error"] is None or record["error"]["type"] == "CheckFailed")


def _judge_cases(
    config: ShardConfig, tries: Sequence[Path], outputs: Outputs, collector: Collector
) -> tuple[Answered | None, Error | None]:
    rules = config["workload"]["cases"]
    tests = collector.read_tests()
    if not rules and tests is None:
        return None, None
    answered = read_answers(tries) if rules else Answered()
    for name, problem in answered.damaged:
        collector.reject_file(name, problem, folder="")
    collector.require_checked_metrics(answered.rows)
    answered.results += tests or []
    reason = why_cases_fail(answered)
    if reason is None or (collector.error and not answered.results):
        return answered, None
    logs = [f"{rules['step']}.log"] if rules else outputs.step_logs()
    evidence = f"{outputs.folder.name}/{logs[-1]}" if logs else None
    return answered, make_error("run", "CaseFailed", reason, evidence=evidence)


def _power(
    config: ShardConfig, folder: Path, result: AgentResult, metrics: list[Metric], collector: Collector
) -> list[Metric]:
    from slurmgate.metrics.power import power_metrics

    rules = config["workload"]["power"]
    power = power_metrics(config["workload"], folder, result, metrics)
    if power.invalid is None:
        return list(power.metrics)
    message = f"the power measurement is invalid: {power.invalid}"
    if rules and rules["required"]:
        collector.reject(message)
    else:
        collector.warnings.append(message)
    return []


def _check_error(checks: list[CheckResult], collector: Collector) -> Error | None:
    failed = [check for check in checks if check["passed"] is False]
    if not failed:
        return None
    others = f" ({len(failed)} of {len(checks)} checks failed)" if len(failed) > 1 else ""
    return collector.check_error(failed[0], others)
