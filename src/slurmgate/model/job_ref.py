"""How a scheduler names a job."""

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
