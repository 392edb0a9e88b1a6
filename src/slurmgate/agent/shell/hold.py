"""Keeps a failed try as it stands, between its last step and the stop of its workload.

The driver is told with a note, and answers with the failure that it finds, or with none to let the try go.
The deadline is the agent's alone.
"""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress

from .. import disk, jsonio
from ..failures import Ended, duration, some
from ..process.loop import TICK_S
from ..steps import FOLLOWED_KINDS
from .kept_files import KeptFiles
from .open_ends import unfinished_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from ..protocol import AgentResult, Hold, HoldAnswer, HoldNote
    from ..steps import Run
    from .door import Door

NOTE, ANSWER, RELEASE, KEPT = "note", "answer", "release", "kept"  # in `disk.hold_folder`
ASK_S = 30.0  # for a driver to judge a try whose steps have passed
LOOK_S = 0.05
QUIET_S, LAST_OUTPUT_S = 0.25, 2.0


class Holder:
    def __init__(self, run: Run, door: Door, folder: str, describe: Callable[[], AgentResult]) -> None:
        self._run, self._job, self._door = run, run.job, door
        self._folder = folder
        self._describe = describe
        self._seconds = run.job.launch["hold"]["seconds"]
        self._began = time.monotonic()
        self._answer: HoldAnswer | None = None
        self._is_released = False
        self._held_s = 0.0

    def hold(self) -> None:
        job = self._job
        is_wanted = job.failure["kind"] in FOLLOWED_KINDS if job.failure else self._may_fail()
        if job.loop.signal or not is_wanted or self._run.is_foregone:
            return
        time_left, job.loop.time_left = job.loop.time_left, self._left_s
        job.loop.beat()
        try:
            with suppress(OSError, Ended):  # Whatever ends the hold is no failure of the try.
                self._hold()
        finally:
            job.discount_hold(time.monotonic() - self._began)
            job.loop.time_left = time_left
            with suppress(OSError):
                disk.remove(job.launch["signal"] + ".held")
            job.after_stop.append(lambda: shutil.rmtree(self._folder, ignore_errors=True))

    def _may_fail(self) -> bool:
        job = self._job
        has_results = any(disk.names(job.path(one)) for one in ("results", "inner"))
        return (job.launch["hold"]["is_judged"] or has_results) and not job.is_unheard

    def _left_s(self) -> float:
        return min(self._began + self._seconds - time.monotonic(), self._job.lease_left_s())

    def _hold(self) -> None:
        job, run = self._job, self._run
        os.makedirs(self._folder, exist_ok=True)
        if job.failure or job.workload["services"]:
            # What a command printed last may still be on its way, and belongs to the evidence.
            job.await_quiet(job.logs.values(), QUIET_S, LAST_OUTPUT_S)
        run.gather()
        result = self._describe()
        result["duration_s"] -= time.monotonic() - self._began
        if not job.failure:
            self._tell_driver(result)
            self._wait(lambda: self._answer, ASK_S, LOOK_S)
            if self._answer is None or self._is_released:
                job.is_unheard = not (self._answer or self._is_released)
                return
        kept = KeptFiles(job.folder, f"{self._folder}/{KEPT}")
        job.loop.clock.note_woken()  # That was work, and no hang of the share.
        hold: Hold = {
            "error": self._answer["error"] if self._answer else None,
            "entered": self._door.has_visitors(),
            "changed": None,
        }
        self._door.hold = hold
        try:
            run.note_hold(hold)
            if job.failure:
                self._tell_driver(result)
            self._wait(lambda: False, self._seconds, TICK_S)
        finally:
            self._door.send_out()
            job.loop.drain()
            run.gather()
            self._held_s = time.monotonic() - self._began
            if self._takes_in_the_stop():
                marks = kept.marks()
                job.after_stop.append(lambda: self._put_back_after_the_stop(kept, hold, marks))
            else:
                self._put_back(kept, hold)
                for log in job.logs.values():
                    log.take_up_again()
            job.loop.clock.note_woken()

    def _takes_in_the_stop(self) -> bool:
        """A service's last words tell of the hold too. But a try that may be retried is judged by them."""
        job = self._job
        is_reported_first = job.launch["script"] and job.loop.signal
        stands = self._answer and self._answer["error"]
        return bool(stands) and not (is_reported_first or self._run.hands_on_its_logs())

    def _put_back_after_the_stop(self, kept: KeptFiles, hold: Hold, marks: Mapping[str, object]) -> None:
        changed = (name for name, mark in kept.marks().items() if marks.get(name) != mark)
        results = (name for name in changed if name.partition("/")[0] in disk.RESULT_FOLDERS)
        hold["rewritten"] = sorted(map(self._job.masker.mask_text, results))
        self._put_back(kept, hold)

    def _put_back(self, kept: KeptFiles, hold: Hold) -> None:
        hold["changed"] = list(map(self._job.masker.mask_text, kept.put_back()))
        self._job.loop.clock.note_woken()
        self._account_for(hold)

    def _tell_driver(self, result: AgentResult) -> None:
        job, until = self._job, time.time() + self._began + self._seconds - time.monotonic()
        if job.allocation.on_slurm and (end := job.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
            until = min(until, int(end))
        is_over = not (job.workload["services"] or job.loop.workload())
        note: HoldNote = {"result": result, "until": until, "is_over": is_over}
        if not (is_over or job.failure):
            note["unfinished"] = sorted(map(job.masker.mask_text, unfinished_files(self._run)))
        disk.write_atomically(f"{self._folder}/{NOTE}", jsonio.dumps(note).encode())
        disk.write(job.launch["signal"] + ".held", b"")

    def _wait(self, done: Callable[[], object], seconds: float, pause_s: float) -> None:
        loop, until = self._job.loop, time.monotonic() + seconds
        look_at = 0.0
        while not (loop.signal or loop.watchdog.reason()) and (now := time.monotonic()) < until:
            if now >= look_at:
                look_at = now + pause_s
                self._hear_driver()
                if done() or self._is_released or self._left_s() <= 0:
                    return
                self._job.check_lease()
            loop.turn(look_at)

    def _hear_driver(self) -> None:
        names = disk.names(self._folder)
        if self._answer is None and ANSWER in names:
            with suppress(OSError, ValueError):
                self._answer = jsonio.loads(disk.read(f"{self._folder}/{ANSWER}"))
        self._is_released = RELEASE in names or bool(self._answer and not self._answer["error"])

    def _account_for(self, hold: Hold) -> None:
        job, inside = self._job, len(self._job.path(""))
        later = [path[inside:] for path, _ in disk.files_below(job.path(disk.HELD_FOLDER))]
        self._run.later_files += later
        warning = f"the shard was held for {duration(round(self._held_s))}"
        warning += ", and someone entered it" * hold["entered"]
        warning += f"; what was written meanwhile is in {disk.HELD_FOLDER}/, and is not judged" * bool(later)
        job.warnings.append(warning)
        if hold["changed"]:
            job.warnings.append(f"{some(hold['changed'])} changed during the hold, and could not be put back")
