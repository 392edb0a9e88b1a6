"""This machine."""

from collections.abc import Mapping, Sequence
from typing import Any

from slurmgate.hosts.remote.operations import Operations


class Here:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._operations = Operations(dict(environ))

    def blocks(self, operation: str) -> bool:
        return operation in ("run", "submit")

    def perform(self, operation: str, arguments: Sequence[Any], timeout: float) -> Any:
        return getattr(self._operations, operation)(*arguments)

    def close(self) -> None:
        pass
