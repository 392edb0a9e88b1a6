"""Which character splits a CSV, be it a result or a testlist, and whether its quotes can be trusted."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress

from slurmgate.metrics.values import to_number

_DELIMITERS = ",;\t|"
_PADDING = re.compile(r'" +(?=[,;\t|\r\n]|$)')
DECLARATION = re.compile(r"sep=(.)")  # a first line that is written for Excel


def guess_delimiter(first: str, lines: Sequence[str] = ()) -> str:
    """The one that is declared, else gives `lines` the widest header, else is commonest in the first line."""
    if declared := DECLARATION.fullmatch(first.rstrip("\r\n")):
        return declared[1]
    widest = max(_DELIMITERS, key=lambda delimiter: header_width(lines, delimiter))
    return widest if header_width(lines, widest) > 1 else max(_DELIMITERS, key=first.count)


def header_width(lines: Sequence[str], delimiter: str) -> int:
    """The cells of the first row of names that this delimiter splits, which passes over a title."""
    with suppress(csv.Error):  # The table's reader says what is wrong.
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            cells = [cell.strip() for cell in row]
            if filled(cells) > 1 and to_number(cells[0]) is None and to_number(cells[-1]) is None:
                return filled(cells)
    return 1


def stray_quote(lines: Sequence[str], delimiter: str, cells: int) -> str | None:
    """Why these lines, which were read as one row of so many cells, may hold several."""
    is_tabbed = delimiter == "\t"  # A shell loop writes its quotes as plain text, and no tab in a cell.
    first, *later = (line.split(delimiter) for line in lines)
    if is_tabbed and not later and len(first) == cells:
        return None
    try:
        unpadded = (_PADDING.sub('"', line) for line in lines)
        next(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return "text follows a closing quote"
    for other in later if len(first) >= cells > 1 else ():
        if len(other) >= cells and (is_tabbed or _numbered(first) & _numbered(other)):
            return "a quoted cell holds what looks like another row"
    return None


def _numbered(cells: Sequence[str]) -> set[int]:
    return {at for at, cell in enumerate(cells) if to_number(cell.strip().strip('"')) is not None}


def filled(cells: Sequence[str]) -> int:
    """The cells up to the last that is not empty."""
    return max((index for index, cell in enumerate(cells, 1) if cell), default=0)
