"""What a log says went wrong."""

from dataclasses import dataclass

from slurmgate.agent.protocol import Blame


@dataclass(frozen=True)
class Finding:
    cause: str | None  # None where the log shows a failure but not its cause
    blame: Blame
    retriable: bool
    line: str
    line_number: int
    node: str | None = None


# These causes are often reported only after the process that they ended.
REPORTED_LATE = ("gpu_hardware", "node_failure", "preemption")
