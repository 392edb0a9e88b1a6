"""What is asked of Slurm and the share once, just before a try is judged."""

import posixpath
from collections.abc import Sequence

from slurmgate.driver.context import PoolContext
from slurmgate.driver.core.events import LookedAt
from slurmgate.driver.core.tries import LiveTry, Looked
from slurmgate.model import hostlist
from slurmgate.schedulers.slurm.replies import read_duplicate_id_nodes
from slurmgate.verdict.shortfalls import MOST_LOGS


def take_last_look(context: PoolContext, tries: Sequence[LiveTry]) -> None:
    assert context.slurm
    for live in tries:
        if not live.has_agent and live.started and live.slurm.jobs - live.notes.outputs.keys():
            find_outputs(context, live)
    paths = {path for live in tries for path in live.notes.logs[:MOST_LOGS]}
    # No list of sizes would show that these are cut short.
    unlisted = [live for live in tries if live.batch.jobs and not live.agent.result]
    places = context.places
    context.host.refresh(
        [
            *paths,
            *map(places.try_folder, unlisted),
            *(places.slurm_output(live) for live in unlisted if live.has_agent),
        ]
    )
    absent = paths.difference(context.host.existing(paths) if paths else ())
    # Slurm 22.05 lists a job that its node refused as CANCELLED, and only the node that it drains says why.
    # The last task of an array has the array's id, so all are cancelled with it.
    cancelled = {
        live: nodes
        for live in tries
        if live.final and live.final.state == "CANCELLED" and not live.abort.error
        if (nodes := _never_ran_on(live) + _never_ran_on(live.batch.tries[-1]))
    }
    drained = read_duplicate_id_nodes(context.slurm.node_table()) if cancelled else set()
    for live in tries:
        context.tell(LookedAt(live, Looked(absent, not drained.isdisjoint(cancelled.get(live, ())))))


def _never_ran_on(live: LiveTry) -> list[str]:
    final = live.final
    if final and final.state == "CANCELLED" and final.nodes and not (live.has_agent and live.started):
        return hostlist.expand(final.nodes)
    return []


def find_outputs(context: PoolContext, live: LiveTry) -> None:
    assert context.slurm
    for job in live.jobs:
        for name, files in context.slurm.outputs(job).items():
            live.notes.outputs[name] = [
                file.among(context.host.names(posixpath.dirname(file.path))) if file.host else file
                for file in files
            ]
