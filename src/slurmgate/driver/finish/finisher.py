"""Takes a try whose evidence is in to its end: collect, judge, record, and decide on a retry."""

import functools
import json
import re
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.canceller import stage_of
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.tries import LiveTry, Shard
from slurmgate.driver.finish.collector import Collector
from slurmgate.driver.finish.nesting import continue_record, read_inner
from slurmgate.driver.finish.records import make_record, stages_with, try_entry, write_record
from slurmgate.driver.launch.bad_nodes import BadNodes
from slurmgate.driver.launch.launcher import CONFIG_NAME
from slurmgate.driver.restore import apply_ending
from slurmgate.metrics.checks import RegressionGate
from slurmgate.metrics.evaluate import Evaluation, evaluate
from slurmgate.model.config import ShardConfig
from slurmgate.model.record import Error, ErrorType, Metric, Record, make_error
from slurmgate.outdir.layout import try_name
from slurmgate.outdir.ledger import Entry
from slurmgate.verdict.explain import Finding, explain_log
from slurmgate.verdict.judge import SCHEDULER_LOG, Evidence, Explain, explained, judge

_LOOK_AGAIN_S = 0.5
_NO_DEVICE = re.compile(
    r"no \w+ GPUs are|no \w+-capable device|no NVIDIA driver|NO_DEVICE|ErrorNoDevice"
    "|No visible GPU devices|No devices were found|NVIDIA-SMI has failed",
    re.I,
)


class Finisher:
    def __init__(
        self, site: PoolContext, collector: Collector, bad_nodes: BadNodes, waiting: deque[Shard]
    ) -> None:
        """A shard that is to be tried again goes to the front of `waiting`."""
        self._waiting = waiting
        self._site = site
        self._collector = collector
        self._bad_nodes = bad_nodes

    def conclude(self, tries: Sequence[LiveTry], *, may_retry: bool) -> None:
        """A try whose files are late is left for later."""
        site, now = self._site, time.monotonic()
        for live in tries:
            live.collecting_at = live.collecting_at or now
        site.tell_to_stop([live for live in tries if live.has_agent and live.batch.jobs and not live.result])
        visible = self._collector.collect(tries)
        ended: dict[LiveTry, Entry] = {}
        try:
            for live in tries:
                if entry := self._record(live, live in visible, may_retry):
                    ended[live] = entry
                else:
                    live.collect_after = now + _LOOK_AGAIN_S
        finally:
            site.run.ledger.append_all(ended.values())
            litter = [path for live, entry in ended.items() for path in self._close(live, entry)]
            self._waiting.extendleft(live.shard for live in reversed(ended) if not live.shard.closed)
        site.host.remove(litter)

    def leave_open(self, shard: Shard, type: str, message: str) -> None:
        """A record for a shard that the driver must leave unfinished. The ledger still has it as open."""
        live, tries, stages = shard.live, shard.tries, shard.stages
        if live is None and tries:  # It waits for a retry, and the record of its last try stands.
            return
        shard.error = (live and live.imposed) or make_error(
            stage_of(live) if live else "prepare", type, message
        )
        if live:
            shard.error = _relative_to_record(shard.error, live)
            tries = [*tries, try_entry(self._site, live, shard.error)]
            stages = stages_with(live, tries[-1])
        record = make_record(self._site, shard, _config_of(shard), tries, stages)
        record.update({"error": shard.error, "ci_job": self._site.run.caller.ci_job})
        write_record(self._site, shard, record)

    def _record(self, live: LiveTry, visible: bool, may_retry: bool) -> Entry | None:
        site, shard = self._site, live.shard
        assert live.collecting_at
        patient = bool(site.slurm) and time.monotonic() - live.collecting_at < site.pool["file_wait_s"]
        if patient and not visible:
            return None
        config = _config_of(shard)
        explain = _explainer(live.folder, config, suite_job=live.batch.mode is LaunchMode.SUITE)
        error = judge(_evidence(live, site, config), explain)
        if error is None and not visible:
            message = f"files that the job wrote were still not visible after {site.pool['file_wait_s']:g} s"
            error = make_error("collect", ErrorType.JOB_STATUS_UNKNOWN, message)
        ended = try_entry(site, live, error and _relative_to_record(error, live))
        inner = read_inner(live.folder)
        evaluation = self._evaluate(live, config, None if error else ended["run_s"], inner.metrics)
        if error is None and patient and evaluation.awaits_files:
            return None
        if error is None and evaluation.error:
            ended["error"] = _with_cause(evaluation.error, live, explain)
        if config and ended["error"] and ended["error"]["blame"] == "infra":
            retries = may_retry and shard.retries_spent < config["retry"]["max"]
            ended["error"] = _with_standing(ended["error"], live, config, evaluation, retries=retries)
        avoid = self._bad_nodes.learn(live, ended["error"], ended["nodes"]) if ended["error"] else []
        stages = stages_with(live, ended)
        record = make_record(site, shard, config, [*shard.tries, ended], stages)
        record["job_passed"] = error is None and (
            ended["error"] is None or ended["error"]["stage"] == "collect"
        )
        record["ci_job"] = site.run.caller.ci_job
        self._add_findings(record, live, evaluation)
        continued = continue_record(record, inner, evaluation.case_results)
        ended["error"] = record["error"]
        write_record(site, shard, record, evaluation.case_results)
        # An inner driver has made the retries that there were to make.
        wait_s, spends = self._next_try(record, shard, config) if may_retry and not continued else (None, 0)
        return {
            "kind": "ended",
            "shard": shard.id,
            "attempt": shard.attempt,
            "try": ended,
            "stages": stages,
            "retry_at": None if wait_s is None else time.time() + wait_s,
            "spent": shard.retries_spent + spends,
            "avoid": [*shard.avoid, *avoid],
        }

    def _evaluate(
        self, live: LiveTry, config: ShardConfig | None, duration_s: float | None, inner: Sequence[Metric]
    ) -> Evaluation:
        run = self._site.run
        if config is None:
            return Evaluation(
                error=make_error("collect", ErrorType.JOB_STATUS_UNKNOWN, f"the try's {CONFIG_NAME} is lost")
            )
        if not live.started and not live.final and not config["workload"]["cases"]:
            return Evaluation()
        folders = [live.shard.folder / try_name(number + 1) for number in range(live.number)]
        gate: RegressionGate | None = run.gate
        if run.gate and (suspect := _suspect_try(live.shard)):
            first = evaluate(config, folders[:suspect], None, suite_folder=run.folder, gate=run.gate)
            gate = run.gate.confirming(first.checks)
        evaluation = evaluate(
            config,
            folders,
            live.result,
            suite_folder=run.folder,
            gate=gate,
            duration_s=duration_s,
            inner=inner,
        )
        if (
            not evaluation.error
            and run.gate is None
            and any(check["regression"] for check in config["checks"])
        ):
            message = "the regression checks could not be made without the history"
            evaluation.error = make_error("collect", ErrorType.JOB_STATUS_UNKNOWN, message)
        return evaluation

    def _add_findings(self, record: Record, live: LiveTry, evaluation: Evaluation) -> None:
        record.update({"metrics": evaluation.metrics, "checks": evaluation.checks, "cases": evaluation.cases})
        record["warnings"] = [*dict.fromkeys(live.warnings), *evaluation.warnings]
        if live.result:
            record.update({"steps": live.result["steps"], "environment": live.result["environment"]})
            record["warnings"] += live.result.get("warnings", [])
        if live.is_ours and live.batch.jobs and not live.slurm.released:
            record["warnings"].append("Slurm had not confirmed the release of the job's nodes")
        gate, error = self._site.run.gate, record["error"]
        if gate and error and _only_regressed(record) and (difference := gate.difference(record)):
            error["message"] += f". {difference}"

    def _next_try(self, record: Record, shard: Shard, config: ShardConfig | None) -> tuple[float | None, int]:
        """How long to wait before it, and how many retries it spends."""
        error = record["error"]
        if error is None or config is None:
            return None, 0
        if self._site.run.confirm and _only_regressed(record):
            return (None if _suspect_try(shard) else 0.0), 0
        # A second wait in the same queue would only double the bound that `queue_timeout` promises.
        worthwhile = (
            error["blame"] == "infra" and error["retriable"] and error["type"] != ErrorType.QUEUE_TIMEOUT
        )
        if worthwhile and shard.retries_spent < config["retry"]["max"]:
            return config["retry"]["wait_s"], 1
        return None, 0

    def _close(self, live: LiveTry, entry: Entry) -> list[str]:
        """Returns what is no longer needed on the host."""
        site, batch, places = self._site, live.batch, self._site.places
        apply_ending(live.shard, entry)
        batch.tries.remove(live)
        self._collector.forget(live)
        litter = [f"{places.signals}/{live.signal}.{event}" for event in ("started", "done")]
        batch.lingers |= live.is_ours and bool(batch.jobs) and not live.slurm.released
        site.lingering |= batch.lingers
        if not batch.tries:
            site.retire(batch)
            if not batch.lingers and not batch.shared:
                # In a workdir its intent stays, by which `recover` finds the finished tries too.
                litter.append(places.batch(batch.name) + ("" if places.in_place else "/secrets"))
        return litter


def _evidence(live: LiveTry, site: PoolContext, config: ShardConfig | None) -> Evidence:
    final = live.final
    state = final.state if final else None
    if state is None and not live.started and live.batch.size > 1 and live.batch.known:
        state = "CANCELLED"  # Slurm keeps no row for an array's task that was cancelled while it pended.
    logs = (
        [path for path in live.folder.glob("*.log") if path.stat().st_size]
        if _needs_logs(live, state)
        else []
    )
    logs.sort(
        key=lambda path: (path.name not in (SCHEDULER_LOG, "submit.log"), path.stat().st_mtime), reverse=True
    )
    return Evidence(
        has_agent=live.has_agent,
        started=live.started,
        result=live.result,
        state=None if live.requeued and state == "CANCELLED" else state,  # That cancellation was ours.
        exit_code=final.exit_code if final else None,
        step_out_of_memory=live.slurm.step_out_of_memory,
        requeued=live.requeued,
        accounted=bool(site.slurm and site.slurm.has_accounting) and not live.slurm.accounting_is_silent,
        imposed=live.imposed,
        logs=[path.name for path in logs],
        steps=[step["name"] for step in config["workload"]["steps"]] if config else (),
    )


def _needs_logs(live: LiveTry, state: str | None) -> bool:
    return live.result is None or live.result["failure"] is not None or state != "COMPLETED"


def _explainer(folder: Path, config: ShardConfig | None, *, suite_job: bool) -> Explain:
    # Missing GPUs are no fault of the node's where the suite asked for none, by any means.
    flags = [*config["sbatch"], *config["pool"]["sbatch"]] if config else []
    resources = config["workload"]["resources"] if config and suite_job else None
    has_gpus = (
        not resources or resources["gpus"] or resources["exclusive"] or any("gpu" in flag for flag in flags)
    )

    @functools.cache
    def explain(log: str) -> Finding | None:
        finding = explain_log(folder / log, config["signatures"] if config else ())
        if finding and finding.cause == "gpu_hardware" and not has_gpus and _NO_DEVICE.search(finding.line):
            return replace(finding, cause="user_code", blame="user", retriable=False)
        return finding

    return explain


def _with_cause(error: Error, live: LiveTry, explain: Explain) -> Error:
    if error["type"] != ErrorType.CASE_FAILED or not error["evidence"]:
        return error
    log = error["evidence"].removeprefix(f"{live.folder.name}/")
    return _relative_to_record(explained({**error, "evidence": log}, explain), live)


def _with_standing(
    error: Error, live: LiveTry, config: ShardConfig, evaluation: Evaluation, *, retries: bool
) -> Error:
    from slurmgate.verdict.standing import with_standing_failure

    failure = live.result["failure"] if live.result else None
    # A chunk that was cut short goes on, so that its other cases get their answers.
    only_answers = config["workload"]["cases"] and all(one["format"] != "junit" for one in config["metrics"])
    is_cut_short = live.result is None or failure is not None
    carry_over = retries and bool(only_answers) and is_cut_short and error["type"] != ErrorType.CASE_FAILED
    return with_standing_failure(
        error, evaluation, live.folder, failure, config["signatures"], answers_carry_over=carry_over
    )


def _relative_to_record(error: Error, live: LiveTry) -> Error:
    """Where the error names no log that exists, the try's main log is still the place to start."""
    log = error["evidence"]
    if not log or not (live.folder / log).is_file():
        log = next((path.name for path in sorted(live.folder.glob("*.log")) if path.stat().st_size), None)
    return {**error, "evidence": log and f"{live.folder.name}/{log}"}


def _suspect_try(shard: Shard) -> int | None:
    """The number of the try whose regression is being confirmed."""
    types = [ended["error"] and ended["error"]["type"] for ended in shard.tries]
    return types.index(ErrorType.CHECK_FAILED) + 1 if ErrorType.CHECK_FAILED in types else None


def _only_regressed(record: Record) -> bool:
    failed = [check for check in record["checks"] if check["passed"] is False]
    is_check = bool(record["error"] and record["error"]["type"] == ErrorType.CHECK_FAILED)
    return is_check and all(check["kind"] == "regression" for check in failed)


def _config_of(shard: Shard) -> ShardConfig | None:
    if shard.assignment:
        return shard.assignment.resolved.config
    if shard.live is None:
        return None
    try:
        config: ShardConfig = json.loads((shard.live.folder / CONFIG_NAME).read_bytes())
    except (OSError, ValueError):
        return None
    return config
