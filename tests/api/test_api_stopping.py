import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slurmgate import api

TESTS = """\
import signal
from slurmgate import api

def time_out(*_):
    raise TimeoutError("as a test runner would")

def test_sweep():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGUSR1, time_out)
    api.run(pool="slurm", out="out")

def test_next():
    open("went-on", "w").close()
"""


@pytest.fixture(autouse=True)
def _endless_suite_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("slurmgate.yaml").write_text("jobs: {j: {run: touch started; sleep 600}}")


def await_start(cluster):
    cluster.wait_until(Path("started").exists, "the job to start", "slurmctld")


def assert_cancelled(cluster, error_type):
    cluster.wait_until(lambda: not cluster.live_jobs(), "the job to end", "slurmctld")
    assert [record["error"]["type"] for record in api.events("out")] == [error_type]


def signal_pytest(cluster, number):
    Path("test_sweep.py").write_text(TESTS)
    process = subprocess.Popen([sys.executable, "-m", "pytest"], stdout=subprocess.PIPE, text=True)
    await_start(cluster)
    process.send_signal(number)
    out, _ = process.communicate(timeout=120)
    assert_cancelled(cluster, "Interrupted")
    return process.returncode, out


def test_ctrl_c_cancels_the_jobs_and_then_stops_pytest(cluster):
    code, out = signal_pytest(cluster, signal.SIGINT)
    assert code == pytest.ExitCode.INTERRUPTED and "KeyboardInterrupt" in out
    assert not Path("went-on").exists()


def test_sigterm_cancels_the_jobs_and_then_ends_the_process(cluster):
    assert signal_pytest(cluster, signal.SIGTERM)[0] == -signal.SIGTERM


def test_an_exception_in_the_caller_cancels_the_jobs(cluster):
    assert "TimeoutError" in signal_pytest(cluster, signal.SIGUSR1)[1]
    assert Path("went-on").exists()


def test_a_callers_timeout_is_not_taken_for_a_failure_to_show_progress(cluster, monkeypatch):
    raised = threading.Event()

    def time_out(*_):
        raised.set()
        raise TimeoutError("the caller's")

    def write_board(*_):
        if not raised.is_set():
            await_start(cluster)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            raised.wait()

    Path("slurmgate.yaml").write_text("jobs: {j: {run: touch started; sleep 20}}")
    monkeypatch.setattr("slurmgate.driver.supervisor.write_board", write_board)
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError, match="the caller's"):
            api.run(pool="slurm", out="out")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert_cancelled(cluster, "Interrupted")


def test_a_run_in_a_thread_is_ended_by_cancel(cluster):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(api.run, pool="slurm", out="out")
        await_start(cluster)
        api.cancel("out")
    assert running.result().exit_code == api.ExitCode.NOT_THE_WORKLOAD
    assert_cancelled(cluster, "JobCancelled")
