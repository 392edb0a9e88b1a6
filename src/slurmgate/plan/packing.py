"""Puts service replicas on nodes and GPUs. It knows nothing of the suite."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from heapq import heappop, heappush

from slurmgate.agent.protocol import Placement

Replicas = dict[str, list[Placement]]  # by service


@dataclass(frozen=True)
class Need:
    replicas: int
    nodes: int | None
    gpus: int | None
    node: str | None = None  # the name of the one node that it is on
    exclusive: bool = False

    @property
    def all_gpus(self) -> int:
        return self.replicas * (self.nodes or 1) * (self.gpus or 0)


Needs = dict[str, Need]


def nodes_of(replicas: Replicas) -> set[int]:
    return {
        node for placements in replicas.values() for placement in placements for node in placement["nodes"]
    }


def place_together(needs: Needs, node_limit: int | None, capacity: int | None) -> Replicas:
    """On as few nodes as hold them. `capacity` is the GPUs of a node, where something says."""
    return _place(needs, capacity or _smallest_capacity(needs, node_limit), node_limit)


def place_apart(needs: Needs, node_limit: int | None, capacity: int | None) -> Replicas:
    """For services with `node` or `exclusive`. Nodes that are left over take replicas from the others."""
    zones = _zones(needs)

    def is_enough(gpus: int) -> bool:
        return len(nodes_of(_in_zones(zones, gpus, 1))) <= (node_limit or 0)

    if not capacity:
        capacity = _smallest_capacity(needs, node_limit)
        capacity = max(
            capacity, *(sum(need.all_gpus for need in zone.values() if need.node) for zone in zones)
        )
        if node_limit:
            larger = range(capacity, sum(need.all_gpus for need in needs.values()))
            capacity += bisect_left(larger, True, key=is_enough)
    replicas = _in_zones(zones, capacity, None)
    if node_limit and len(nodes_of(replicas)) > node_limit:
        replicas = _in_zones(zones, capacity, 1)
    _use_spare_nodes(replicas, needs, node_limit or 0)
    return replicas


def _zones(needs: Needs) -> list[Needs]:
    """The services that may share nodes. Those that ask for nothing come first, where the steps run."""
    zones: dict[tuple[str, ...], Needs] = {(): {}}
    for name, need in needs.items():
        key = ("node", need.node) if need.node else ("exclusive", name) if need.exclusive else ()
        zones.setdefault(key, {})[name] = need
    return list(filter(None, zones.values()))


def _in_zones(zones: list[Needs], capacity: int, node_limit: int | None) -> Replicas:
    replicas: Replicas = {}
    first = 0
    for zone in zones:
        if any(need.node for need in zone.values()):
            placed = _place(zone, sum(need.all_gpus for need in zone.values()), 1)
        else:
            packed = len(nodes_of(_pack(zone, capacity)))
            placed = _place(zone, capacity, node_limit and max(node_limit, packed))
        for name, placements in placed.items():
            replicas[name] = [
                Placement(nodes=[first + node for node in one["nodes"]], gpus=one["gpus"])
                for one in placements
            ]
        first += len(nodes_of(placed))
    return replicas


def _use_spare_nodes(replicas: Replicas, needs: Needs, nodes: int) -> None:
    """Replicas with GPUs move first, and then the others, each time from the most crowded node."""
    used = len(nodes_of(replicas))
    with_gpus = [one for name, need in needs.items() if need.gpus and not need.node for one in replicas[name]]
    others = [one for name, need in needs.items() if not (need.gpus or need.node) for one in replicas[name]]
    used = _move(with_gpus, with_gpus, range(used, nodes))
    _move(others, with_gpus + others, range(used, nodes))
    _renumber_gpus([one for name, need in needs.items() if need.gpus for one in replicas[name]])


def _move(movable: list[Placement], neighbours: list[Placement], spare: range) -> int:
    """Returns the first node that is still spare."""
    crowd = Counter(node for one in neighbours for node in one["nodes"])

    def turn(index: int) -> tuple[int, int]:
        """The least goes first: the last replica of the most crowded node."""
        return -min(crowd[node] for node in movable[index]["nodes"]), -index

    waiting = sorted(map(turn, range(len(movable))))
    while waiting and spare:
        old = heappop(waiting)
        mover, now = movable[-old[1]], turn(-old[1])
        if now != old:  # Another has left its node.
            heappush(waiting, now)
        elif now[0] < -1 and (count := len(mover["nodes"])) <= len(spare):
            crowd.subtract(mover["nodes"])
            mover["nodes"], spare = list(spare[:count]), spare[count:]
    return spare.start


def _renumber_gpus(placements: list[Placement]) -> None:
    """Closes the gaps that were left, so that the job asks for no GPU that nothing uses."""
    taken: Counter[int] = Counter()
    for placement in sorted(placements, key=lambda one: one["gpus"][0]):
        first, width = max(taken[node] for node in placement["nodes"]), len(placement["gpus"])
        placement["gpus"] = list(range(first, first + width))
        for node in placement["nodes"]:
            taken[node] = first + width


def _place(needs: Needs, capacity: int, node_limit: int | None) -> Replicas:
    return _pack(needs, capacity) | _spread(needs, node_limit)


def _smallest_capacity(needs: Needs, node_limit: int | None) -> int:
    """Where nothing says how many GPUs a node has, ask for no more than the job itself implies."""
    widest = max((need.gpus or 0 for need in needs.values()), default=0)
    total = sum(need.all_gpus for need in needs.values())
    return max(widest, -(-total // node_limit)) if node_limit else widest


def _pack(needs: Needs, capacity: int) -> Replicas:
    """Those with GPUs: first fit, widest first. A replica has the same GPU indexes on each of its nodes."""
    used: list[int] = []  # by node
    replicas: Replicas = {}
    for name, need in sorted(needs.items(), key=lambda item: -(item[1].gpus or 0)):
        width, count = need.gpus or 0, need.nodes or 1
        for _ in range(need.replicas if width else 0):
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


def _spread(needs: Needs, node_limit: int | None) -> Replicas:
    """With no GPUs to keep apart, replicas that give `nodes` take them in turn; others use the first."""
    replicas: Replicas = {}
    turn = 0
    for name, need in needs.items():
        for _ in range(0 if need.gpus else need.replicas):
            nodes = [0]
            if need.nodes:
                available = max(node_limit, need.nodes) if node_limit else turn + need.nodes
                nodes = sorted((turn + offset) % available for offset in range(need.nodes))
                turn += need.nodes
            replicas.setdefault(name, []).append(Placement(nodes=nodes, gpus=[]))
    return replicas
