"""One value of the suite. It may hold `${...}`, and is then parsed once its variables are known."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Generic, TypeVar

from slurmgate.suite.problems import Place

if TYPE_CHECKING:
    from slurmgate.suite.expression import Expression

T_co = TypeVar("T_co", covariant=True)

# `$${` is a literal `${`. A default may hold one more level of braces, and an expression any in quotes.
_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(services\.[\w.-]+|[A-Za-z_]\w*)(?::-((?:[^{}]|\{[^{}]*\})*))?\}"
    r"""|(?![0-9]+\})((?:[^{}'"]|'[^']*'|"[^"]*")+)\})?""",
    re.ASCII,
)
_SPELLINGS = "write ${name}, ${NAME:-default} or ${an expression}, or $${ for a literal ${"
ADDRESS = r"services\.(?P<service>[\w.-]+?)\.(?P<field>ports\.[\w-]+|urls?|host|port)"
_ADDRESS_SPELLINGS = "a service's address is ${services.NAME.url}, or .host, .port, .urls or .ports.PORT"
ONLY_IN_ENV_AND_FILES = "only `env` and `files` can hold a service's address, which exists once the job runs"
MAX_VALUE_LENGTH = 65_536  # of a variable; Linux takes twice as many bytes
MATRIX_NAME = re.compile(r"[a-z_][a-z0-9_]*")


@dataclass(frozen=True)
class Variable:
    name: str
    default: "Template | None"
    from_matrix: bool  # or from `let` or the pool's `vars`; else from the environment


@dataclass(frozen=True)
class Formula:
    expression: "Expression"
    variables: dict[str, Variable]


@dataclass(frozen=True)
class Address:
    """A service's, which the agent fills in."""

    service: str
    field: str
    default: "Template | None"  # for the points that leave the service out


Template = tuple[str | Variable | Formula | Address, ...]


def parse_template(text: str) -> Template:
    return _parse_template(text) if "${" in text else (text,) if text else ()


@lru_cache(maxsize=4096)  # Every job that extends a template has its texts.
def _parse_template(text: str) -> Template:
    parts: list[str | Variable | Formula | Address] = []
    end = 0
    for match in _REFERENCE.finditer(text):
        parts.append(text[end : match.start()])
        end = match.end()
        name, default, expression = match.groups()
        if match[0] == "$${":
            parts.append("${")
        elif name:
            make = _address if "." in name else _variable
            parts.append(make(name, None if default is None else parse_template(default)))
        elif expression and re.search(ADDRESS, re.sub(r"'[^']*'|\"[^\"]*\"", "", expression)):
            raise ValueError(f"{_ADDRESS_SPELLINGS}, and no part of an expression")
        elif expression:
            try:
                parts.append(parse_formula(expression))
            except ValueError as error:
                raise ValueError(f"{error}. For a literal ${{, write $${{") from None
        else:
            raise ValueError(_SPELLINGS)
    return tuple(part for part in (*parts, text[end:]) if part)


def parse_formula(text: str) -> Formula:
    from slurmgate.suite.expression import Expression

    expression = Expression(text)
    return Formula(expression, {name: _variable(name, None) for name in expression.names})


def _variable(name: str, default: Template | None) -> Variable:
    return Variable(name, default, from_matrix=bool(MATRIX_NAME.fullmatch(name)))


def _address(name: str, default: Template | None) -> Address:
    if match := re.fullmatch(ADDRESS, name):
        return Address(match["service"], match["field"], default)
    raise ValueError(_ADDRESS_SPELLINGS)


def addresses_in(template: Template) -> Iterator[Address]:
    for part in template:
        if isinstance(part, Address):
            yield part
        if isinstance(part, Address | Variable):
            yield from addresses_in(part.default or ())


def variables_in(template: Template) -> Iterator[Variable]:
    for part in template:
        if isinstance(part, Variable):
            yield part
            yield from variables_in(part.default or ())
        elif isinstance(part, Address):
            yield from variables_in(part.default or ())
        elif isinstance(part, Formula):
            yield from part.variables.values()


@dataclass(frozen=True, eq=False)
class Setting(Generic[T_co]):
    key: str
    text: str
    place: Place
    parse: Callable[[str], T_co]
    template: Template | None = None  # None where it holds no variable
    value: T_co | None = None  # where it holds no variable
