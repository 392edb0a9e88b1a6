"""A user's regular expression, rewritten so that every Python from 3.9 on reads it alike, and silently."""

from __future__ import annotations

import re
import sys
from functools import cache

if sys.version_info >= (3, 11):
    from re import _parser as sre_parse  # type: ignore[attr-defined,unused-ignore]
else:
    import sre_parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_OURS = "_atomic_"  # starts the names of the groups that stand in for atomic ones
_ESCAPE = r"\\(?:N\{[^}]*\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|0[0-7]{0,2}|[0-7]{3}|.|\Z)"
_TOKEN = re.compile(
    rf"""(?P<reference>\\(?![0-7]{{3}})[1-9][0-9]?)
    | (?P<comment>\(\?\#(?:\\.|[^\\)])*\))
    | (?P<flags>\(\?[a-zA-Z]+\))
    | (?P<named_reference>\(\?P=[^)]*\))
    | (?P<open>\((?:\?(?:P<[^>]*>|\([^)]*\)|<?[=!]|>|[a-zA-Z]*(?:-[a-zA-Z]+)?:|))?)
    | (?P<repeat>(?:[*+?]|\{{(?:[0-9]+|[0-9]*,[0-9]*)\}})[?+]?)
    | {_ESCAPE} | .""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(rf"\[:(?P<negated>\^?)(?P<posix>\w+):\]|\\[1-7][0-7]{{0,2}}|{_ESCAPE}|.", re.DOTALL)
_FUZZY = re.compile(r"\{(?=[^}]*<)(?=[^}]*[eids])[0-9eids<=+, ]+(?::[^}]*)?\}")
_FOREIGN = {
    r"\p": "write a set, such as [[:alpha:]]",
    r"\P": "write a set, such as [^[:alpha:]]",
    r"\h": "write [[:blank:]]",
    r"\R": r"write \n",
    r"\z": "write $",
    r"\K": "write a group around the part that you want",
    r"\Q": "put a backslash before each special character",
    r"\e": "leave terminal codes out, as no pattern sees them",
}
_PAST_ALL_SCRIPTS = 0x32400


def _is_graphic(character: str) -> bool:
    return character.isprintable() and character != " "


_POSIX: dict[str, Callable[[str], bool]] = {
    "alnum": lambda character: character.isalpha() or "0" <= character <= "9",
    "alpha": str.isalpha,
    "ascii": str.isascii,
    "blank": lambda character: character.isspace() and not re.match(r"[\n-\x1f\x85\u2028\u2029]", character),
    "cntrl": lambda character: character < " " or "\x7f" <= character <= "\x9f",
    "digit": lambda character: "0" <= character <= "9",
    "graph": _is_graphic,
    "lower": str.islower,
    "print": str.isprintable,
    "punct": lambda character: _is_graphic(character) and not character.isalnum(),
    "space": str.isspace,
    "upper": str.isupper,
    "word": lambda character: character.isalnum() or character == "_",
    "xdigit": lambda character: character in "0123456789abcdefABCDEF",
}


class Expression:
    """Raises `re.error`. What has a meaning, but surely not the one intended, is listed in `mistakes`."""

    def __init__(self, written: str) -> None:
        translation = _Translation(written)
        self.text = translation.text()
        self.mistakes = translation.mistakes
        try:
            self.regex = re.compile(self.text, re.MULTILINE)
        except re.error as error:  # its position is one in the rewritten pattern
            raise re.error([*self.mistakes, error.msg][0]) from None
        self.names = [name for name in self.regex.groupindex if not name.startswith(_OURS)]
        self.tree: Any = sre_parse.parse(self.text, re.MULTILINE)

    def items(self) -> Iterator[tuple[str, Any, int]]:
        """Every operation in the tree, with its argument and the flags that hold there."""
        sequences = [(self.tree, self.regex.flags)]
        for sequence, flags in sequences:
            for operation, argument in sequence:
                yield str(operation), argument, flags
                inner = (flags | argument[1]) & ~argument[2] if str(operation) == "SUBPATTERN" else flags
                parts = argument[1] if str(operation) == "BRANCH" else argument
                if isinstance(parts, (list, tuple)):
                    sequences += [(part, inner) for part in parts if isinstance(part, sre_parse.SubPattern)]


class _Group:
    """The opening of a capturing group, which learns its number when all are there."""

    def __init__(self, text: str) -> None:
        self.text = text


class _Reference:
    def __init__(self, form: str, number: int) -> None:
        self.form = form
        self.number = number


class _Translation:
    def __init__(self, written: str) -> None:
        self.mistakes: list[str] = []
        self._written = written
        self._at = 0
        self._parts: list[str | _Group | _Reference] = []
        self._groups: list[_Group] = []  # the user's
        self._open: list[tuple[int, bool, bool]] = []  # its first part, atomic, verbose outside it
        self._atom: int | None = None  # the first part of what a repeat would apply to
        self._flags: set[str] = set()
        self._verbose = False
        self._atomics = 0
        while self._at < len(written):
            self._read_token()

    def text(self) -> str:
        groups = [part for part in self._parts if isinstance(part, _Group)]
        texts = [f"(?{''.join(sorted(self._flags))})"] if self._flags else []
        for part in self._parts:
            if isinstance(part, _Reference):
                if not 0 < part.number <= len(self._groups):
                    raise re.error(f"there is no group {part.number}")
                texts.append(part.form.format(groups.index(self._groups[part.number - 1]) + 1))
            else:
                texts.append(part if isinstance(part, str) else part.text)
        return "".join(texts)

    def _take(self, tokens: re.Pattern[str]) -> re.Match[str]:
        token = tokens.match(self._written, self._at)
        if token is None:
            raise re.error(r"a [ is never closed; write \[ for the character")
        self._at = token.end()
        return token

    def _read_token(self) -> None:
        token = self._take(_TOKEN)
        text, kind = token[0], token.lastgroup
        if kind == "comment" or (self._verbose and text in " \t\n\r\v\f"):
            return
        if self._verbose and text == "#":
            self._at = self._written.find("\n", self._at) + 1 or len(self._written)
        elif kind == "flags":
            self._set_flags(text[2:-1])
        elif kind == "open":
            self._open_group(text)
        elif text == ")" and self._open:
            self._atom, atomic, self._verbose = self._open.pop()
            self._parts.append(")")
            if atomic:
                self._make_atomic(self._atom)
        elif kind == "repeat":
            self._repeat(text)
        else:
            self._atom = None if text == "|" else len(self._parts)
            self._parts.append(self._single(token))

    def _single(self, token: re.Match[str]) -> str | _Reference:
        text = token[0]
        if token.lastgroup == "reference":
            return _Reference("(?:\\{})", int(text[1:]))
        if text == "[":
            return self._read_set()
        if text == "{":
            if fuzzy := _FUZZY.match(self._written, token.start()):
                self.mistakes.append(
                    f"{fuzzy[0]} asks for fuzzy matching, which Python lacks; "
                    r"list the spellings, as in (colour|color), or write \{ for the character"
                )
            return r"\{"
        return _known(text)

    def _set_flags(self, letters: str) -> None:
        """They hold for the whole pattern, wherever they stand: so says 3.9, and 3.11 refuses."""
        if unknown := set(letters) - set("aimsux"):
            raise re.error(f"there is no flag (?{min(unknown)}); the flags are a, i, m, s, u and x")
        if "x" in letters and self._parts and not self._verbose:
            raise re.error("put (?x) at the start")
        self._verbose = self._verbose or "x" in letters
        self._flags |= set(letters) - {"x"}

    def _open_group(self, text: str) -> None:
        self._open.append((len(self._parts), text == "(?>", self._verbose))
        self._atom = None
        if text == "(" or text.startswith("(?P<"):
            self._groups.append(_Group(text))
            self._parts.append(self._groups[-1])
        elif text.startswith("(?(") and not text[3:-1].isidentifier():
            if not re.fullmatch("[0-9]{1,9}", text[3:-1]):
                raise re.error(f"{text} needs the name or number of a group")
            self._parts.append(_Reference("(?({})", int(text[3:-1])))
        elif text == "(?":
            written = self._written[self._at - 2 : self._at + 1]
            raise re.error(
                "name a group with (?P<name>...)" if written == "(?<" else f"Python has no {written}...)"
            )
        else:
            if text.endswith(":") and "x" in text:
                self._verbose = "x" in text.partition("-")[0]
            self._parts.append("(?:" if text == "(?>" else text)

    def _repeat(self, text: str) -> None:
        if self._atom is None:
            raise re.error(rf"{text} has nothing to repeat; write \{text[0]} for the character")
        possessive = len(text) > 1 and text.endswith("+")
        self._parts.append(text[:-1] if possessive else text)
        if possessive:
            self._make_atomic(self._atom)
        self._atom = None

    def _make_atomic(self, first: int) -> None:
        """3.9 has no atomic groups, but never backtracks into a lookahead."""
        self._atomics += 1
        name = f"{_OURS}{self._atomics}"
        self._parts[first:] = ["(?:(?=", _Group(f"(?P<{name}>"), *self._parts[first:], f"))(?P={name}))"]

    def _read_set(self) -> str:
        written, start = self._written, self._at - 1
        negated = written.startswith("^", self._at)
        self._at += negated
        members: list[str] = []
        while not (members and written.startswith("]", self._at)):
            if written.startswith(("&&[", "--[", "||[", "~~["), self._at):
                self.mistakes.append(
                    f"Python has no {written[self._at : self._at + 2]} between sets; "
                    "list the characters, or write a lookahead, as in (?![aeiou])[a-z]"
                )
            first = self._take(_MEMBER)
            members.append(self._member(first))
            if written.startswith("-", self._at) and not written.startswith(("-]", "--["), self._at):
                if first["posix"] or written.startswith("-[:", self._at):
                    continue  # a class ends no range, so this is the character
                self._at += 1
                members += ["-", self._member(self._take(_MEMBER))]
        self._at += 1
        whole = written[start : self._at]
        if whole.startswith("[:") and whole.endswith(":]") and whole[2:-2] in _POSIX:
            self.mistakes.append(f"{whole} is a set of those letters; write [{whole}]")
        return f"[{'^' * negated}{''.join(members)}]"

    def _member(self, token: re.Match[str]) -> str:
        if name := token["posix"]:
            if name in _POSIX:
                return _posix_ranges(name, bool(token["negated"]), "a" in self._flags)
            self.mistakes.append(f"there is no class {token[0]}; the classes are {', '.join(_POSIX)}")
            self._at = token.start() + 1
            return r"\["
        return _known(token[0]) if token[0].startswith("\\") else re.escape(token[0])


def _known(token: str) -> str:
    if token in _FOREIGN:
        raise re.error(f"Python has no {token}; {_FOREIGN[token]}")
    return token


@cache
def _posix_ranges(name: str, negated: bool, only_ascii: bool) -> str:
    known = 128 if only_ascii or name in ("ascii", "digit", "xdigit") else _PAST_ALL_SCRIPTS
    holds = bytes(map(_POSIX[name], map(chr, range(known)))).ljust(sys.maxunicode + 1, b"\0")
    runs = re.finditer(b"\0+" if negated else b"\1+", holds)
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)
