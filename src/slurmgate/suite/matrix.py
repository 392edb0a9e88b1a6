"""A job's `matrix`, whose keys are the user's own."""

from dataclasses import dataclass, field
from typing import Any

from slurmgate.suite import values
from slurmgate.suite.document import Items, Node, Table, Text
from slurmgate.suite.fields import ANY_SCALAR, Reading
from slurmgate.suite.problems import Place, quote, suggest
from slurmgate.suite.setting import MATRIX_NAME, Setting

Entry = dict[str, Setting[str]]  # the variables that one value of an axis sets

_BOUND = values.whole(-(10**15), 10**15)
_RANGE_STRIDES = {"step": values.whole(1, 10**15), "times": values.whole(2, 10**15)}


@dataclass(frozen=True)
class Range:
    first: Setting[int]
    last: Setting[int]
    step: Setting[int] | None
    times: Setting[int] | None


@dataclass
class Matrix:
    place: Place
    axes: dict[str, list[Entry] | Range] = field(default_factory=dict)
    include: list[Entry] = field(default_factory=list)
    exclude: list[Entry] = field(default_factory=list)

    def axis_variables(self, name: str) -> list[str]:
        axis = self.axes[name]
        if isinstance(axis, Range) or not axis:
            return [name]
        return list(dict.fromkeys(variable for entry in axis for variable in entry))

    def variables(self) -> list[str]:
        names = [variable for name in self.axes for variable in self.axis_variables(name)]
        return list(dict.fromkeys([*names, *(variable for entry in self.include for variable in entry)]))

    def listed_values(self, variable: str) -> list[str]:
        """Empty where a range or the environment gives the variable a value."""
        if isinstance(self.axes.get(variable), Range):
            return []
        entries = [entry for axis in self.axes.values() if isinstance(axis, list) for entry in axis]
        settings = [entry[variable] for entry in (*entries, *self.include) if variable in entry]
        return [] if any(one.template for one in settings) else [one.value or "" for one in settings]


def read_matrix(node: Node, key: str, reading: Reading) -> Matrix:
    matrix = Matrix(node.place)
    if not isinstance(node, Table):
        reading.problems.add(node.place, "`matrix` maps names to their values, as in `size: [small, large]`")
        return matrix
    owners: dict[str, str] = {}
    for name, item in node.items():
        if name in ("include", "exclude"):
            setattr(matrix, name, _entries(name, item, reading))
            continue
        _check_name(name, reading)
        matrix.axes[str(name)] = _axis(name, item, reading)
        for variable in matrix.axis_variables(name):
            if owners.setdefault(variable, name) != name:
                reading.problems.add(
                    name.place, f"the axis `{owners[variable]}` also sets `{variable}`; rename one"
                )
    for entry in matrix.exclude:
        for variable in entry.keys() - owners:
            reading.problems.add(
                entry[variable].place, f"no axis sets `{variable}`; {suggest(variable, owners)}"
            )
    return matrix


def _check_name(name: Text, reading: Reading) -> None:
    if not MATRIX_NAME.fullmatch(name):
        reading.problems.add(name.place, f"{quote(name)} cannot name a matrix variable: use a-z, 0-9 and _")


def _entry(node: Table, reading: Reading) -> Entry:
    if not node:
        reading.problems.add(node.place, "this mapping is empty; name a variable in it, or remove it")
    for name in node:
        _check_name(name, reading)
    return {str(name): reading.setting(item, name, str) for name, item in node.items()}


def _entries(key: str, node: Node, reading: Reading) -> list[Entry]:
    items = node if isinstance(node, Items) else [node]
    for item in items:
        if not isinstance(item, Table):
            reading.problems.add(item.place, f"`{key}` lists mappings, as in `[{{size: large}}]`")
    return [_entry(item, reading) for item in items if isinstance(item, Table)]


def _axis(name: Text, node: Node, reading: Reading) -> list[Entry] | Range:
    if isinstance(node, Table):
        return _range(name, node, reading) or []
    items = node if isinstance(node, Items) else [node] if node else []
    if not items:
        reading.problems.add(name.place, f"the axis `{name}` has no value; give it one, or remove it")
    entries = []
    seen = set()
    for item in items:
        entry = (
            _entry(item, reading)
            if isinstance(item, Table)
            else {str(name): reading.setting(item, name, str)}
        )
        spelling = frozenset((variable, setting.text) for variable, setting in entry.items())
        if spelling in seen and not isinstance(item, Items):
            reading.problems.add(item.place, f"the axis `{name}` has a value twice; to repeat, add an axis")
        seen.add(spelling)
        entries.append(entry)
    return entries


def _range(name: str, node: Table, reading: Reading) -> Range | None:
    ends = node.get("range")
    strides = node.keys() - {"range"}
    if not isinstance(ends, Items) or len(ends) != 2 or strides not in (set(), {"step"}, {"times"}):
        remedy = "write a list, or `{range: [FIRST, LAST]}` with either `step` or `times`"
        reading.problems.add(node.place, f"the axis `{name}` is not understood; {remedy}")
        return None
    first, last = (reading.setting(end, "range", _BOUND) for end in ends)
    step, times = (
        reading.setting(node[key], key, parse) if key in node else None
        for key, parse in _RANGE_STRIDES.items()
    )
    return Range(first, last, step, times)


def matrix_json_schema() -> dict[str, Any]:
    name = {"pattern": f"^{MATRIX_NAME.pattern}$"}
    entry = {"type": "object", "propertyNames": name, "additionalProperties": ANY_SCALAR}
    entries = {"anyOf": [entry, {"type": "array", "items": entry}]}
    whole = {"type": ["integer", "string"]}
    ends = {"type": "array", "items": whole, "minItems": 2, "maxItems": 2}
    span = {
        "type": "object",
        "properties": {"range": ends, "step": whole, "times": whole},
        "required": ["range"],
        "additionalProperties": False,
    }
    listed = {"type": "array", "items": {"anyOf": [ANY_SCALAR, entry]}, "minItems": 1}
    return {
        "type": "object",
        "propertyNames": name,
        "properties": {"include": entries, "exclude": entries},
        "additionalProperties": {"anyOf": [ANY_SCALAR, listed, span]},
    }
