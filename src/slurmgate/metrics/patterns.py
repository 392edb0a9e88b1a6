"""Metrics from a suite's own regular expressions."""

from collections.abc import Iterator
from pathlib import Path

import regex  # unlike `re`, it can be timed out, and lets other threads run

from slurmgate.metrics.text import blocks
from slurmgate.metrics.values import InvalidResult, make_metric, shorten, text_label, to_number
from slurmgate.model.record import Metric

LABEL_PREFIX = "label_"
TIMEOUT_S = 10.0  # for one search, which covers a few megabytes at most
WINDOW = 100_000  # the longest match that spans lines

Matches = Iterator[tuple[int, "regex.Match[str]"]]


def read_pattern(pattern: str, path: Path) -> Iterator[Metric]:
    compiled = regex.compile(pattern, regex.MULTILINE)
    spans_lines = "\n" in pattern or "\\n" in pattern.replace("[^\\n", "") or compiled.flags & regex.DOTALL
    search = _across_lines if spans_lines else _within_lines
    try:
        for number, match in search(compiled, path):
            yield from _metrics(match, number)
    except TimeoutError:
        raise InvalidResult(
            f"the regex {shorten(pattern)!r} was stopped after {TIMEOUT_S:g} s. "
            "Start it with literal text, and avoid nested repeats such as (a+)+"
        ) from None


def _within_lines(compiled: "regex.Pattern[str]", path: Path) -> Matches:
    for number, block in blocks(path):
        text = block.replace("\r", "\n")  # the same length, so that `block` still numbers the lines
        position = counted = 0
        while position < len(text) and (found := compiled.search(text, position, timeout=TIMEOUT_S)):
            start = text.rfind("\n", 0, found.start()) + 1
            position = text.find("\n", found.start()) + 1 or len(text)
            number += block.count("\n", counted, start)
            counted = start
            for match in compiled.finditer(text[start:position].rstrip("\n"), timeout=TIMEOUT_S):
                yield number, match


def _across_lines(compiled: "regex.Pattern[str]", path: Path) -> Matches:
    carried = ""
    for first, block in blocks(path):
        text, number = carried + block, first - carried.count("\n")
        counted = end = 0
        for match in compiled.finditer(text, timeout=TIMEOUT_S):
            number += text.count("\n", counted, match.start())
            counted, end = match.span()
            yield number, match
        carried = text[max(end, len(text) - WINDOW) :]


def _metrics(match: "regex.Match[str]", line_number: int) -> Iterator[Metric]:
    groups = {name: text for name, text in match.groupdict().items() if text is not None}
    labels = {
        name.removeprefix(LABEL_PREFIX): text_label(text)
        for name, text in groups.items()
        if name.startswith(LABEL_PREFIX)
    }
    for name, text in groups.items():
        if name.startswith(LABEL_PREFIX):
            continue
        value = to_number(text.rstrip(",;"))
        if value is None:
            raise InvalidResult(
                f"the regex read {shorten(text)!r} for {name}, which is not a number. "
                f"Narrow the group, or name it {LABEL_PREFIX}{name} to make it a label",
                line_number,
            )
        yield make_metric(name, value, None, labels)
