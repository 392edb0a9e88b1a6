"""Exit codes, and the errors that end a command with a message instead of a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum


class ExitCode(IntEnum):
    PASSED = 0
    WORKLOAD_FAILED = 1
    USAGE = 2
    NO_VERDICT = 69
    INTERNAL = 70
    NOT_THE_WORKLOAD = 75


class SlurmgateError(Exception):
    """Its text is all that the user sees: one problem per line, each with its remedy."""

    exit_code: int = ExitCode.INTERNAL


class InputError(SlurmgateError):
    """Bad usage or a bad file. Nothing was submitted."""

    exit_code = ExitCode.USAGE


class NoVerdictError(SlurmgateError):
    """The run cannot go on for now and jobs may be live. The same command resumes."""

    exit_code = ExitCode.NO_VERDICT


class StuckError(SlurmgateError):
    """A thread waits for a file system that hangs. Whoever unwinds must not touch it."""

    def __init__(self, message: str, exit_code: int | None) -> None:
        super().__init__(message)
        self.exit_code = exit_code or ExitCode.NO_VERDICT


@contextmanager
def full_disk_is_no_verdict() -> Iterator[None]:
    """A path that cannot be written is bad usage, unless there is only no room."""
    try:
        yield
    except (InputError, OSError) as error:
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or cause.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        text = f"{cause.filename or 'cannot write'}: {cause.strerror}" if cause is error else error
        raise NoVerdictError(f"{text}. Make room, and repeat the command") from None
