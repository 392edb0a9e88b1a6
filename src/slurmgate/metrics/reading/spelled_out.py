"""A pattern as `re` reads it, written for the `regex` package so that nothing is left to its own reading.

That package can be timed out and lets other threads run, but has other ideas of letters, blanks and case.
"""

import re
from functools import cache
from typing import Any

import regex

from slurmgate.agent.logs.dialect import Expression

_UNICODE = {"DIGIT": r"\p{Nd}", "SPACE": r"\s\x1c-\x1f", "WORD": r"\p{L}\p{N}_"}
_ASCII = {"DIGIT": "0-9", "SPACE": r"\t-\r\x20", "WORD": "0-9A-Za-z_"}
_DISPUTED = regex.compile(rf"[^\x00-\x7f](?<=[\w~~[{_UNICODE['WORD']}]])", regex.V1)
_PAST_ALL_CASES = 0x1F000


class Compiled:
    def __init__(self, expression: Expression) -> None:
        exact, quick = (
            _Speller(expression, own_boundaries).sequence(expression.tree, expression.regex.flags)
            for own_boundaries in (False, True)
        )
        # V1 has sets within sets.
        self._exact = regex.compile(exact, regex.V1)
        self._quick = self._exact if quick == exact else regex.compile(quick, regex.V1)

    def for_text(self, text: str) -> "regex.Pattern[str]":
        r"""The package's own \b is ten times as fast, and right unless the text has a disputed letter."""
        is_safe = self._quick is self._exact or text.isascii() or not _DISPUTED.search(text)
        return self._quick if is_safe else self._exact


class _Speller:
    def __init__(self, expression: Expression, own_boundaries: bool) -> None:
        self._own_boundaries = own_boundaries
        self._names = {expression.regex.groupindex[name]: name for name in expression.names}

    def sequence(self, items: Any, flags: int) -> str:
        return "".join(self._item(str(operation), argument, flags) for operation, argument in items)

    def _item(self, operation: str, argument: Any, flags: int) -> str:
        match operation, argument:
            case "LITERAL" | "NOT_LITERAL", _:
                return _set([("LITERAL", argument)], operation == "NOT_LITERAL", flags)
            case "IN", [(first, _), *_]:
                negated = str(first) == "NEGATE"
                return _set([(str(kind), value) for kind, value in argument[negated:]], negated, flags)
            case "ANY", _:
                return "(?s:.)" if flags & re.DOTALL else "."
            case "AT", _ if self._own_boundaries and "BOUNDARY" in str(argument) and not flags & re.ASCII:
                return r"\B" if "NON" in str(argument) else r"\b"
            case "AT", _:
                return _position(str(argument), flags)
            case "BRANCH", (_, branches):
                return f"(?:{'|'.join(self.sequence(branch, flags) for branch in branches)})"
            case "SUBPATTERN", (number, added, removed, items):
                flags &= ~re.ASCII if added & re.UNICODE else -1
                opening = f"?P<{self._names[number]}>" if number in self._names else "" if number else "?:"
                return f"({opening}{self.sequence(items, (flags | added) & ~removed)})"
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, items):
                bounds = f"{least},{'' if str(most) == 'MAXREPEAT' else most}"
                return f"(?:{self.sequence(items, flags)}){{{bounds}}}{'?' * (operation == 'MIN_REPEAT')}"
            case "ASSERT" | "ASSERT_NOT", (direction, items):
                opening = "<" * (direction < 0) + ("=" if operation == "ASSERT" else "!")
                return f"(?{opening}{self.sequence(items, flags)})"
            case "GROUPREF", _:
                return rf"(?{'i-f' if flags & re.IGNORECASE else ''}:\g<{argument}>)"
            case "GROUPREF_EXISTS", (number, yes, no):
                return f"(?({number}){self.sequence(yes, flags)}|{self.sequence(no or (), flags)})"
            case "FAILURE", _:
                return "(?!)"
        raise re.error(f"{operation} is not supported")


def _position(name: str, flags: int) -> str:
    word = f"[{(_ASCII if flags & re.ASCII else _UNICODE)['WORD']}]"
    return {
        "AT_BEGINNING": "(?m:^)" if flags & re.MULTILINE else r"\A",
        "AT_END": "(?m:$)" if flags & re.MULTILINE else "$",
        "AT_BEGINNING_STRING": r"\A",
        "AT_END_STRING": r"\Z",
        "AT_BOUNDARY": f"(?:(?<!{word})(?={word})|(?<={word})(?!{word}))",
        "AT_NON_BOUNDARY": f"(?:(?<={word})(?={word})|(?<!{word})(?!{word}))",
    }[name]


def _set(members: list[tuple[str, Any]], negated: bool, flags: int) -> str:
    listed = categories = ""
    for kind, value in members:
        if kind == "CATEGORY":
            inside = (_ASCII if flags & re.ASCII else _UNICODE)[str(value).rpartition("_")[2]]
            categories += f"[^{inside}]" if "_NOT_" in str(value) else inside
        else:
            listed += "-".join(map(_character, value)) if kind == "RANGE" else _character(value)
    if listed and flags & re.IGNORECASE:
        alike = re.findall(f"[{listed}]", _cased_characters(), flags & (re.IGNORECASE | re.ASCII))
        listed += "".join(_character(ord(character)) for character in alike)
    return f"[{'^' * negated}{listed}{categories}]"


def _character(code: int) -> str:
    return rf"\U{code:08x}"


@cache
def _cased_characters() -> str:
    characters = map(chr, range(_PAST_ALL_CASES))
    return "".join(each for each in characters if each.lower() != each or each.upper() != each)
