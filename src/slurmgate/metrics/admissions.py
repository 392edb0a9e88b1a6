"""The usual ways in which a row of no fixed format says that it failed."""

import json
from collections.abc import Mapping
from typing import Any

from slurmgate.metrics.values import shorten, to_number

_STATES = frozenset(("status", "state", "result", "outcome"))
_BAD_STATES = frozenset(
    ("fail", "failed", "failure", "error", "errored", "crashed", "killed", "oom", "timeout", "timed_out")
) | {"aborted", "cancelled", "canceled", "interrupted", "incomplete", "partial", "invalid"}
_MUST_BE_TRUE = frozenset(("success", "succeeded", "ok", "passed", "complete", "completed", "is_complete"))
_MUST_BE_FALSE = frozenset(
    ("failed", "error", "aborted", "cancelled", "canceled", "was_cancelled", "incomplete")
)
_MESSAGES = frozenset(("error", "exception"))
_NO_MESSAGE = frozenset(("", "-", "none", "null", "n/a", "na", "no", "false", "ok", "success", "no error"))
FIELDS = _STATES | _MUST_BE_TRUE | _MUST_BE_FALSE | _MESSAGES


def admitted_failure(row: Mapping[str, Any]) -> str | None:
    """The field that says so. A number never does: `error` may be a distance, and `failed` a count."""
    for key, value in row.items():
        if key.lower() in FIELDS and isinstance(value, str | bool) and _says_failed(key.lower(), value):
            return f"{key} is {shorten(json.dumps(value, ensure_ascii=False))}"
    return None


def _says_failed(key: str, value: str | bool) -> bool:
    word = str(value).strip().lower()
    if key in _MESSAGES:
        return word[:1].isalpha() and word not in _NO_MESSAGE and to_number(word) is None
    if key in _STATES:
        return word in _BAD_STATES
    return word == ("false" if key in _MUST_BE_TRUE else "true")
