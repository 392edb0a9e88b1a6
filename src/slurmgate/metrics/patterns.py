"""Metrics from a suite's own regular expressions."""

import time
from collections.abc import Iterator
from pathlib import Path

import regex  # unlike `re`, it can be timed out, and lets other threads run

from slurmgate.metrics.text import blocks
from slurmgate.metrics.values import InvalidResult, make_metric, shorten, text_label, to_number
from slurmgate.model.record import Metric

LABEL_PREFIX = "label_"
ALLOWANCE_S = 10.0  # of processor time for a file
ALLOWANCE_PER_CHARACTER_S = 2e-6  # on top of that
WINDOW = 100_000  # the longest match that spans lines

Matches = list[tuple[int, "regex.Match[str]"]]  # each with its line's number


def read_pattern(pattern: str, path: Path) -> Iterator[Metric]:
    try:
        search = _Search(pattern)
        for number, block in blocks(path):
            for line_number, match in search.block(number, block):
                yield from _metrics(match, line_number)
    except regex.error as error:
        raise InvalidResult(f"the regex {shorten(pattern)!r} cannot be used: {error}") from None
    except TimeoutError:
        raise InvalidResult(
            f"the regex {shorten(pattern)!r} took too long and was stopped. "
            "Start it with literal text, and avoid nested repeats such as (a+)+"
        ) from None


class _Search:
    def __init__(self, pattern: str) -> None:
        self._compiled = regex.compile(pattern, regex.MULTILINE)
        names_newline = "\n" in pattern or "\\n" in regex.sub(r"\[\^[^\]]*\]", "", pattern)
        self._spans_lines = names_newline or self._compiled.flags & regex.DOTALL
        self._carried = ""
        self._left_s = ALLOWANCE_S
        self._deadline = 0.0

    def block(self, number: int, block: str) -> Matches:
        self._deadline = time.thread_time() + self._left_s + len(block) * ALLOWANCE_PER_CHARACTER_S
        matches = (
            self._across_lines(number, block) if self._spans_lines else self._within_lines(number, block)
        )
        self._left_s = min(self._time_left(), ALLOWANCE_S)
        return matches

    def _time_left(self) -> float:
        left = self._deadline - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left

    def _within_lines(self, number: int, block: str) -> Matches:
        text = block.replace("\r", "\n")  # the same length, so that `block` still numbers the lines
        matches: Matches = []
        position = counted = 0
        while position < len(text):
            left = self._time_left()
            found = self._compiled.search(text, position, timeout=left)
            if found is None:
                break
            start = text.rfind("\n", 0, found.start()) + 1
            position = text.find("\n", found.start()) + 1 or len(text)
            number += block.count("\n", counted, start)
            counted = start
            line = text[start:position].rstrip("\n")
            matches += [(number, match) for match in self._compiled.finditer(line, timeout=left)]
        return matches

    def _across_lines(self, first: int, block: str) -> Matches:
        text, number = self._carried + block, first - self._carried.count("\n")
        matches: Matches = []
        counted = end = 0
        for match in self._compiled.finditer(text, timeout=self._time_left()):
            number += text.count("\n", counted, match.start())
            counted, end = match.span()
            matches.append((number, match))
        self._carried = text[max(end, len(text) - WINDOW) :]
        return matches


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
