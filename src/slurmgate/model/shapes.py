"""Checks stored JSON against a shape: what its readers rely on, which is less than its writer gives.

A validation library takes longer to import than this takes for hundreds of records.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Number:
    types: tuple[type, ...]
    largest: float = 1e15  # of seconds or things: the reports add and multiply them


@dataclass(frozen=True)
class Fields:
    """An object. Unknown keys are allowed: stored files are open to additions."""

    required: dict[str, "Shape"]
    optional: dict[str, "Shape"] = field(default_factory=dict)
    nullable: bool = False


@dataclass(frozen=True)
class Each:
    container: type[Any]  # list, or dict for its values
    item: "Shape"


Shape = tuple[type, ...] | frozenset[str] | Number | Fields | Each

NULL = type(None)
TEXT, MAYBE_TEXT = (str,), (str, NULL)
WHOLE, MAYBE_WHOLE = Number((int,)), Number((int, NULL))


def mismatch(value: Any, shape: Shape) -> str | None:
    """Where the value departs from the shape, as in `tries[0].error is missing`."""
    problem = _mismatch(value, shape)
    return problem and (problem[1:] if problem.startswith(".") else f"it{problem}")


def _mismatch(value: Any, shape: Shape) -> str | None:
    if isinstance(shape, Number):
        if type(value) not in shape.types:
            return " has the wrong type"
        return " is too large" if value and abs(value) > shape.largest else None
    if isinstance(shape, tuple):
        return None if type(value) in shape else " has the wrong type"
    if isinstance(shape, Fields):
        return _fields_mismatch(value, shape)
    if isinstance(shape, frozenset):
        known = isinstance(value, str) and value in shape
        return None if known else f" is none of {', '.join(sorted(shape))}"
    return _items_mismatch(value, shape.item) if type(value) is shape.container else " has the wrong type"


def _items_mismatch(items: Any, shape: Shape) -> str | None:
    for key, item in items.items() if isinstance(items, dict) else enumerate(items):
        if type(shape) is tuple and type(item) in shape:
            continue
        if problem := _fields_mismatch(item, shape) if type(shape) is Fields else _mismatch(item, shape):
            return f"[{key!r}]{problem}"
    return None


def _fields_mismatch(value: Any, shape: Fields) -> str | None:
    if not isinstance(value, dict):
        return None if value is None and shape.nullable else " is no JSON object"
    for key, inner in shape.required.items():
        if type(inner) is tuple and type(value.get(key, ...)) in inner:
            continue  # Most fields are such, and a manifest may have millions: this saves them a call.
        if problem := _mismatch(value[key], inner) if key in value else " is missing":
            return f".{key}{problem}"
    for key, inner in shape.optional.items():
        if key not in value or (type(inner) is tuple and type(value[key]) in inner):
            continue
        if problem := _mismatch(value[key], inner):
            return f".{key}{problem}"
    return None
