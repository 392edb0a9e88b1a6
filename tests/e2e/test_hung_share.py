"""Jobs are cancelled through Slurm alone while no file operation returns. `tests/site` hangs a real mount."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import HOLD, MARK

from slurmgate.flows.cleanup import finalize_run, recover_run
from slurmgate.flows.options import Options
from slurmgate.hosts.here import Here


@pytest.mark.parametrize("command", ["finalize", "recover"])
def test_cleaning_up_cancels_before_the_share_returns(slurm, monkeypatch, command):
    slurm.job(f"{MARK}; {HOLD}", {"workdir": str(slurm.workdir)}, matrix={"n": [1, 2]})
    running = slurm.start_run("--run-id", "r")
    slurm.await_marks(1)
    running.kill()
    calls, healed, perform = slurm.count_calls("scancel"), threading.Event(), Here.perform

    def hang(self, operation, arguments, timeout):
        if operation not in ("describe", "ping", "run"):
            healed.wait()
        return perform(self, operation, arguments, timeout)

    monkeypatch.setattr(Here, "perform", hang)
    options = Options({**os.environ, **slurm.env}, out=slurm.root / "recovered", run_id="r")
    with ThreadPoolExecutor(1) as pool:
        if command == "finalize":
            ending = pool.submit(finalize_run, slurm.out, None, 180, options)
        else:
            ending = pool.submit(recover_run, slurm.folder / "slurmgate.yaml", None, 180, options)
        try:
            slurm.await_empty_queue()
        finally:
            healed.set()
    assert (ending.result(), len(calls())) == (0, 1)
    records = slurm.records(slurm.out if command == "finalize" else options.out)
    assert [record["error"]["blame"] for record in records] == ["cancelled"] * 2
