"""Finding the JSON in a log's lines, where objects and lists may be indented over many of them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slurmgate.metrics.admissions import admitted_failure
from slurmgate.metrics.reading.text import Line, is_echo, lines

WINDOW = 2**21  # a value up to this size is decoded in one go
BARE_ROW = "[null]"

_MEMBER = re.compile(r'\s*"')  # of a larger object
_FIRST_KEY = re.compile(r'\s*\{\s*("[^"]*"):')
_CONTENT = re.compile(r'\s*(?:["{]|null\b)')


@dataclass
class _Indented:
    number: int
    lines: list[str]
    size: int = 0

    def add(self, text: str) -> None:
        self.lines.append(text)
        self.size += len(text)


class _Enclosure(_Indented):
    """A list, or an object behind other text. Its rows are read singly, so what lies between them is here."""

    first_key: str | None = None  # of its rows

    def is_closed_by(self, text: str) -> bool:
        closer = "]" if self.lines[0].endswith("[") else "}"
        depth = len(self.lines[0]) - len(self.lines[0].lstrip())
        is_glued = closer == "]" and text.endswith("}]") and text.lstrip().startswith(("{", "}"))
        return text[: depth + 1].lstrip() == closer or is_glued

    def remains(self) -> Iterator[tuple[int, str]]:
        with suppress(ValueError, RecursionError):  # Other output has come between its lines.
            whole = json.loads(self.lines[0][-1] + "".join(self.lines[1:]).removesuffix(","))
            if self.first_key and _has_bare_row(whole):
                yield self.number, BARE_ROW
            members = whole.items() if self.first_key and isinstance(whole, dict) else ()
            if failed := {key: value for key, value in members if admitted_failure({key: value})}:
                yield self.number, json.dumps(failed)

    def unclosed(self) -> Iterator[tuple[int, str]]:
        if self.first_key:
            yield self.number, f"[{{{self.first_key}: ..."


def candidates(path: Path) -> Iterator[tuple[int, str]]:
    """Lines with an object, and objects indented from a `{` down to the `}` below it."""
    held: dict[str, _Indented] = {}  # by rank
    around: dict[str, _Enclosure] = {}
    for line in lines(path):
        if not (held or around or "{" in line.text or line.text.endswith("[")):
            continue
        was_in_row = line.rank in held
        found = list(_rows(line, held))
        yield from found
        outer = around.get(line.rank)
        if outer and len(outer.lines) == 1 and not _CONTENT.match(line.text):
            del around[line.rank]
            outer = None
        if outer:
            if outer.size < WINDOW:
                outer.add(line.text)
            starts = (_FIRST_KEY.match(text) for _, text in found)
            outer.first_key = outer.first_key or next((start[1] for start in starts if start), None)
            if line.rank not in held and outer.is_closed_by(line.text.removesuffix(",")):
                yield from around.pop(line.rank).remains()
        elif line.text.endswith(("[", "{")) and not (was_in_row or line.rank in held):
            around[line.rank] = _Enclosure(line.number, [line.text])
    yield from ((block.number, "".join(block.lines)) for block in held.values())
    for outer in around.values():
        yield from outer.unclosed()


def _rows(line: Line, held: dict[str, _Indented]) -> Iterator[tuple[int, str]]:
    text, block = line.text.removesuffix(","), held.get(line.rank)
    if block and (line.text == block.lines[0] or line.text.startswith('{"') or block.size >= WINDOW):
        yield block.number, "".join(held.pop(line.rank).lines)
        block = None
    if block:
        block.add(line.text)
        if text == block.lines[0][:-1] + "}":
            yield block.number, "".join(held.pop(line.rank).lines)
    elif line.text.lstrip() == "{":
        held[line.rank] = _Indented(line.number, [line.text])
    elif text.lstrip().startswith(("{", "[{")) or (
        '{"' in text and not _MEMBER.match(text) and not is_echo(text)
    ):
        yield line.number, text


def _has_bare_row(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_bare_row, value.values()))
    kinds = {type(item) for item in value} if isinstance(value, list) else set()
    return dict in kinds and not kinds <= {dict, list}
