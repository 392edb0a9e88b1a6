"""Which fields of a JSON or CSV row say what its numbers are about."""

import re
from collections.abc import Mapping
from typing import Any

from slurmgate.metrics.admissions import admitted_failure, admitted_skip
from slurmgate.metrics.values import Labels, to_number

STEP_KEYS = ("step", "global_step")
# A date, a time or a message differs in every run, and as a label would keep runs from being compared.
_MOMENT = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d\d|\d:\d\d|\d{8}[-_T]\d{4}")
_MAX_LABEL = 100


def step_key(row: Mapping[str, Any]) -> str | None:
    named = {key.lower(): key for key in row}
    return next(
        (named[key] for key in STEP_KEYS if to_number(row.get(named.get(key, key))) is not None), None
    )


def row_failure(row: Mapping[str, Any]) -> str | None:
    """A benchmark that was skipped reports zeros. A training step that was skipped still has its loss."""
    return admitted_failure(row) or (None if step_key(row) or "epoch" in row else admitted_skip(row))


def step_label(value: object) -> Labels:
    step = to_number(value)
    return {} if step is None else {"step": int(step) if float(step).is_integer() else step}


def is_label(text: str) -> bool:
    return 0 < len(text) <= _MAX_LABEL and not _MOMENT.search(text)
