"""The output folder, which is on this machine whatever the pool."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from slurmgate.doctor import hangs
from slurmgate.doctor.findings import Report
from slurmgate.errors import InputError
from slurmgate.interrupt import Interrupt
from slurmgate.outdir.layout import OutFolder
from slurmgate.outdir.locks import WITHOUT_LOCKS, editing


def check_output(out: Path, interrupt: Interrupt, report: Report) -> None:
    try:
        hangs.bounded(lambda: _lock_in(out), out, interrupt)
    except hangs.Hung as hang:
        report.fail("output", str(hang), f"put --out on a local disk, or {hangs.REMEDY}")
    except InputError:
        text = f"the file system of {out} has no locks, so a run would be refused"
        report.fail("output", text, WITHOUT_LOCKS)


def _lock_in(out: Path) -> None:
    nearest = next(folder for folder in (out, *out.parents) if os.path.exists(folder))
    with (
        suppress(OSError),  # That is the work folder's finding, where jobs write there.
        tempfile.TemporaryDirectory(
            dir=nearest, prefix="slurmgate-doctor-", ignore_cleanup_errors=True
        ) as own,
        editing(OutFolder(Path(own))),
    ):
        pass
