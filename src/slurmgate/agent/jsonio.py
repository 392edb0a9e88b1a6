"""JSON without the `json` package, whose import (it brings `re`) would double the agent's start-up."""

from __future__ import annotations

from _json import encode_basestring_ascii, make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _ScannerSettings:
    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def loads(data: bytes) -> Any:
    text = data.decode("utf-8", "surrogateescape").strip()
    scan: Any = make_scanner
    try:
        value, end = scan(_ScannerSettings)(text, 0)
    except (StopIteration, SystemError):  # the scanner cannot word an error until `json` is imported
        end = -1
    if end != len(text):
        raise ValueError("not valid JSON")
    return value


def dumps(value: object) -> str:
    """Numbers must be finite."""
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(key)}: {dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dumps, value)) + "]"
    if isinstance(value, bool):
        return "true" if value else "false"
    return "null" if value is None else repr(value)
