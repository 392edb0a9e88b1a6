"""Takes a try whose evidence is in to its end: collect, decide, record."""

import time
from collections.abc import Sequence

from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.actions import Log
from slurmgate.driver.core.events import FilesLate
from slurmgate.driver.core.tries import LiveTry, Shard
from slurmgate.driver.finish.collector import Collector
from slurmgate.driver.finish.nesting import continue_record
from slurmgate.driver.finish.records import make_record, stages_with, try_entry, write_record
from slurmgate.driver.finish.try_files import CollectedTry, suspect_try
from slurmgate.driver.launch.bad_nodes import BadNodes
from slurmgate.driver.launch.launcher import config_of
from slurmgate.metrics.evaluate import Evaluation
from slurmgate.model.entries import Recorded
from slurmgate.model.record import Error, ErrorType, Record, make_error
from slurmgate.verdict.decide import Terms, decide, has_only_regressed
from slurmgate.verdict.judge import Evidence


class Finisher:
    def __init__(self, context: PoolContext, collector: Collector, bad_nodes: BadNodes) -> None:
        self._context = context
        self._collector = collector
        self._bad_nodes = bad_nodes

    def finish(self, tries: Sequence[LiveTry], *, may_retry: bool) -> None:
        context = self._context
        visible = self._collector.collect(tries)
        recorded: dict[LiveTry, Recorded] = {}
        try:
            for live in tries:
                if entry := self._record(live, live in visible, may_retry):
                    recorded[live] = entry
                    self._collector.forget(live)
                else:
                    context.tell(FilesLate(live))
        finally:
            context.perform(Log(list(recorded.values())))
        context.host.remove(dict.fromkeys(path for live in recorded for path in self._litter(live)))

    def leave_open(self, shard: Shard, type: ErrorType, message: str) -> Error | None:
        """Writes a record for a shard that the ledger still has as open, and returns its error."""
        context, live, tries, stages = self._context, shard.live, shard.tries, shard.stages
        if live is None and tries:  # It waits for a retry, and the record of its last try stands.
            return None
        error = (live and live.abort.error) or make_error(live.stage if live else "prepare", type, message)
        if live:
            error = CollectedTry(context.run, live, 0).cited(error)
            tries = [*tries, {**try_entry(context, live), "error": error}]
            stages = stages_with(live, tries[-1])
        record = make_record(context, shard, config_of(shard), tries, stages)
        record["error"] = error
        write_record(context, shard, record)
        return error

    def _record(self, live: LiveTry, visible: bool, may_retry: bool) -> Recorded | None:
        context, shard, now = self._context, live.shard, time.monotonic()
        ended = try_entry(context, live)
        files = CollectedTry(context.run, live, ended["run_s"])
        retry = files.config["retry"] if files.config and may_retry else None
        terms = Terms(
            files_are_visible=visible,
            may_wait=bool(context.slurm) and now - live.collecting_at < context.pool["file_wait_s"],
            file_wait_s=context.pool["file_wait_s"],
            has_retry=retry is not None and shard.retries_spent < retry["max"],
            retry_wait_s=retry["wait_s"] if retry else 0,
            may_confirm=retry is not None and context.run.confirm and not suspect_try(shard),
        )
        decision = decide(_evidence(live, files), files, terms)
        if decision is None:
            return None
        ended["error"], cases = decision.error, decision.evaluation.case_results
        avoid = self._bad_nodes.learn(live, decision.error, ended["nodes"]) if decision.error else []
        stages = stages_with(live, ended)
        record = make_record(context, shard, files.config, [*shard.tries, ended], stages)
        record["job_passed"] = decision.job_passed
        self._add_findings(record, live, decision.evaluation)
        # An inner driver has made the retries that there were to make.
        wait_s = None if continue_record(record, files.inner, cases) else decision.next_try_in_s
        ended["error"] = record["error"]
        write_record(context, shard, record, cases)
        return Recorded(
            shard.id,
            shard.attempt,
            ended,
            stages,
            retry_at=None if wait_s is None else context.state.epoch + now + wait_s,
            spent=shard.retries_spent + (wait_s is not None and decision.spends_retry),
            avoid=[*shard.avoid, *avoid],
        )

    def _add_findings(self, record: Record, live: LiveTry, evaluation: Evaluation) -> None:
        record.update({"metrics": evaluation.metrics, "checks": evaluation.checks, "cases": evaluation.cases})
        record["warnings"] = [*dict.fromkeys(live.notes.warnings), *evaluation.warnings]
        if result := live.agent.result:
            record.update({"steps": result["steps"], "environment": result["environment"]})
            record["warnings"] += result.get("warnings", [])
        if live.is_ours and live.batch.jobs and not live.slurm.released:
            record["warnings"].append("Slurm had not confirmed the release of the job's nodes")
        gate, error = self._context.run.gate, record["error"]
        if (
            gate
            and error
            and has_only_regressed(error, evaluation)
            and (difference := gate.difference(record))
        ):
            error["message"] += f". {difference}"

    def _litter(self, live: LiveTry) -> list[str]:
        """What is no longer needed on the host."""
        batch, places = live.batch, self._context.places
        litter = [f"{places.signals}/{live.signal}.{event}" for event in ("started", "done")]
        if not batch.tries and not batch.lingers and not batch.shared:
            # In a workdir its intent stays, by which `recover` finds the finished tries too.
            litter.append(places.batch(batch.name) + ("" if places.in_place else "/secrets"))
        return litter


def _evidence(live: LiveTry, files: CollectedTry) -> Evidence:
    final, result = live.final, live.agent.result
    state = final.state if final else "CANCELLED" if live.was_cancelled_in_its_array else None
    has_passed = result is not None and result["failure"] is None and state == "COMPLETED"
    return Evidence(
        has_agent=live.has_agent,
        started=live.started,
        result=result,
        state=state,
        exit_code=final.exit_code if final else None,
        step_out_of_memory=live.slurm.step_out_of_memory,
        requeued=live.slurm.requeued,
        imposed=live.abort.error,
        is_all_submitted=live.batch.mode is not LaunchMode.COMMAND or live.slurm.is_all_submitted,
        logs=[] if has_passed else files.logs(),
        steps=[step["name"] for step in files.config["workload"]["steps"]] if files.config else (),
    )
