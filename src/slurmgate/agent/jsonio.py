"""JSON without the `json` package, whose import (it brings `re`) would double the agent's start-up."""

from __future__ import annotations

from _json import encode_basestring_ascii, make_encoder, make_scanner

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
    make: Any = make_encoder
    encode = make(None, _refuse, encode_basestring_ascii, None, ": ", ", ", False, False, True)
    return "".join(encode(value, 0))


def _refuse(value: object) -> None:
    raise TypeError(f"JSON has no {type(value).__name__}")
