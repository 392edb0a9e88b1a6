"""Counts what the kernel kills in this job for its memory use. Slurm says so only once, at the job's end."""

from __future__ import annotations

from .holdings import cgroup_files, text_of


class KillCounter:
    def __init__(self, on_slurm: bool) -> None:
        paths = cgroup_files("memory.events", "memory.oom_control") if on_slurm else []
        # Outside a cgroup of the job's own, other programs would be counted.
        counting = [path for path in paths if "/job_" in path and "oom_kill " in text_of(path)]
        self._path = counting[0] if counting else None
        self._count = self._read()

    def since_last_time(self) -> int:
        before, self._count = self._count, self._read()
        return max(0, self._count - before)

    def _read(self) -> int:
        words = text_of(self._path).split() if self._path else []
        return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0
