"""A try from its claim to its result."""

from __future__ import annotations

import os
import time

from . import disk, jsonio
from .allocation import Allocation
from .failures import EXIT_NOT_STARTED, Ended
from .job import SCRIPT_GRACE_S, Job
from .launch.tasks import GRACE_S
from .lease import Lease
from .process import processes
from .process.loop import hold_signals
from .secrets.masking import Masker
from .steps import Run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .protocol import AgentResult, Secrets

SCHEMA_VERSION = 1
KEY_VARIABLE = "SLURMGATE_KEY"
RESERVED_BYTES = 8192
SERVICE_GRACE_S = 3.0
# Slurm's log grows after the result, and the driver knows its own files.
NOT_OUTPUTS = ("slurm.log", "job.sh", "config.json", "cases.jsonl", "stop", "result.json", "result.json.part")
HELPERS = {
    "node-facts": "node.gpu_tools",
    "sample-power": "node.power",
    "hold-port": "launch.network",
    "stop-services": "services.shutdown",
    "image": "containers.cache",
}


def main(argv: list[str]) -> NoReturn:
    if argv[0] in HELPERS:
        helper = __import__(HELPERS[argv[0]], globals(), fromlist=["main"], level=1)
        raise SystemExit(helper.main(argv[1:]))
    if os.path.isabs(argv[0]) and os.path.isdir(stand_ins := argv[0] + "/stand-ins"):
        os.environ["PATH"] = f"{stand_ins}:{os.environ.get('PATH', os.defpath)}"
    try:
        code = run_try(os.path.abspath(argv[0]), int(argv[1]))
    except (OSError, ValueError, IndexError) as error:
        _complain(f"cannot run task {argv[1]} of {argv[0]}: {error}")
        code = EXIT_NOT_STARTED
    os._exit(code)  # everything is written; the interpreter's own tidying would only cost time


def run_try(batch: str, index: int) -> int:
    started = time.monotonic()
    if os.path.exists(os.path.join(batch, "stop")):
        return EXIT_NOT_STARTED
    folder = os.fsdecode(disk.read(os.path.join(batch, "tasks")).split(b"\0")[index])
    config = jsonio.loads(disk.read(os.path.join(folder, "config.json")))
    environ = _inherited_environment()
    key = environ.pop(KEY_VARIABLE, "")
    allocation = Allocation(config["launch"]["scheduler"] == "slurm", environ)
    if "asked" in config["launch"]:
        allocation.fit(environ, config["launch"]["asked"])
    hold_signals()
    if not _claim(folder, allocation.job_id, batch):
        return EXIT_NOT_STARTED
    disk.reserve(os.path.join(folder, "result.json"), RESERVED_BYTES)  # no room to say why is no start
    job = Job(folder, config["workload"], config["launch"], allocation, environ, started)
    run = Run(job, is_submit_command=bool(config.get("submit")))
    _attempt(job, lambda: _begin(job, batch, key))
    if not job.failure:
        _attempt(job, run.run)
    return _end(run)


def _inherited_environment() -> dict[str, str]:
    environ = dict(os.environ)
    environ.pop("SLURMGATE_CASES", None)  # an outer job's
    # Python sets it for itself in the C locale.
    if environ.pop("LC_CTYPE", None) is not None and "LC_CTYPE" in (original := processes.environment()):
        environ["LC_CTYPE"] = original["LC_CTYPE"]
    return environ


def _claim(folder: str, job_id: str | None, batch: str) -> bool:
    claim = {"schema_version": SCHEMA_VERSION, "job_id": job_id, "batch": os.path.basename(batch)}
    try:
        disk.write(os.path.join(folder, "claim"), jsonio.dumps(claim).encode() + b"\n", os.O_EXCL)
    except FileExistsError:
        return False
    return True


def _begin(job: Job, batch: str, key: str) -> None:
    disk.write(job.launch["signal"] + ".started", b"")
    lease = Lease(batch, job.folder, job.launch["lease_s"], job.loop)
    job.lease_left_s = lease.left_s
    job.periodic_checks.append(lease.check)
    job.check()
    sealed = os.path.join(batch, "secrets")
    if key or os.path.exists(sealed):
        from .secrets.sealing import unseal

        try:
            secrets: Secrets = jsonio.loads(unseal(key, disk.read(sealed)))
        except ValueError as error:
            raise Ended("agent", str(error)) from None
        job.take_secrets(secrets)
    for name in disk.RESULT_FOLDERS:
        os.makedirs(job.path(name), exist_ok=True)
    os.chdir(job.launch["cwd"])
    job.environ["PWD"] = job.launch["cwd"]


def _attempt(job: Job, work: Callable[[], object]) -> None:
    """Whatever goes wrong becomes the job's failure, unless it has one."""
    try:
        work()
    except Ended as ended:
        job.record(ended)
    except OSError as error:
        job.record(Ended("agent", f"the agent cannot go on: {error}", node=job.allocation.here), error)
    except Exception as error:
        import traceback

        _complain(job.masker.mask_text(traceback.format_exc()))
        job.record(Ended("agent", f"a fault in the agent: {error!r}"))


def _end(run: Run) -> int:
    """Stops the workload and writes the result. Returns the code to exit with."""
    job = run.job
    grace_s = SERVICE_GRACE_S if job.workload["services"] and not job.failure else GRACE_S
    if job.launch["script"] and job.loop.signal and job.allocation.on_slurm:
        # A script's TERM handler is used to all the time that Slurm gives, so the result cannot wait for it.
        _attempt(job, lambda: _write_result(run))
        grace_s = SCRIPT_GRACE_S
    _attempt(job, run.stop_services)
    _attempt(job, lambda: run.launcher.stop_everything(grace_s))
    _attempt(job, job.check_watchdog)
    for work in job.after_stop:
        _attempt(job, work)
    for log in job.logs.values():
        log.close()
    _attempt(job, job.check_logs)
    _attempt(job, lambda: _write_result(run))
    if not os.path.exists(job.path("result.json")) and job.failure:
        _complain(job.masker.mask_text(f"no result could be written; {job.failure['message']}"))
    code = (job.failure["exit_code"] or 1) if job.failure else 0
    _attempt(job, lambda: disk.write(job.launch["signal"] + ".done", b""))
    if run.launcher.images:
        _attempt(job, run.launcher.images.clean_up)
    job.loop.close()
    return code


def _write_result(run: Run) -> None:
    job = run.job
    disk.open_up(job.folder)
    run.drop_progress()
    finished, case_files = run.finished_files(), run.case_files()  # before masking rewrites any
    renamed = _mask_result_files(job) if job.masker else {}

    def shown(name: str) -> str:
        return renamed.get(name, name)

    files = {shown(path[len(job.path("")) :]): stat for path, stat in disk.files_below(job.folder)}
    result: AgentResult = {
        "schema_version": SCHEMA_VERSION,
        "job_id": job.allocation.job_id,
        "nodes": job.allocation.nodes,
        "started_at": round(time.time() - job.elapsed(), 3),
        "duration_s": round(job.elapsed(), 6),
        "failure": job.failure,
        "steps": run.steps,
        "warnings": [
            job.masker.mask_text(warning) for warning in dict.fromkeys(job.warnings + job.interruptions())
        ],
        "environment": {node: _masked(facts, job.masker) for node, facts in run.environment.items()},
        "files": {name: stat.st_size for name, stat in files.items() if name not in NOT_OUTPUTS},
    }
    if run.holdings:
        result["resources"] = run.holdings
    if executables := [name for name in files if files[name].st_mode & 0o100 and name.startswith("out/")]:
        result["executables"] = executables
    if run.later_files:
        result["later_files"] = list(map(shown, run.later_files))
    if case_files is not None:
        result["case_files"] = list(map(shown, case_files))
    if finished:
        result["finished_files"] = list(map(shown, finished))
    if job.failure:
        job.failure["message"] = job.masker.mask_text(job.failure["message"])
    disk.write_atomically(job.path("result.json"), jsonio.dumps(result).encode() + b"\n")


def _mask_result_files(job: Job) -> dict[str, str]:
    """Returns the new names of those that were named after a secret."""
    from .secrets.file_names import rename_files, renaming_warnings
    from .secrets.result_files import MaskedFiles

    renamed, failure = rename_files(job.folder, job.masker)
    if failure:
        job.record(Ended("agent", f"cannot take a secret out of a file's name: {failure.strerror}"), failure)
    files = MaskedFiles(job.masker, job.secrecy.parts)
    for folder in disk.RESULT_FOLDERS:
        for path, _ in disk.files_below(job.path(folder)):
            name = path[len(job.path("")) :]
            try:
                files.mask(job.folder, name)
            except OSError as error:
                job.record(Ended("agent", f"cannot mask {name}: {error.strerror}"), error)
    job.warnings += files.warnings() + renaming_warnings(renamed)
    return renamed


def _masked(facts: dict[str, Any], masker: Masker) -> dict[str, str]:
    return {name: masker.mask_text(str(value)) for name, value in facts.items()}


def _complain(message: str) -> None:
    disk.write_to_stderr(os.fsencode(f"slurmgate agent: {message}\n"))
