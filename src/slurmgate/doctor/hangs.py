"""A bound on each wait for a file system. No signal frees a thread that touches one that hangs."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from slurmgate.interrupt import Abandoned, Interrupt

PATIENCE_S = 30.0  # A busy file server can take this long.
REMEDY = "try again once `ls` answers there; if it lasts, tell the site"
_Result = TypeVar("_Result")


class Hung(Exception):
    def __init__(self, folder: object) -> None:
        super().__init__(f"the file system of {folder} did not answer within {PATIENCE_S:g} s")


def give_up_after(seconds: float, folder: object) -> None:
    if seconds > PATIENCE_S:
        raise Hung(folder)


def bounded(work: Callable[[], _Result], folder: object, interrupt: Interrupt) -> _Result:
    outcome: Future[_Result] = Future()

    def perform() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    began = time.monotonic()
    threading.Thread(target=perform, daemon=True).start()  # An executor's would be waited for at exit.
    while not wait([outcome], 0.1).done:
        if interrupt.abandons(began, grace=1):
            raise Abandoned("a file operation")
        give_up_after(time.monotonic() - began, folder)
    return outcome.result()
