"""Whether a job's steps bear out a pass."""

from collections.abc import Iterable, Sequence

from slurmgate.agent.protocol import StepResult


def unproven_step(steps: Sequence[StepResult], planned: Iterable[str] = ()) -> str | None:
    """Names the first that does not. An older agent gave no counts of ranks."""
    for name in planned:
        if all(step["name"] != name for step in steps):
            return f"has no word of step {name}"
    for step in steps:
        owed, passed = step.get("ranks_owed"), step.get("ranks_passed")
        if step["status"] != "passed":
            return f"gives step {step['name']} the status {step['status']}"
        if passed is not None and passed != owed:
            return f"says that {passed} of the {owed} ranks of step {step['name']} passed"
    return None
