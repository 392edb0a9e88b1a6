"""A job's `files`: text, or a tree whose leaves keep their type."""

import math
import re
from functools import lru_cache, partial
from typing import Any

from slurmgate.agent import marks
from slurmgate.suite import values
from slurmgate.suite.document import Items, Node, Table, Text
from slurmgate.suite.fields import Reading
from slurmgate.suite.problems import quote
from slurmgate.suite.setting import Address, Setting, Template, parse_template

STRUCTURED = (".yaml", ".yml", ".json")
FILE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"
BARE = marks.mark("", "bare")  # before a mark that stands for a number or a list, and so gets no quotes

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
_WORDS = {spelling(str(word)): word for word in (True, False) for spelling in (str, str.lower, str.upper)}

Content = Setting[Any] | list["Content"] | dict[Setting[Any], "Content"]


def read_files(node: Node, key: str, reading: Reading) -> dict[str, Content]:
    if not isinstance(node, Table):
        reading.problems.add(node.place, "`files` maps each file's name to its content")
        return {}
    files: dict[str, Content] = {}
    named = values.matching(
        FILE_NAME, "a name has up to 100 letters, digits, `_`, `.` and `-`, and no folder"
    )
    for name, item in node.items():
        reading.setting(name, "files", named, verbatim=True)
        if isinstance(item, Text) and not (item and item.is_null):
            files[str(name)] = reading.setting(item, "files", str)
        elif name.lower().endswith(STRUCTURED) and not isinstance(item, Text):
            files[str(name)] = _content(item, reading)
        elif not isinstance(item, Text):
            remedy = "give it text, or end its name in .yaml or .json"
            reading.problems.add(name.place, f"{quote(name)} cannot hold a mapping or a list; {remedy}")
    return files


def _content(node: Node, reading: Reading) -> Content:
    if isinstance(node, Table):
        return {_key(key, reading): _content(item, reading) for key, item in node.items()}
    return [_content(item, reading) for item in node] if isinstance(node, Items) else _leaf(node, reading)


def _key(node: Text, reading: Reading) -> Setting[Any]:
    """Whole numbers stay numbers, as in a map of layers or ranks; 3.10 is a name."""
    is_whole = node.plain and re.fullmatch("0|[1-9][0-9]{0,17}", node)
    return reading.setting(node, "files", int if is_whole else str)


def _leaf(node: Text, reading: Reading) -> Setting[Any]:
    """YAML may need quotes around a variable, so there they do not make it text."""
    if node.is_null:
        return reading.setting(node, "files", lambda text: None)
    match _template(node):
        case [Address() as address]:
            return reading.setting(node, "files", partial(_typed_address, address))
        case [part] if not isinstance(part, str):
            return reading.setting(node, "files", _typed)
    return reading.setting(node, "files", _typed if node.plain else str)


def _template(text: str) -> Template:
    try:
        return parse_template(text)
    except ValueError:  # It is reported where the setting is read.
        return ()


def _typed_address(address: Address, text: str) -> Any:
    is_default = text != marks.mark(address.service, address.field)
    if address.field == "urls":
        return text.split() if is_default else BARE + marks.mark(address.service, marks.LISTED)
    return BARE + text if address.field.startswith("port") and not is_default else _typed(text)


@lru_cache(maxsize=4096, typed=True)
def _typed(text: str) -> Any:
    """Numbers as JSON spells them, true and false; `010`, `no` and what `str` gave stay text."""
    if isinstance(text, values.Verbatim):
        return str(text)
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match.lastindex else int(text)
        return number if math.isfinite(number) else text
    return _WORDS.get(text, str(text))
