"""Bringing a lab up and down, and stopping and starting its daemons."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from slurmgate.errors import InputError, SlurmgateError
from slurmgate.lab import keeper
from slurmgate.lab.configure import CLUSTER_NAME, configure
from slurmgate.lab.layout import ADDRESS, LOGINS, NODES, Layout, search_path, user_name
from slurmgate.lab.ports import reserve_block

ACCOUNT = "ci"
PATIENCE_S = 120
# Sockets live in the folder, and their paths end at 107 bytes. Configuration files name it unquoted.
USABLE_FOLDER = re.compile(r"[\w/.+@-]{1,70}", re.ASCII)


class LabError(SlurmgateError):
    """A daemon or a command of the lab failed."""

    exit_code = InputError.exit_code


class Lab:
    """The lab in a folder, whoever started it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.layout = Layout.read(folder)
        self.env = {"SLURM_CONF": str(self.layout.slurm_conf)}
        self.ssh_config = folder / "ssh_config"
        self.pools_file = folder / "pools.yaml"

    @property
    def is_up(self) -> bool:
        try:
            keeper.ask(self.layout, "pid munged")
        except OSError:
            return False
        return True

    def run(self, *argv: str | Path, stdin: str = "") -> str:
        """The output of a command that is pointed at this lab, and must succeed."""
        words = [str(word) for word in argv]
        try:
            done = subprocess.run(
                words,
                env=_bare_environment(self.layout),
                cwd=self.folder / "work",
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=PATIENCE_S,
            )
        except subprocess.TimeoutExpired:
            raise LabError(f"`{' '.join(words)}` did not end within {PATIENCE_S} s") from None
        if done.returncode:
            raise LabError(f"`{' '.join(words)}` exited {done.returncode}: {done.stderr or done.stdout}")
        return done.stdout

    def pid(self, daemon: str) -> int:
        pid = self._ask("pid", daemon)
        if pid is None:
            raise LabError(f"{daemon} is not running")
        return pid

    def is_running(self, daemon: str) -> bool:
        return self._ask("pid", daemon) is not None

    def start(self, *daemons: str) -> None:
        """Returns once they listen. One that is running already is left alone."""
        starting = [daemon for daemon in daemons if not self.is_running(daemon)]
        for daemon in starting:
            self._ask("start", daemon)
        for daemon in starting:
            self._await_listening(daemon)

    def stop(self, daemon: str) -> None:
        self._end(daemon, signal.SIGTERM)

    def kill(self, daemon: str) -> None:
        self._end(daemon, signal.SIGKILL)

    def down(self) -> None:
        """Ends every process of the lab, jobs included, and deletes its folder."""
        with contextlib.suppress(FileNotFoundError, ConnectionError):
            keeper.ask(self.layout, "down")
        shutil.rmtree(self.folder)

    def await_idle_nodes(self) -> None:
        def idle() -> bool:
            return self.run("sinfo", "-h", "-N", "-p", "main", "-o", "%t").split() == ["idle"] * len(NODES)

        self.wait_until(idle, "the nodes to be idle", "slurmctld")

    def wait_until(self, condition: Callable[[], bool], what: str, daemon: str) -> None:
        """Gives up with the end of that daemon's log."""
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline:
                raise LabError(f"gave up waiting for {what}. {self._log_ending(daemon)}")
            time.sleep(0.05)

    def _ask(self, verb: str, daemon: str) -> int | None:
        if daemon not in self.layout.daemons:
            raise InputError(f"this lab has no daemon {daemon!r}; it has {', '.join(self.layout.daemons)}")
        try:
            return keeper.ask(self.layout, f"{verb} {daemon}")
        except OSError as error:
            raise LabError(f"{self.folder}: the lab is not up ({error}); run `slurmgate lab up`") from None

    def _end(self, daemon: str, how: signal.Signals) -> None:
        if pid := self._ask("pid", daemon):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)
                os.kill(pid, signal.SIGCONT)
            self.wait_until(lambda: not self.is_running(daemon), f"{daemon} to end", daemon)

    def _await_listening(self, daemon: str) -> None:
        def listening() -> bool:
            if not self.is_running(daemon):
                raise LabError(f"{daemon} ended as it started. {self._log_ending(daemon)}")
            if daemon in ("munged", "mariadbd"):
                return _accepts(socket.AF_UNIX, str(self.layout.socket(daemon)))
            return _accepts(socket.AF_INET, (ADDRESS, self.layout.port(daemon)))

        self.wait_until(listening, f"{daemon} to listen", daemon)

    def _log_ending(self, daemon: str) -> str:
        log = self.layout.log(daemon)
        lines = log.read_text("utf-8", "replace").splitlines() if log.exists() else []
        return "\n".join([f"The log of {daemon} ends:", *lines[-15:]])


def bring_up(
    folder: Path,
    *,
    accounting: bool = True,
    conf: str = "",
    first_port: int | None = None,
    outlive_caller: bool = True,
) -> Lab:
    """Starts a lab in a new or empty folder. One that fails to start leaves nothing behind."""
    _claim(folder)
    with reserve_block(first_port) as reservation:
        layout = Layout(folder, reservation.getsockname()[1], accounting)
        layout.save()
        lab = Lab(folder)
        try:
            configure(layout, conf)
            _start_keeper(layout, reservation, owner=0 if outlive_caller else os.getpid())
            _start_daemons(lab)
        except BaseException:
            lab.down()
            raise
    return lab


def _claim(folder: Path) -> None:
    if not USABLE_FOLDER.fullmatch(str(folder)):
        raise InputError(f"{folder}: a lab's path takes at most 70 letters, digits and `/._+@-`")
    try:
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.geteuid() or any(folder.iterdir()):
            raise InputError(f"{folder}: a lab needs an empty folder of your own, since `down` deletes it")
    except OSError as error:
        raise InputError(f"{folder}: cannot hold a lab: {error.strerror}") from None


def _bare_environment(layout: Layout) -> dict[str, str]:
    """Neither the caller's secrets nor its Slurm settings belong in a daemon."""
    return {"PATH": search_path(), "SLURM_CONF": str(layout.slurm_conf)}


def _start_keeper(layout: Layout, reservation: socket.socket, owner: int) -> None:
    package_root = Path(__file__).parents[2]
    with socket.socket(socket.AF_UNIX) as listener, layout.log("keeper").open("ab") as log:
        listener.bind(str(layout.socket("keeper")))
        layout.socket("keeper").chmod(0o600)
        listener.listen()
        descriptors = [listener.fileno(), reservation.fileno()]
        process = subprocess.Popen(
            [sys.executable, "-m", keeper.__name__, layout.folder, *map(str, descriptors), str(owner)],
            env={**_bare_environment(layout), "PYTHONPATH": str(package_root)},
            cwd=layout.folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()


def _start_daemons(lab: Lab) -> None:
    lab.start("munged", *LOGINS)
    if lab.layout.accounting:
        _start_accounting(lab)
    lab.start("slurmctld")
    lab.start(*NODES)
    lab.await_idle_nodes()


def _start_accounting(lab: Lab) -> None:
    defaults, user = f"--defaults-file={lab.folder}/mariadb.cnf", user_name()
    lab.run("mariadb-install-db", defaults, "--skip-test-db", f"--auth-root-socket-user={user}")
    lab.start("mariadbd")
    server = f"--socket={lab.layout.socket('mariadbd')}"
    setup = (lab.folder / "setup.sql").read_text("utf-8")
    lab.run("mariadb", "--no-defaults", server, f"--user={user}", stdin=setup)
    lab.start("slurmdbd")
    lab.run("sacctmgr", "-i", "add", "cluster", CLUSTER_NAME)
    lab.run("sacctmgr", "-i", "add", "account", ACCOUNT)
    lab.run("sacctmgr", "-i", "add", "user", user, f"account={ACCOUNT}")


def _accepts(family: socket.AddressFamily, address: str | tuple[str, int]) -> bool:
    with socket.socket(family) as probe:
        probe.settimeout(5)
        return probe.connect_ex(address) == 0
