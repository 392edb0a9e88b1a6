"""Exit codes, and the errors that end a command with a message instead of a traceback."""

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
