"""Refuses the regular expressions that would not mean the same everywhere, or could never match."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from slurmgate.agent.logs.dialect import Expression
from slurmgate.agent.logs.terminal import CHARACTERS
from slurmgate.agent.logs.windows import LONGEST_LOOKBEHIND

_WIDEST_LOOKBEHIND = LONGEST_LOOKBEHIND // 4  # characters


@lru_cache(maxsize=256)  # one with a variable in it is checked for every shard
def checked(text: str) -> Expression:
    try:
        expression = Expression(text)
        mistakes = [*expression.mistakes, *_mistakes(expression)]
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        mistakes = [str(error)]
    if mistakes:
        raise ValueError(f"mend the regular expression: {mistakes[0]}")
    return expression


def needs(items: Any, characters: str) -> bool:
    """Whether every match holds one of the characters."""
    for operation, argument in items:
        match str(operation), argument:
            case "LITERAL", code if chr(code) in characters:
                return True
            case "IN", members if all(needs([member], characters) for member in members):
                return True
            case "BRANCH", (_, branches) if all(needs(branch, characters) for branch in branches):
                return True
            case ("SUBPATTERN" | "ASSERT", (*_, inner)) if needs(inner, characters):
                return True
            case ("MAX_REPEAT" | "MIN_REPEAT", (least, _, inner)) if least and needs(inner, characters):
                return True
    return False


def _mistakes(expression: Expression) -> Iterator[str]:
    if needs(expression.tree, CHARACTERS):
        yield "it needs a terminal code, and no pattern sees those; leave the code out"
    if needs(expression.tree, "\r"):
        yield r"it needs \r, and a pattern sees every line ending as \n; write ^, $ or \n"
    for operation, argument, _ in expression.items():
        if (
            operation.startswith("ASSERT")
            and argument[0] < 0
            and argument[1].getwidth()[1] > _WIDEST_LOOKBEHIND
        ):
            yield f"a lookbehind can be {_WIDEST_LOOKBEHIND:,} characters at most; match the text instead"
