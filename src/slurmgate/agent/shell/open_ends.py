"""The results of a paused try that a service or a daemon is known to write, and so may yet finish."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from .. import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..steps import Run


def unfinished_files(run: Run) -> set[str]:
    job = run.job
    names = run.progress.written_beside_steps()
    for folder in disk.RESULT_FOLDERS if job.shared else ():  # There they have a folder of their own.
        names |= {path[len(f"{job.shared}/") :] for path, _ in disk.files_below(f"{job.shared}/{folder}")}
    inside = os.path.realpath(job.folder) + "/"
    written = (path for pid in job.loop.workload() for path in _open_for_writing(pid))
    return names | {path[len(inside) :] for path in written if path.startswith(inside)}


def _open_for_writing(pid: int) -> Iterator[str]:
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.lstat(link := f"/proc/{pid}/fd/{number}").st_mode & stat.S_IWUSR:
                    yield os.readlink(link)
