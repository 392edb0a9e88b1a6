"""Warns of nodes that a job pays for and leaves idle, and of an address that is not the service's."""

import re
from collections.abc import Iterator

from slurmgate.plan.packing import nodes_of
from slurmgate.plan.placement import Layout
from slurmgate.plan.scope import Scope, scope_of
from slurmgate.suite.loader import Suite
from slurmgate.suite.services.variables import advice_on
from slurmgate.suite.setting import variables_in

_REACHES_OTHER_NODES = re.compile(r"\b(?:srun|mpirun|mpiexec|ssh|pdsh|clush)\b")


def idle_nodes(suite: Suite, name: str, layout: Layout, scope: Scope) -> str | None:
    """Without services, a job's nodes are for its own commands to use."""
    job = suite.jobs[name]
    idle = layout.nodes - len({0} | nodes_of(layout.replicas))
    if not (idle and layout.replicas and job.nodes):
        return None
    # Apart from the plan's scope, which keeps every variable that it reads.
    apart = scope_of(suite, scope.environment.environ).at(scope.point, scope.definitions)
    tasks = apart.maybe(job.tasks)
    steps = [apart.get(step.tasks, tasks) for step in job.steps.values() if apart.is_on(step)] or [tasks]
    if any(steps) or any(_REACHES_OTHER_NODES.search(command.text) for command in job.commands):
        return None
    remedy = "lower `nodes`" + (
        "" if layout.is_spread else ", or give a service `exclusive: true` or a `node`"
    )
    point = ", ".join(f"{variable}={value}" for variable, value in scope.point.items())
    return (
        f"{job.nodes.place}: {idle} of the {layout.nodes} nodes of the job {name} would sit idle"
        f"{point and f', as at {point}'}: no service or step runs there; {remedy}"
    )


def hidden_addresses(suite: Suite, name: str) -> Iterator[str]:
    job = suite.jobs[name]
    counts = [job.tasks, *(one.tasks for one in (*job.setup.values(), *job.steps.values()))]
    counts += [count for one in job.services.values() for count in (one.tasks, one.nodes)]
    for service in job.services if any(counts) else ():
        if service.upper() == "MASTER":
            yield (
                f"{service.place}: in a command with ranks, $MASTER_PORT and $MASTER_ADDR are where the "
                f"ranks meet, not the address of the service `{service}`; rename it, or use $MASTER_URL"
            )


def callers_addresses(suite: Suite, name: str) -> Iterator[str]:
    job = suite.jobs[name]
    for setting in suite.job_templates[name] if job.services else ():
        for variable in variables_in(setting.template or ()):
            if advice := advice_on(variable.name, job):
                yield f"{setting.place}: ${{{variable.name}}} is read from the caller's environment; {advice}"
