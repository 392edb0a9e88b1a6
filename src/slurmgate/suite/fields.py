"""The kinds of value that the suite's sections are made of, for pydantic and for the JSON Schema."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from slurmgate.model.config import Scalar
from slurmgate.suite import flags, keys, values
from slurmgate.suite.compose.points_file import ListedPoints
from slurmgate.suite.document import Items, Node, Table, Text, is_absent, make_text
from slurmgate.suite.problems import Place, Problems, quote
from slurmgate.suite.setting import MATRIX_NAME, ONLY_IN_ENV_AND_FILES, Setting, addresses_in, parse_template

_PLACE = "@"  # the key under which a section is told where it stands


@dataclass
class Reading:
    """The context of one validation. A bad value is noted here and the rest is still read."""

    problems: Problems
    points_in: Callable[[Setting[str]], ListedPoints | None] = lambda name: None
    templates: list[Setting[Any]] = field(default_factory=list)

    def setting(
        self, node: Node, key: str, parse: Callable[[str], Any], *, verbatim: bool = False
    ) -> Setting[Any]:
        if not isinstance(node, Text):
            found = "a list" if isinstance(node, Items) else "a mapping"
            self.problems.add(
                node.place, f"`{key}` takes a single value here, not {found}; quote it if it is text"
            )
            return Setting(key, "", node.place, parse)
        text = str(node)
        try:
            if verbatim or "${" not in text:
                return Setting(key, text, node.place, parse, value=parse(text))
            template = parse_template(text)
            if all(isinstance(part, str) for part in template):
                return Setting(key, text, node.place, parse, value=parse("".join(map(str, template))))
            if key not in ("env", "files") and any(addresses_in(template)):
                raise ValueError(ONLY_IN_ENV_AND_FILES)
        except ValueError as error:
            self.problems.add(node.place, f"`{key}` cannot be {quote(text)}: {error}")
            return Setting(key, text, node.place, parse)
        self.templates.append(Setting(key, text, node.place, parse, template))
        return self.templates[-1]


@dataclass(frozen=True)
class Read:
    """Marks a field as read by a function of ours."""

    read: Callable[[Any, str, Reading], Any]
    json: Callable[[], dict[str, Any]]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda node, info: self.read(node, (info.field_name or "").rstrip("_"), info.context)
        )

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return self.json()


@dataclass(frozen=True)
class Short:
    """Marks a field as having a short form, which `expand` rewrites as the long one."""

    expand: Callable[[Node], Any]
    json: Callable[[dict[str, Any]], dict[str, Any]]  # from the long form's schema

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.expand, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        long = handler(schema)
        return {"anyOf": [self.json(long), long]}


ANY_SCALAR = {"type": ["string", "number", "boolean"]}
ONE_OR_MORE = Short(
    lambda node: node if isinstance(node, Items) else Items(node.place, [node]), lambda long: long["items"]
)


def short_for(key: str, *, lists: bool = False) -> Short:
    """A single value, or with `lists` also a list, stands for the mapping `{key: value}`."""
    kinds = (Text, Items) if lists else (Text,)
    json = {"type": [*ANY_SCALAR["type"], "array"]} if lists else ANY_SCALAR
    return Short(
        lambda node: Table(node.place, [(key, node)]) if isinstance(node, kinds) else node, lambda _: json
    )


def value(parse: Callable[[str], Any], *types: str, verbatim: bool = False) -> Read:
    """Text is always among the JSON types, because a variable may stand for any value."""
    return Read(
        lambda node, key, reading: reading.setting(node, key, parse, verbatim=verbatim),
        lambda: {"type": ["string", *types]},
    )


def one_of(*choices: str) -> Read:
    json = {"anyOf": [{"enum": list(choices)}, {"type": "string", "pattern": r"\$\{"}]}
    return Read(value(values.choice(*choices)).read, lambda: json)


def name(pattern: str, remedy: str) -> Read:
    """A name is known when the suite is read, so it holds no variable. It stays `Text`, with its place."""

    def read(node: Node, key: str, reading: Reading) -> Any:
        reading.setting(node, key, values.matching(pattern, remedy), verbatim=True)
        return node if isinstance(node, Text) else make_text("", node.place)

    return Read(read, lambda: {"type": "string", "pattern": f"^(?:{pattern})$"})


class Section(BaseModel):
    """A mapping with fixed keys."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, extra="forbid", json_schema_extra=lambda schema: _hide_place(schema)
    )

    null_is_absent: ClassVar[bool] = True
    home: ClassVar[str] = ""  # how to name it to someone who put one of its keys elsewhere

    place: Annotated[Place, Read(lambda place, *_: place, dict)] = Field(Place(""), alias="@")

    @model_validator(mode="before")
    @classmethod
    def _keep_known_keys(cls, node: Any, info: Any) -> Any:
        if not isinstance(node, Table):
            return node
        known = _keys_of(cls)
        kept = Table(node.place, [(_PLACE, node.place)])
        for key, item in node.items():
            if key not in known:
                remedy = keys.remedy(key, known, _homes())
                info.context.problems.add(key.place, f"unknown key {quote(key)}; {remedy}")
            elif not (cls.null_is_absent and isinstance(item, Text) and item.is_null):
                kept[str(key)] = item
        return kept


@cache
def _keys_of(section: type[Section]) -> list[str]:
    return [field.alias or name for name, field in section.model_fields.items() if name != "place"]


@cache
def _homes() -> dict[str, list[str]]:
    homes: dict[str, list[str]] = {}
    sections = Section.__subclasses__()
    for section in sections:
        sections += section.__subclasses__()
        for key in _keys_of(section) if section.home else ():
            homes.setdefault(key, []).append(section.home)
    return homes


def _read_output_glob(node: Node, key: str, reading: Reading) -> Setting[str]:
    """It is relative to $SLURMGATE_OUT, so it may as well say so."""
    if isinstance(node, Text):
        node = make_text(re.sub(r"^\$(SLURMGATE_OUT|\{SLURMGATE_OUT\})/", "", node), node.place)
    return reading.setting(node, key, values.inner_glob)


def _without_nulls(node: Node) -> Node:
    """As text, `null` would be a true switch and a name."""
    if not isinstance(node, Table):
        return node
    return Table(node.place, ((key, item) for key, item in node.items() if not (item and is_absent(item))))


def _hide_place(schema: dict[str, Any]) -> None:
    del schema["properties"][_PLACE]


Anything = Annotated[Setting[str], value(str, "number", "boolean")]
Line = Annotated[Setting[str], value(values.one_line, "number")]
OptionalLine = Annotated[Setting[str | None], value(values.optional_line, "number")]
Label = Annotated[Setting[Scalar], value(values.scalar, "number", "boolean")]
Command = Annotated[Setting[str], value(values.command, "boolean", verbatim=True)]
Switch = Annotated[Setting[bool], value(values.boolean, "boolean")]
Count = Annotated[Setting[int], value(values.whole(1, 10**9), "integer")]
Amount = Annotated[Setting[int], value(values.whole(1, 10_000), "integer")]
AmountOrZero = Annotated[Setting[int], value(values.whole(0, 10_000), "integer")]
Weight = Annotated[Setting[int], value(values.whole(-(10**9), 10**9), "integer")]
Number = Annotated[Setting[float], value(values.number, "number")]
Duration = Annotated[Setting[float], value(values.duration)]
Delay = Annotated[Setting[float], value(values.delay, "integer")]
DurationOrOff = Annotated[Setting[float | None], value(values.or_off(values.duration), "boolean")]
TimeLimit = Annotated[Setting[float | None], value(values.time_limit, "integer")]
Pattern = Annotated[Setting[str], value(values.line_pattern)]
Glob = Annotated[Setting[str], value(values.inner_glob)]
OutputGlob = Annotated[Setting[str], Read(_read_output_glob, lambda: {"type": "string"})]
Better = Annotated[Setting[Any], one_of("higher", "lower")]
Blame = Annotated[Setting[Any], one_of("user", "infra", "unknown")]

Lines = Annotated[list[Line], ONE_OR_MORE]
Globs = Annotated[list[Glob], ONE_OR_MORE]
Alternatives = Annotated[list[Anything], ONE_OR_MORE]
Mounts = Annotated[list[Annotated[Setting[str], value(values.mount)]], ONE_OR_MORE]
SbatchFlags = Annotated[list[Annotated[Setting[str], value(flags.SBATCH.parse)]], ONE_OR_MORE]
SrunFlags = Annotated[list[Annotated[Setting[str], value(flags.SRUN.parse)]], ONE_OR_MORE]
ReplicaFlags = Annotated[list[Annotated[Setting[str], value(flags.REPLICA_SRUN.parse)]], ONE_OR_MORE]

Key = Annotated[Text, name(r"[^\x00-\x1f\x7f]{1,200}", "write at most 200 characters on one line")]
VariableName = Annotated[Text, name(r"[A-Za-z_][A-Za-z0-9_]*", "name a variable with letters, digits and _")]
PartName = Annotated[
    Text, name(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", "a name has up to 64 letters, digits, `_`, `.` and `-`")
]
Environment = dict[VariableName, Anything]
LowerName = Annotated[Text, name(MATRIX_NAME.pattern, "name a variable with a-z, 0-9 and _")]
Variables = Annotated[dict[LowerName, Anything], BeforeValidator(_without_nulls)]
Path = Annotated[Setting[str], value(values.path, verbatim=True)]
