"""How a scheduler names a job."""

import re
from typing import NamedTuple


class JobRef(NamedTuple):
    id: str  # 405, or 405_3 for a task of an array
    cluster: str | None = None

    @property
    def parent(self) -> "JobRef":
        return JobRef(self.id.partition("_")[0].partition("+")[0], self.cluster)

    @property
    def task(self) -> int:
        task = self.id.partition("_")[2]
        return int(task) if task.isdigit() else 0


def is_named(name: str, noted: str | None) -> bool:
    """A name is noted with its secrets masked, and a later driver may not have them."""
    if noted is None or "***" not in noted:
        return name == noted
    return bool(re.fullmatch(".+".join(map(re.escape, re.split(r"\*{3,}", noted))), name, re.DOTALL))
