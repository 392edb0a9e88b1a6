"""The paths that a command's words may stand for, as far as that is known without running it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

_VARIABLE = re.compile(r"\$\{(\w+)(?::?[-?][^}]*)?\}|\$(\w+)")
_DEFAULT = re.compile(r"\$\{\w+:?-([^}]*)\}")
_WORD = re.compile(rf"(?:{_VARIABLE.pattern}|\\ |[\w./+~-])+")


def words_of(text: str) -> set[str]:
    """Too many rather than too few: the text may be YAML, whose quotes enclose the shell's."""
    # Braces keep a name apart from what follows its closing quote.
    unquoted = re.sub("[\"']", "", re.sub(r"\$(\w+)", r"${\1}", text))
    quoted = (part for line in text.splitlines() for quote in "\"'" for part in line.split(quote)[1:-1])
    words = (match[0].replace("\\ ", " ") for match in _WORD.finditer(unquoted))
    found = {*re.findall(r"[\w./+-]+", text), *quoted, *words}
    found |= {word[2:] for word in found if re.match(r"-[A-Za-z][./~$]", word)}  # as in `make -C../kernels`
    return found | {_DEFAULT.sub(r"\1", word) for word in found}


def paths_of(
    words: Iterable[str], inherited: Mapping[str, str], jobs: Sequence[Mapping[str, str]]
) -> set[str]:
    """With the variables of each job. A word with a variable that has no value names nothing."""
    paths = set()
    for word in words:
        template = re.sub("^~(?=/)", "${HOME}", word)
        names = [braced or bare for braced, bare in _VARIABLE.findall(template)]
        choices = {
            tuple(job.get(name, inherited.get(name)) for name in names) for job in (jobs if names else ())
        }
        for values in choices or {tuple(map(inherited.get, names))}:
            if None not in values:
                paths.add(
                    os.path.normpath(_filled(template, dict(zip(names, map(str, values), strict=True))))
                )
    return paths


def _filled(template: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: values[match[1] or match[2]], template)
