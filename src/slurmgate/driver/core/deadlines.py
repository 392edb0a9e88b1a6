"""When the evidence on a try is as complete as it will get. Every wait here is bounded."""

from slurmgate.driver.assignment import LaunchMode
from slurmgate.driver.core.tries import LiveTry
from slurmgate.model.config import Pool

OWN_WORD_S = 30.0  # a complete result decides alone once Slurm has failed to confirm it for this long
_CLEANUP_S = 3.0  # an Epilog may take minutes, and must not hold up the verdict
_KILL_WAIT_S = 90.0
_ACCOUNTING_LAG_S = 120.0
_FIRST_SECONDS_S = 6.0  # for which accounting may not know a job at all
_LAST_WORDS_S = 2.0
_FENCE_S = 8.0  # for an agent that outlived NODE_FAIL to see its stop file and end the workload


def own_word_s(pool: Pool) -> float:
    return min(OWN_WORD_S, pool["outage_timeout_s"])


def is_ripe(live: LiveTry, pool: Pool, now: float) -> bool:
    if live.batch.jobs == [] or (live.imposed and not live.is_ours):
        return True
    if live.imposed and live.over_at is None:  # Slurm has not ended the job for being asked to.
        patience = _CLEANUP_S if live.strange_at else max(pool["outage_timeout_s"], _KILL_WAIT_S)
        if live.cancelled_at and now - live.changed_at > patience:
            return True
    if live.awaits_accounting and _asked_for(live, pool, now) < _FIRST_SECONDS_S:
        return False
    if live.result_at is not None:
        return live.batch.jobs is not None and _result_is_ripe(live, pool, now)
    return live.over_at is not None and now - live.over_at >= _wait_without_result(live, pool)


def _asked_for(live: LiveTry, pool: Pool, now: float) -> float:
    """From the job's end to Slurm's last answer: a wait must not run out between two queries."""
    if live.over_at is None or now - live.over_at > own_word_s(pool):
        return float("inf")
    return live.heard_at - live.over_at


def _result_is_ripe(live: LiveTry, pool: Pool, now: float) -> bool:
    waited = now - (live.result_at or now)
    if live.over_at is not None:
        # A script's own TERM handler may run on after the result, for as long as Slurm lets it.
        may_run_on = live.batch.mode is LaunchMode.SCRIPT and not live.announced_end
        long_enough = waited > _KILL_WAIT_S if may_run_on else _asked_for(live, pool, now) > _CLEANUP_S
        return live.slurm.released or long_enough
    return waited > own_word_s(pool) and not live.strange_at and not live.requeued


def _wait_without_result(live: LiveTry, pool: Pool) -> float:
    witnesses, final = live.slurm, live.final
    if not witnesses.released and (live.has_agent or not final):
        return _KILL_WAIT_S if live.has_agent and not live.requeues_itself else pool["outage_timeout_s"]
    if pool["scheduler"] == "local":
        return 0.2
    if final is None and not live.imposed:
        if witnesses.accounting_is_silent:
            return float("inf")  # The outage's own limit ends this.
        if witnesses.accounting_lags:
            return min(_ACCOUNTING_LAG_S, pool["outage_timeout_s"])
        return pool["file_wait_s"] if live.has_agent else _FIRST_SECONDS_S
    if not live.has_agent:
        return 0.0
    state = final.state if final else None
    if state == "COMPLETED":
        return pool["file_wait_s"]
    if state == "NODE_FAIL" or (live.requeued and live.started):
        return _FENCE_S
    return _LAST_WORDS_S if live.started or state == "FAILED" else 0.0
