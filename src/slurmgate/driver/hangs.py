"""Notices a file system that hangs. No signal frees a thread that touches it, so another has to."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from slurmgate.driver.context import PoolContext, Run
from slurmgate.errors import NoVerdictError, StuckError
from slurmgate.interrupt import WIND_DOWN_S

_WORTH_SAYING_S = 10.0
_LEAST_PATIENCE_S = 30.0  # A busy file server can take this long.
_SILENCE_S = 1.0


class _Hang:
    def __init__(self, say: Callable[[str], None], outage_timeout_s: float) -> None:
        self._say, self._patience_s = say, max(outage_timeout_s, _LEAST_PATIENCE_S)
        self._was_said = False
        self.complaint: str | None = None

    def _outlasts_patience(self, folder: object, seconds: float) -> bool:
        """0 seconds end the hang."""
        self.complaint = f"the file system of {folder} does not answer" if seconds else None
        if seconds > _WORTH_SAYING_S and not self._was_said:
            self._was_said = True
            self._say(f"{self.complaint}, and is waited for")
        elif self._was_said and not seconds:
            self._was_said = False
            self._say("the file system answers again")
        return seconds > self._patience_s


class WorkdirHang(_Hang):
    """Of a pool's work folder. The operation is waited for: sent again, it might take effect twice."""

    def __init__(self, context: PoolContext, cancel_without_files: Callable[[], None]) -> None:
        super().__init__(context.say, context.pool["outage_timeout_s"])
        self._context, self._cancel = context, cancel_without_files
        context.host.on_overdue = self._hear

    def _hear(self, seconds: float) -> None:
        context = self._context
        is_too_long = self._outlasts_patience(context.places.root, seconds)
        if seconds and context.state.stopping:
            self._cancel()
        if is_too_long:
            raise NoVerdictError(f"pool {context.pool['name']}: {self.complaint}, for {seconds:.0f} s now")


class OwnHang(_Hang):
    """Of the folders that drivers use directly. It takes both silent drivers and a question that hangs."""

    def __init__(self, run: Run, contexts: Sequence[PoolContext]) -> None:
        super().__init__(run.say, max((one.pool["outage_timeout_s"] for one in contexts), default=0))
        self._run, self._contexts = run, contexts
        self._asking: tuple[object, float] | None = None

    def check(self) -> None:
        run, now, asking = self._run, time.monotonic(), self._asking
        silent_s = now - max((context.told_at for context in self._contexts), default=now)
        if asking is None and silent_s > _SILENCE_S:
            self._asking = run.out.path, now
            threading.Thread(target=self._ask, daemon=True).start()
        folder, seconds = (asking[0], min(now - asking[1], silent_s)) if asking else (None, 0)
        seconds = seconds if seconds > _SILENCE_S else 0
        is_due = seconds and run.interrupt.at is not None and now > run.interrupt.at + WIND_DOWN_S
        if self._outlasts_patience(folder, seconds) or is_due:
            then = f"`slurmgate finalize --out {run.out.path}` writes the records"
            raise StuckError(
                f"{self.complaint}. Once it does, {then if is_due else 'the same command resumes'}.",
                run.interrupt.exit_code,
            )

    def _ask(self) -> None:
        for folder in filter(None, (self._run.out.path, self._run.folder, self._run.history)):
            self._asking = folder, time.monotonic()
            with suppress(OSError):
                os.statvfs(folder)  # No cache answers this.
        time.sleep(_SILENCE_S / 2)
        self._asking = None
