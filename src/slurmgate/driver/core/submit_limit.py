"""How much a pool takes at once. Slurm does not say, so its refusals teach us."""

from slurmgate.model.config import Pool

DEFAULT_MAX_JOBS = 500  # enough to keep a large cluster busy, and a twentieth of Slurm's MaxJobCount
_DOUBLING_S = 30.0
_GATHER_S = 5.0
_LONGEST_PAUSE_S = 30.0


class SubmitLimit:
    def __init__(self, pool: Pool) -> None:
        self._most = pool["max_jobs"] or DEFAULT_MAX_JOBS
        self.array_size = self._most if pool["arrays"] and pool["scheduler"] == "slurm" else 1
        self._learned = self._most
        self._learned_at = 0.0
        self._submitted_at = -_GATHER_S
        self._pause_s = 0.0
        self._paused_until = 0.0
        self._blocked_since: float | None = None  # by a limit, with no job of ours to wait for
        self.reason: str | None = None

    def window(self, now: float) -> int:
        """It grows again after a refusal, as the jobs that filled the limit may have been others'."""
        doublings = min(int((now - self._learned_at) / _DOUBLING_S), 20)
        return min(self._most, self._learned << doublings)

    def worthwhile(self, now: float) -> int:
        """Room for fewer than this is left to grow for a moment, which keeps arrays large."""
        return max(1, min(self.window(now) // 4, self.array_size))

    def room(self, live: int, waiting: int, now: float) -> int:
        room = max(0, self.window(now) - live)
        gathering = room < min(waiting, self.worthwhile(now)) and now - self._submitted_at < _GATHER_S
        return 0 if gathering or now < self._paused_until else room

    def accepted(self, now: float) -> None:
        self._submitted_at = now
        self._pause_s, self._blocked_since = 0.0, None

    def limit_reached(self, size: int, live: int, reason: str, now: float) -> None:
        """The limit lies between `live` and `live + size`, so the next try is half way."""
        self._learned, self._learned_at = max(1, live + size // 2), now
        self.reason = reason
        if size == 1 and not live:
            self._blocked_since = now if self._blocked_since is None else self._blocked_since
            self.pause(now)

    def blocked_s(self, now: float) -> float:
        return 0 if self._blocked_since is None else now - self._blocked_since

    def give_up(self) -> None:
        """What still waits is then refused in whole arrays, not a call for each shard."""
        self._learned = self._most

    def array_refused(self, size: int, largest: int | None) -> None:
        self.array_size = max(1, largest if largest is not None and largest < size else size // 2)

    def pause(self, now: float) -> None:
        self._pause_s = min(max(1.0, self._pause_s * 1.5), _LONGEST_PAUSE_S)
        self._paused_until = now + self._pause_s
