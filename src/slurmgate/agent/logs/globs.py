"""What a `file` names, in `metrics` and in `fail_on` alike."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_OUT_VARIABLE = re.compile(r"^(?:\$SLURMGATE_OUT/|\$\{SLURMGATE_OUT\}/|\./)")


def glob_parts(glob: str) -> list[str]:
    return _OUT_VARIABLE.sub("", glob).rstrip("/").split("/")


def fits(name: Sequence[str], glob: Sequence[str]) -> bool:
    if not glob or not name:
        return not glob and not name
    if glob[0] == "**":
        return len(glob) == 1 or fits(name, glob[1:]) or fits(name[1:], glob)
    return fnmatchcase(name[0], glob[0]) and fits(name[1:], glob[1:])
