"""One lasting OpenSSH session to whichever login host answers, with the relay at its far end."""

import base64
import contextlib
import itertools
import os
import queue
import shlex
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slurmgate.agent import share_cache
from slurmgate.agent.interpreter import IS_NEW_ENOUGH, SEARCH, shell_argv
from slurmgate.errors import InputError
from slurmgate.hosts.host import Attached, Unreachable
from slurmgate.hosts.remote import relay

LOGIN_TIMEOUT_S = 35.0  # on top of ConnectTimeout
_NO_PYTHON = "no Python 3.9 or newer was found there; name one with the pool key python"
_HOPELESS = (_NO_PYTHON, "Permission denied (", "Host key verification failed", "open user config")
_GREETING = b"@slurmgate-listening"
# OpenSSH keeps the first value that it is given, so a pool's own options win over all of ours.
_NEEDED = ("-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none", "-o", "LogLevel=ERROR")
_ALSO_NEEDED = {"sessiontype": "default", "stdinnull": "no", "forkafterauthentication": "no"}  # since 8.7
_DEFAULTS = {"connecttimeout": "10", "serveraliveinterval": "5"}
_FINDING_SLURM = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET")


class Login(NamedTuple):
    argv: list[str]
    timeout_s: float
    may_be_master: bool


def plan_login(host: str, options: Sequence[str], python: str | None, environ: Mapping[str, str]) -> Login:
    theirs = configured(host, options, environ)
    ours = {name: value for name, value in _DEFAULTS.items() if theirs.get(name, "0") in ("0", "none")}
    ours |= {name: value for name, value in _ALSO_NEEDED.items() if theirs.get(name, value) != value}
    added = [word for name, value in ours.items() for word in ("-o", f"{name}={value}")]
    return Login(
        ["ssh", *options, *added, *_NEEDED, "--", host, _remote_command(python)],
        LOGIN_TIMEOUT_S + int((theirs | ours)["connecttimeout"]),
        theirs.get("controlmaster", "false") != "false",
    )


def configured(host: str, options: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Empty where ssh cannot say; connecting then shows why."""
    # With BatchMode, Debian's ssh makes up a ServerAliveInterval.
    argv = ["ssh", "-G", "-o", "BatchMode=no", *options, *_NEEDED, "--", host, "true"]
    try:
        said = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environ,
            timeout=LOGIN_TIMEOUT_S,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return dict(line.partition(" ")[::2] for line in os.fsdecode(said.stdout).splitlines())


def _remote_command(python: str | None) -> str:
    """One line, quoted so that sh and tcsh read it alike."""
    loader = (
        f"import os, sys; os.write(1, bytes({list(b'%c%s%c' % (10, _GREETING, 10))})); "
        "exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
    )
    choice = f"python={shlex.quote(python)}; {IS_NEW_ENOUGH} || python=" if python else SEARCH
    script = (
        f'set +o posix; {choice}; [ -z "$python" ] || exec "$python" -I -S -c "{loader}"; '
        f'echo "{_NO_PYTHON}" >&2; exit 127'
    )
    return f"exec {shlex.join(shell_argv([script]))}"


def _relay_program() -> bytes:
    folder = Path(relay.__file__).parent
    files = [
        Path(share_cache.__file__),
        *(folder / name for name in ("locking.py", "operations.py", "relay.py")),
    ]
    sources = [file.read_text(encoding="utf-8") for file in files]
    program = (  # All are one module there, in which the operations find what they import.
        "import sys\nsys.modules['slurmgate.hosts.remote.locking'] = module = type(sys)('slurmgate_relay')\n"
        f"sys.modules[{share_cache.__name__!r}] = module\n"
        f"names = vars(module)\nfor source in {sources!r}: exec(source, names)\n"
        "names['serve'](names['Operations'](names['login_environment']()))\n"
    ).encode()
    return b"%d\n%s" % (len(program), program)


class _Session:
    def __init__(self, host: str, login: Login, environ: Mapping[str, str]) -> None:
        self._host = host
        self._may_carry_others = False
        pipe = subprocess.PIPE
        try:
            # A session of its own: it must outlive a signal to the process group, to carry the scancel.
            self._process = subprocess.Popen(
                login.argv, stdin=pipe, stdout=pipe, stderr=pipe, env=environ, start_new_session=True
            )
        except FileNotFoundError:
            raise InputError("ssh is not on PATH: install the OpenSSH client") from None
        self.alive = True
        self._complaints: deque[str] = deque(maxlen=3)
        self._writing = threading.Lock()
        self._ids = itertools.count(1)
        self._waiting: dict[int, queue.SimpleQueue[dict[str, Any] | None]] = {0: queue.SimpleQueue()}
        self._listener = threading.Thread(target=self._read_complaints, daemon=True)
        self._listener.start()
        threading.Thread(target=self._read_replies, daemon=True).start()
        self._await(0, login.timeout_s)
        self._may_carry_others = login.may_be_master

    def request(self, operation: str, arguments: Sequence[Any], timeout: float) -> Any:
        number = next(self._ids)
        self._waiting[number] = queue.SimpleQueue()
        if not self.alive:
            raise self._lost()
        self._send(relay.encode({"id": number, "operation": operation, "arguments": arguments}))
        reply = self._await(number, timeout)
        if "os_error" in reply:
            code, reason, path = reply["os_error"]
            raise OSError(code, reason, f"{self._host}:{path}" if path else self._host)
        if "fault" in reply:
            raise RuntimeError(f"{operation} failed on {self._host}: {reply['fault']}")
        return reply["value"]

    def close(self) -> None:
        self.alive = False
        if self._may_carry_others:  # Their sessions would end with it, so it is left to end by itself.
            threading.Thread(target=self._hang_up, daemon=True).start()
            return
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _hang_up(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._process.wait()

    def _await(self, number: int, timeout: float) -> dict[str, Any]:
        try:
            reply = self._waiting[number].get(timeout=timeout)
        except queue.Empty:
            self._complaints.append(f"no answer within {timeout:g} s")
            reply = None
        del self._waiting[number]
        if reply is None:
            raise self._lost()
        return reply

    def _lost(self) -> Unreachable:
        self._listener.join(0.2)
        self.close()
        said = " ".join(self._complaints) or "the connection was lost"
        return Unreachable(f"ssh {self._host}: {said}", hopeless=any(sign in said for sign in _HOPELESS))

    def _send(self, data: bytes) -> None:
        assert self._process.stdin
        with self._writing, contextlib.suppress(OSError, ValueError):  # The reader reports a lost link.
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _read_replies(self) -> None:
        assert self._process.stdout and self._process.stdin
        with self._process.stdout as lines, contextlib.suppress(ValueError):  # A garbled frame ends it.
            for line in lines:
                if line.strip() == _GREETING:  # Only now: a start-up file might have read the program.
                    self._send(_relay_program())
                elif (reply := relay.decode(line)) and (waiter := self._waiting.get(reply["id"])):
                    self._complaints.clear()
                    waiter.put(reply)
        self.alive = False
        for waiter in list(self._waiting.values()):
            waiter.put(None)
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _read_complaints(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                if line.strip():
                    self._complaints.append(line.decode(errors="replace").strip()[:300])


class Ssh:
    def __init__(
        self, hosts: Sequence[str], options: Sequence[str], python: str | None, environ: Mapping[str, str]
    ) -> None:
        self._hosts = deque(hosts)
        self._options = options
        self._python = python
        self._environ = environ
        self._session: _Session | None = None
        self._connecting = threading.Lock()

    def blocks(self, operation: str) -> bool:
        return True

    def perform(self, operation: str, arguments: Sequence[Any], timeout: float) -> Any:
        return self._connect().request(operation, arguments, timeout)

    def attach(self, argv: Sequence[str], has_terminal: bool) -> Attached:
        """A second login to the host that answers, which finds Slurm as the relay does."""
        listed = self.perform("run", [["env", "-0"], {}, LOGIN_TIMEOUT_S], 2 * LOGIN_TIMEOUT_S)["out"]
        settings = [one for one in listed.split("\0") if one.partition("=")[0] in _FINDING_SLURM]
        script = (
            f"set +o posix; unset ${{!SLURM_*}} ${{!SRUN_*}}; exec {shlex.join(['env', *settings, *argv])}"
        )
        # tcsh has no way to quote just any text.
        decoding = shell_argv(
            ['eval "$(echo "$1" | base64 -d)"'], base64.b64encode(os.fsencode(script)).decode()
        )
        *login, _ = plan_login(self._hosts[0], self._options, None, self._environ).argv
        if has_terminal:
            login.insert(-2, "-tt")
        return Attached([*login, f"exec {shlex.join(decoding)}"], self._environ)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _connect(self) -> _Session:
        with self._connecting:
            if self._session and self._session.alive:
                return self._session
            if self._session:
                self._session.close()
            failures = []
            for _ in range(len(self._hosts)):
                host = self._hosts[0]
                login = plan_login(host, self._options, self._python, self._environ)
                try:
                    self._session = _Session(host, login, self._environ)
                    return self._session
                except Unreachable as failure:
                    failures.append(failure)
                    self._hosts.rotate(-1)
            # Once a login has worked, a refusal is more likely maintenance than a wrong key.
            hopeless = self._session is None and all(failure.hopeless for failure in failures)
            raise Unreachable("; ".join(map(str, failures)), hopeless=hopeless)
