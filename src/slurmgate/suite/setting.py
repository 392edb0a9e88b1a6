"""One value of the suite. It may hold `${...}`, and is then parsed once its variables are known."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from slurmgate.suite.problems import Place

T_co = TypeVar("T_co", covariant=True)

# `$${` is a literal `${`. A default may hold one more level of braces.
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-((?:[^{}]|\{[^{}]*\})*))?\})?", re.ASCII)
MATRIX_NAME = re.compile(r"[a-z_][a-z0-9_]*")


@dataclass(frozen=True)
class Variable:
    name: str
    default: "Template | None"
    from_matrix: bool


Template = tuple[str | Variable, ...]


def parse_template(text: str) -> Template:
    parts: list[str | Variable] = []
    end = 0
    for match in _REFERENCE.finditer(text):
        parts.append(text[end : match.start()])
        end = match.end()
        name, default = match.groups()
        if match[0] == "$${":
            parts.append("${")
        elif name is None:
            raise ValueError("write ${name} or ${NAME:-default}, or $${ for a literal ${")
        else:
            fallback = None if default is None else parse_template(default)
            parts.append(Variable(name, fallback, from_matrix=bool(MATRIX_NAME.fullmatch(name))))
    return tuple(part for part in (*parts, text[end:]) if part)


def variables_in(template: Template) -> Iterator[Variable]:
    for part in template:
        if isinstance(part, Variable):
            yield part
            yield from variables_in(part.default or ())


@dataclass(frozen=True, eq=False)
class Setting(Generic[T_co]):
    key: str
    text: str
    place: Place
    parse: Callable[[str], T_co]
    template: Template | None = None  # None where it holds no variable
    value: T_co | None = None  # where it holds no variable
