"""The size of a shard's allocation, and where each service replica goes in it."""

from dataclasses import dataclass, replace

from slurmgate.agent.protocol import Placement
from slurmgate.plan.packing import Need, Needs, place_apart, place_together
from slurmgate.plan.scope import Scope
from slurmgate.suite.problems import quote
from slurmgate.suite.sections import Job, Service

MAX_REPLICA_NODES = 4096


@dataclass(frozen=True)
class Machines:
    """What the plan needs to know of a pool."""

    pool: str
    is_local: bool
    gpus_per_node: int | None


@dataclass(frozen=True)
class Layout:
    nodes: int
    gpus: int  # per node
    replicas: dict[str, list[Placement]]  # of each service that is switched on
    is_spread: bool = False  # over all of the job's nodes, as far as the replicas go


def lay_out(job: Job, machines: Machines, scope: Scope) -> Layout:
    nodes, gpus = scope.maybe(job.nodes), scope.maybe(job.gpus)
    needs = {
        str(name): _need(service, replicas, scope)
        for name, service in job.services.items()
        if (replicas := scope.replicas(service))
    }
    if sum(need.replicas * (need.nodes or 1) for need in needs.values()) > MAX_REPLICA_NODES:
        scope.problems.add(
            job.place, f"the replicas' nodes add up to over the limit of {MAX_REPLICA_NODES:,}"
        )
        needs = {}
    if not _check_named_nodes(job, needs, gpus or machines.gpus_per_node, scope):
        needs = {}
    # Spreading a job that says neither would move its replicas, and with them the figures of its history.
    is_spread = any(service.node or service.exclusive for service in job.services.values())
    layout = _fit(needs, nodes, gpus, machines, is_spread) if needs else Layout(nodes or 1, gpus or 0, {})
    if job.nodes and nodes and layout.nodes > nodes:
        scope.problems.add(
            job.nodes.place, f"the services need {layout.nodes} nodes; raise or remove `nodes`"
        )
    elif machines.is_local and layout.nodes > 1:
        message = (
            f"the job needs {layout.nodes} nodes and pool `{machines.pool}` has one; choose a Slurm pool"
        )
        scope.problems.add((job.nodes or job).place, message)
    if job.gpus and gpus is not None and layout.gpus > gpus:
        scope.problems.add(
            job.gpus.place, f"a service needs {layout.gpus} GPUs a node; raise or remove `gpus`"
        )
    elif machines.gpus_per_node is not None and layout.gpus > machines.gpus_per_node:
        message = (
            f"the job needs {layout.gpus} GPUs a node and pool `{machines.pool}` has {machines.gpus_per_node}"
        )
        scope.problems.add((job.gpus or job).place, f"{message}; `gpus` counts per node")
    return layout


def _need(service: Service, replicas: int, scope: Scope) -> Need:
    need = Need(
        replicas,
        scope.maybe(service.nodes),
        scope.maybe(service.gpus),
        scope.maybe(service.node),
        scope.get(service.exclusive, False),
    )
    if service.node and need.node and (need.nodes or 1) > 1:
        message = f"`node` names one node and a replica has {need.nodes}; use `exclusive: true`"
        scope.problems.add(service.node.place, message)
        return replace(need, node=None, exclusive=True)
    return need


def _check_named_nodes(job: Job, needs: Needs, capacity: int | None, scope: Scope) -> bool:
    """Whether each can hold its services."""
    before = scope.problems.times_added
    for name, service in job.services.items():
        if service.node and name in needs and (node := needs[name].node):
            together = {other: need for other, need in needs.items() if need.node == node}
            gpus = sum(need.all_gpus for need in together.values())
            if needs[name].exclusive and (others := [other for other in together if other != name]):
                message = f"`{name}` is exclusive and shares the node {quote(node)} with `{others[0]}`"
                scope.problems.add(service.node.place, f"{message}; remove `exclusive` or a `node`")
            elif capacity and gpus > capacity and name == next(iter(together)):
                message = f"the services on the node {quote(node)} need {gpus} GPUs and a node has {capacity}"
                scope.problems.add(service.node.place, f"{message}; move one, or use `exclusive: true`")
    return scope.problems.times_added == before


def _fit(needs: Needs, nodes: int | None, gpus: int | None, machines: Machines, is_spread: bool) -> Layout:
    place = place_apart if is_spread else place_together
    replicas = place(needs, nodes or (1 if machines.is_local else None), gpus or machines.gpus_per_node)
    placed = [placement for placements in replicas.values() for placement in placements]
    # Where no service names its GPUs they are not divided, and every service sees the job's.
    for placement in placed if all(need.gpus is None for need in needs.values()) else ():
        placement["gpus"] = list(range(gpus or 0))
    return Layout(
        nodes=max(nodes or 1, *(max(placement["nodes"]) + 1 for placement in placed)),
        gpus=max(gpus or 0, *(max(placement["gpus"], default=-1) + 1 for placement in placed)),
        replicas=replicas,
        is_spread=is_spread,
    )
