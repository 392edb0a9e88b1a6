"""The size of a shard's allocation, and where each service replica goes in it."""

from dataclasses import dataclass

from slurmgate.agent.protocol import Placement
from slurmgate.plan.scope import Scope
from slurmgate.suite.sections import Job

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


@dataclass(frozen=True)
class _Need:
    replicas: int
    nodes: int | None
    gpus: int | None


def lay_out(job: Job, machines: Machines, scope: Scope) -> Layout:
    nodes, gpus = scope.maybe(job.nodes), scope.maybe(job.gpus)
    needs = {
        str(name): _Need(
            scope.get(service.replicas, 1), scope.maybe(service.nodes), scope.maybe(service.gpus)
        )
        for name, service in job.services.items()
        if scope.is_on(service)
    }
    if sum(need.replicas * (need.nodes or 1) for need in needs.values()) > MAX_REPLICA_NODES:
        scope.problems.add(
            job.place, f"the replicas' nodes add up to over the limit of {MAX_REPLICA_NODES:,}"
        )
        needs = {}
    layout = _fit(needs, nodes, gpus, machines) if needs else Layout(nodes or 1, gpus or 0, {})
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


def _fit(needs: dict[str, _Need], nodes: int | None, gpus: int | None, machines: Machines) -> Layout:
    node_limit = nodes or (1 if machines.is_local else None)
    on_gpus = {name: need for name, need in needs.items() if need.gpus}
    capacity = gpus or machines.gpus_per_node or _smallest_capacity(list(on_gpus.values()), node_limit)
    replicas = _pack(on_gpus, capacity)
    # Where no service names its GPUs they are not divided, and every service sees the job's.
    shared = list(range(gpus or 0)) if all(need.gpus is None for need in needs.values()) else []
    replicas |= _spread({name: need for name, need in needs.items() if not need.gpus}, node_limit, shared)
    placed = [placement for placements in replicas.values() for placement in placements]
    return Layout(
        nodes=max(nodes or 1, *(max(placement["nodes"]) + 1 for placement in placed)),
        gpus=max(gpus or 0, *(max(placement["gpus"], default=-1) + 1 for placement in placed)),
        replicas=replicas,
    )


def _smallest_capacity(needs: list[_Need], node_limit: int | None) -> int:
    """Where nothing says how many GPUs a node has, ask for no more than the job itself implies."""
    widest = max((need.gpus or 0 for need in needs), default=0)
    total = sum(need.replicas * (need.nodes or 1) * (need.gpus or 0) for need in needs)
    return max(widest, -(-total // node_limit)) if node_limit else widest


def _pack(needs: dict[str, _Need], capacity: int) -> dict[str, list[Placement]]:
    """First fit, widest first. A replica has the same GPU indexes on each of its nodes."""
    used: list[int] = []  # by node
    replicas: dict[str, list[Placement]] = {}
    for name, need in sorted(needs.items(), key=lambda item: -(item[1].gpus or 0)):
        width, count = need.gpus or 0, need.nodes or 1
        for _ in range(need.replicas):
            nodes = [node for node, taken in enumerate(used) if taken + width <= capacity][:count]
            while len(nodes) < count:
                nodes.append(len(used))
                used.append(0)
            first = max(used[node] for node in nodes)
            for node in nodes:
                used[node] = first + width
            replicas.setdefault(name, []).append(
                Placement(nodes=nodes, gpus=list(range(first, first + width)))
            )
    return replicas


def _spread(needs: dict[str, _Need], node_limit: int | None, gpus: list[int]) -> dict[str, list[Placement]]:
    """With no GPUs to keep apart, replicas that give `nodes` take them in turn; others use the first."""
    replicas: dict[str, list[Placement]] = {}
    turn = 0
    for name, need in needs.items():
        for _ in range(need.replicas):
            nodes = [0]
            if need.nodes:
                available = max(node_limit, need.nodes) if node_limit else turn + need.nodes
                nodes = sorted((turn + offset) % available for offset in range(need.nodes))
                turn += need.nodes
            replicas.setdefault(name, []).append(Placement(nodes=nodes, gpus=gpus))
    return replicas
