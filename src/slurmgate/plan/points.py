"""Expands a matrix into its points."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from slurmgate.plan.scope import Scope
from slurmgate.suite.matrix import Matrix, Range

MAX_POINTS = 200_000

Values = dict[str, str]


def expand(matrix: Matrix | None, overrides: Mapping[str, list[str]], scope: Scope) -> list[Values]:
    if matrix is None:
        return [{}]
    problems_before = scope.problems.times_added
    axes: dict[str, Sequence[Any]] = {}
    for name, axis in matrix.axes.items():
        if is_replaced(matrix, name, overrides):
            axes[name] = overrides[name]
        elif isinstance(axis, Range):
            axes[name] = _numbers(axis, scope)
        else:
            axes[name] = [scope.table(entry) for entry in axis]
    excluded = [scope.table(entry) for entry in matrix.exclude]
    included = [scope.table(entry) for entry in matrix.include]
    size = math.prod(len(axis) for axis in axes.values())
    if size > MAX_POINTS:
        scope.problems.add(
            matrix.place, f"the matrix is over the limit of {MAX_POINTS:,} points; shorten an axis"
        )
    if scope.problems.times_added > problems_before:
        return []
    points: list[Values] = [{}] if axes or not matrix.include else []
    for name, items in axes.items():
        entries = [item if isinstance(item, dict) else {name: str(item)} for item in items]
        points = [point | entry for point in points for entry in entries]
    points = _with(_without(points, excluded), included)
    if not points:
        scope.problems.add(matrix.place, "`exclude` leaves no point; exclude less")
    return list({frozenset(point.items()): point for point in points}.values())


def listed(matrix: Matrix, name: str, scope: Scope) -> Sequence[int] | list[str]:
    """The values that the suite itself gives to an axis of one variable."""
    axis = matrix.axes[name]
    if isinstance(axis, Range):
        return _numbers(axis, scope)
    return scope.each(entry[name] for entry in axis)


def is_replaced(matrix: Matrix, name: str, overrides: Mapping[str, list[str]]) -> bool:
    return name in overrides and name in matrix.axes and matrix.axis_variables(name) == [name]


def _numbers(span: Range, scope: Scope) -> Sequence[int]:
    first, last = scope.maybe(span.first), scope.maybe(span.last)
    if first is None or last is None:
        return []
    if first > last or (span.times and first < 1):
        remedy = "write the smaller end first, and with `times` start at 1 or above"
        scope.problems.add(span.first.place, f"there is no range from {first} to {last}; {remedy}")
        return []
    if span.times is None:
        return range(first, last + 1, scope.get(span.step, 1))
    times = scope.get(span.times, 2)
    powers = (first * times**exponent for exponent in itertools.count())
    return [*itertools.takewhile(lambda number: number < last, powers), last]


def _without(points: list[Values], excluded: list[Values]) -> list[Values]:
    by_names: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for entry in excluded:
        by_names.setdefault(tuple(entry), set()).add(tuple(entry.values()))
    for names, unwanted in by_names.items():
        points = [point for point in points if tuple(map(point.get, names)) not in unwanted]
    return points


def _with(points: list[Values], included: list[Values]) -> list[Values]:
    """As on GitHub: an entry adds its variables to the points that it agrees with, or is a new point."""
    if not included:
        return points
    variables = {name for point in points for name in point}
    indexes: dict[tuple[str, ...], dict[tuple[str | None, ...], list[int]]] = {}
    extended = list(points)
    for entry in included:
        names = tuple(sorted(entry.keys() & variables))
        if names not in indexes:
            indexes[names] = {}
            for position, point in enumerate(points):
                indexes[names].setdefault(tuple(map(point.get, names)), []).append(position)
        positions = indexes[names].get(tuple(entry[name] for name in names), [])
        for position in positions:
            extended[position] = extended[position] | entry
        if not positions:
            extended.append(entry)
    return extended
