"""The agent waits for the share, here a lease that is a pipe. `tests/site` hangs a real mount."""

import contextlib
import os
import time
from pathlib import Path

from support.agent import Try, eventually, is_alive

from slurmgate.agent.process.clock import HANG_S

LEASED = {"launching": {"lease_s": 600}}
STUBBORN = "trap 'echo term >>heard' TERM; echo $$ >pids; echo ready; while :; do sleep 0.1 || :; done"


@contextlib.contextmanager
def hanging(job):
    job.start().await_text("ready")
    pipe, lease = job.batch / "pipe", job.batch / "lease"
    os.mkfifo(pipe)
    writer = os.open(pipe, os.O_RDWR)
    pipe.replace(lease)
    held = Path(f"/proc/{job.process.pid}/fd")
    eventually(lambda: any(os.path.realpath(each) == str(lease) for each in held.iterdir()))
    try:
        yield
    finally:
        pipe.write_text("renewed")
        pipe.replace(lease)
        os.close(writer)


def test_the_limit_holds_and_the_share_is_blamed(tmp_path):
    job = Try(tmp_path, STUBBORN, time_s=3, **LEASED)
    with hanging(job):
        eventually(lambda: not is_alive(job.pids()[0]))
    assert (job.finish().failure["kind"], (job.cwd / "heard").read_text()) == ("share", "term\n")


def test_a_cancellation_reaches_the_workload(tmp_path):
    job = Try(tmp_path, STUBBORN.replace("heard", "heard; exit 0"), **LEASED)
    with hanging(job):
        job.process.terminate()
        eventually(lambda: not is_alive(job.pids()[0]))
    assert (job.finish().failure["kind"], (job.cwd / "heard").read_text()) == ("signal", "term\n")


def test_a_hiccup_is_no_stall(tmp_path):
    job = Try(tmp_path, "until [ -e go ]; do echo ready; sleep 0.1; done", stall_s=2, **LEASED)
    with hanging(job):
        time.sleep(HANG_S)
    size = len(job.text())
    eventually(lambda: len(job.text()) > size)
    (job.cwd / "go").touch()
    assert job.finish().failure is None
    assert "the share hung" in job.result["warnings"][0]
