"""Finding a checked value that is printed in another unit than its fellows or its source."""

import re
from collections.abc import Sequence

from slurmgate.metrics.values import InvalidResult, describe, matches
from slurmgate.model.config import Check, MetricSource
from slurmgate.model.record import Metric

_TIMES = (
    "ns nsec",
    "us usec \xb5s \u03bcs microseconds",
    "ms msec milliseconds",
    "s sec secs seconds",
    "min mins minutes",
    "h hours",
    "it",  # tqdm changes between it/s and s/it
)
_SIZES = ("bytes B", "kB KB", "MB", "GB", "TB", "KiB", "MiB", "GiB", "TiB")
# Each spelling's kind, and the unit that it stands for.
_KNOWN = {
    spelling: (kind, unit)
    for kind, units in (("time", _TIMES), ("size", _SIZES))
    for unit in units
    for spelling in unit.split()
}
# Not what the next number is called, as in `mean 2 min 1`.
AFTER_NUMBER = re.compile(rf" ?(?!it(?!/s))({'|'.join(_KNOWN)})\b(?![=:-]|(?:(?<=min)|(?<=[hB])) +\d)")


class Units:
    """Of one `csv` or `regex` source. The other formats fix their units themselves."""

    def __init__(self, source: MetricSource, checks: Sequence[Check]) -> None:
        self._checks = checks
        self._source = source
        self._first: dict[int, str | None] = {}  # by check
        pattern = source["regex"] or ""
        # One `unit` cannot be meant for all of a pattern's numbers.
        self._declared = source["unit"] if len(re.findall(r"\(\?P<(?!label_)", pattern)) < 2 else None

    def problem(self, metric: Metric) -> InvalidResult | None:
        is_csv, unit = self._source["format"] == "csv", metric["unit"]
        if metric["value"] is None or not (is_csv or (unit and self._source["regex"])):
            return None
        for index, check in enumerate(self._checks):
            if check["metric"] != metric["name"]:
                continue
            if not matches(self._source["labels"] | metric["labels"], check["where"]):
                continue
            own = unit or self._declared
            first = self._first.setdefault(index, own)
            if _differ(unit, self._declared):
                other = f"its source's `unit` is {self._declared}"
            elif _differ(own, first) or (
                is_csv and _KNOWN.get(own or "", own) != _KNOWN.get(first or "", first)
            ):
                other = f"an earlier value is in {first or 'none'}"
            else:
                continue
            value = f"{describe(metric['name'], metric['labels'])} is {metric['value']} {own or 'of no unit'}"
            return InvalidResult(f"{value}, but {other}. Print all in one unit")
        return None


def _differ(one: str | None, other: str | None) -> bool:
    """Whether both are times, or both sizes, on different scales."""
    left, right = (_KNOWN.get((unit or "").partition("/")[0]) for unit in (one, other))
    return bool(left and right and left[0] == right[0] and left != right)
