"""The results of a paused try that a service or a daemon is known to write, and so may yet finish."""

from __future__ import annotations

import os

from .. import disk
from ..process.processes import open_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..steps import Run


def unfinished_files(run: Run) -> set[str]:
    job = run.job
    names = run.progress.written_beside_steps()
    for folder in disk.RESULT_FOLDERS if job.shared else ():  # There they have a folder of their own.
        names |= {path[len(f"{job.shared}/") :] for path, _ in disk.files_below(f"{job.shared}/{folder}")}
    inside = os.path.realpath(job.folder) + "/"
    written = (path for pid in job.loop.workload() for path, writes in open_files(pid) if writes)
    return names | {path[len(inside) :] for path in written if path.startswith(inside)}
