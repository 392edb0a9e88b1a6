"""Whether anyone still wants this job: the stop files, the folders and the driver's lease."""

from __future__ import annotations

import os
import time

from .failures import Ended, duration
from .process.clock import NEVER
from .process.loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Lease:
    def __init__(self, batch: str, try_folder: str, lease_s: float | None, loop: Loop) -> None:
        self.on_sight: dict[str, Callable[[], None]] = {}  # of a name in the folders that it lists anyway
        self._loop = loop
        self._folders = (try_folder, batch)
        self._lease = f"{batch}/lease"
        self._lease_s = lease_s
        self._seen = self._read_lease() if lease_s is not None else None
        self._heard_at = -NEVER
        if self._seen:
            # The file server stamped both files, so no two machines' clocks are compared.
            age_s = (os.stat(f"{try_folder}/claim").st_mtime_ns - self._seen[0]) / 1e9
            self._heard_at = time.monotonic() - max(0.0, age_s)

    def left_s(self) -> float:
        return NEVER if self._lease_s is None else self._lease_s - self._loop.clock.since(self._heard_at)

    def check(self) -> None:
        answers = True
        for folder in self._folders:
            try:
                # Listing makes NFS revalidate; a look at one name may be answered from a cache for a minute.
                names = os.listdir(folder)
                if "stop" in names:
                    raise Ended("stopped", "the job was told to stop")
            except FileNotFoundError:
                raise Ended("lease", f"the job's folder is gone: {folder}") from None
            except OSError:  # it may pass
                answers = False
            else:
                for name in self.on_sight.keys() & names:
                    self.on_sight[name]()
        self._loop.share_answers = answers
        if self._lease_s is None:
            return
        seen = self._read_lease()
        if seen and seen != self._seen:
            self._seen, self._heard_at = seen, time.monotonic()
        if self.left_s() < 0:
            raise Ended("lease", f"nothing was heard from the driver for {duration(self._lease_s)}")

    def _read_lease(self) -> tuple[int, bytes] | None:
        try:
            with open(self._lease, "rb", buffering=0) as file:  # opening makes NFS revalidate
                return os.fstat(file.fileno()).st_mtime_ns, file.read(256)
        except OSError:
            return None
