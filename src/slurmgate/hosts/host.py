"""The operations of `remote.operations`, typed, with a bound on every wait."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from slurmgate.interrupt import Abandoned, Interrupt

FILE_TIMEOUT_S = 120.0
_REPLY_MARGIN_S = 15.0
_CONNECTING_S = 180.0
_FIRST_LOOK_S, _NEXT_LOOK_S = 1.0, 10.0  # at a file operation that has not returned
_UNBOUNDED_S = 1e6
_WITHOUT_FILES = ("describe", "ping", "run")
_SUBMIT_GRACE_S = 1.5  # an sbatch under way at an interrupt is worth waiting for: its id can be cancelled


class Unreachable(Exception):
    """The host or the controller did not answer. That says nothing about any job."""

    def __init__(self, message: str, *, hopeless: bool = False) -> None:
        super().__init__(message)
        self.hopeless = hopeless  # waiting will not mend it


@dataclass(frozen=True)
class Reply:
    code: int | None  # None where the command did not end by itself
    out: str
    err: str

    @property
    def complaint(self) -> str:
        lines = (self.err or self.out).strip().splitlines()
        return lines[-1] if lines else f"exit code {self.code}"


class Attached(NamedTuple):
    """Runs a command on the host with this process's own input and output."""

    argv: list[str]
    env: Mapping[str, str]


class Transport(Protocol):
    def blocks(self, operation: str) -> bool:
        """Whether the operation may take long enough to need a thread."""

    def perform(self, operation: str, arguments: Sequence[Any], timeout: float) -> Any: ...

    def attach(self, argv: Sequence[str], has_terminal: bool) -> Attached: ...

    def close(self) -> None: ...


class Host:
    def __init__(self, transport: Transport, interrupt: Interrupt) -> None:
        self._transport = transport
        self._interrupt = interrupt
        # Hears for how long a file operation is overdue, and 0 once it has returned. It may raise. With it,
        # the session is kept through a hang: a new login might hang too, and could not carry a scancel.
        self.on_overdue: Callable[[float], None] | None = None

    def describe(self) -> dict[str, str]:
        return dict(self._call("describe"))

    def run(self, argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None) -> Reply:
        return Reply(**self._call("run", list(argv), dict(env or {}), timeout, timeout=timeout))

    def submit(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        folder: str,
        timeout: float = 0,
        give_up_on: str = "\0",
    ) -> Reply:
        """With no timeout, the command is left running."""
        arguments = (list(argv), dict(env), cwd, folder, timeout, give_up_on)
        return Reply(**self._call("submit", *arguments, timeout=timeout, grace=_SUBMIT_GRACE_S))

    def receipt(self, folder: str) -> str | None:
        """What the folder's submission printed, or None while it still runs."""
        receipt = self._call("receipt", folder)
        return None if receipt["busy"] else str(receipt["text"])

    def write(self, files: Mapping[str, bytes]) -> None:
        self._call("write", list(files.items()), True)

    def touch(self, paths: Iterable[str], content: bytes = b"") -> None:
        """Writes each file whose folder still exists."""
        self._call("write", [(path, content) for path in paths], False)

    def append(self, path: str, offset: int, data: bytes) -> None:
        self._call("append", path, offset, data, timeout=FILE_TIMEOUT_S)

    def read(self, requests: Sequence[tuple[str, int, int]]) -> list[bytes | None]:
        return list(self._call("read", list(requests))) if requests else []

    def read_whole(self, paths: Iterable[str]) -> list[bytes | None]:
        return self.read([(path, 0, 64 * 2**20) for path in paths])

    def names(self, folder: str) -> list[str]:
        return list(self._call("names", folder))

    def existing(self, paths: Iterable[str]) -> list[str]:
        return list(self._call("existing", list(paths)))

    def refresh(self, paths: Iterable[str]) -> None:
        if paths := list(paths):
            self._call("refresh", paths)

    def sizes(self, folders: Sequence[str], *, deep: bool) -> list[dict[str, int]]:
        return list(self._call("sizes", list(folders), deep)) if folders else []

    def executables(self, folder: str, names: Sequence[str]) -> list[str]:
        return list(self._call("executables", folder, list(names))) if names else []

    def targets(self, folder: str, links: Sequence[str]) -> list[str | None]:
        return list(self._call("targets", folder, list(links))) if links else []

    def remove(self, paths: Iterable[str]) -> None:
        self._call("remove", list(paths))

    def remove_if_empty(self, folders: Iterable[str]) -> None:
        self._call("remove_if_empty", list(folders))

    def join(self, root: str, holder: str, content: bytes) -> list[str]:
        return list(self._call("join", root, holder, content))

    def leave(self, root: str, holders: Iterable[str]) -> bool:
        return bool(self._call("leave", root, list(holders), timeout=FILE_TIMEOUT_S))

    def unpack(self, archive: str, folder: str) -> None:
        self._call("unpack", archive, folder, timeout=900)

    def attach(self, argv: Sequence[str], *, has_terminal: bool) -> Attached:
        return self._transport.attach(argv, has_terminal)

    def close(self) -> None:
        self._transport.close()

    def _call(self, operation: str, *arguments: Any, timeout: float = 0.0, grace: float = 0.0) -> Any:
        """`timeout` is for an operation that takes its time."""
        started = time.monotonic()
        on_overdue = None if operation in _WITHOUT_FILES else self.on_overdue
        due, look_s = started + timeout, _FIRST_LOOK_S
        timeout = _UNBOUNDED_S if on_overdue else (timeout or FILE_TIMEOUT_S) + _REPLY_MARGIN_S
        if self._interrupt.abandons(started):
            raise Abandoned(operation)
        if not self._transport.blocks(operation):
            return self._transport.perform(operation, arguments, timeout)
        outcome: list[Any] = []
        failure: list[Exception] = []

        def perform() -> None:
            try:
                outcome.append(self._transport.perform(operation, arguments, timeout))
            except Exception as error:
                failure.append(error)

        worker = threading.Thread(target=perform, daemon=True)
        worker.start()
        while worker.is_alive():
            if self._interrupt.abandons(started, grace):
                raise Abandoned(operation)
            if time.monotonic() - started > timeout + _CONNECTING_S:  # Even sending can hang.
                self._transport.close()
                raise Unreachable(f"{operation} hangs")
            if on_overdue and (overdue_s := time.monotonic() - due) > look_s:
                if look_s > _FIRST_LOOK_S:
                    self._call("ping")  # Otherwise it is the host that is away.
                look_s = overdue_s + _NEXT_LOOK_S
                on_overdue(overdue_s)
            worker.join(0.05)
        if failure:
            raise failure[0]
        if on_overdue and look_s > _FIRST_LOOK_S:
            on_overdue(0)
        return outcome[0]
