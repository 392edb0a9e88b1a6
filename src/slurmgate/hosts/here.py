"""This machine."""

from collections.abc import Mapping, Sequence
from typing import Any

from slurmgate.hosts.host import Attached
from slurmgate.hosts.remote.operations import Operations, without_slurm_settings


class Here:
    def __init__(self, environ: Mapping[str, str], has_workdir: bool) -> None:
        self._has_workdir = has_workdir  # which may hang while the output folder does not
        self._environ = environ
        self._operations = Operations(dict(environ))

    def blocks(self, operation: str) -> bool:
        return self._has_workdir or operation in ("run", "submit")

    def perform(self, operation: str, arguments: Sequence[Any], timeout: float) -> Any:
        return getattr(self._operations, operation)(*arguments)

    def attach(self, argv: Sequence[str], has_terminal: bool) -> Attached:
        return Attached(list(argv), without_slurm_settings(dict(self._environ)))

    def close(self) -> None:
        pass
