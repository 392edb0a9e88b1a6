"""A dry run's commands as text: exact, but with what repeats written once."""

from collections.abc import Iterator, Mapping

from slurmgate.agent.commands import Command, shell_line
from slurmgate.agent.describe import Described, describe
from slurmgate.agent.protocol import Launch, Readiness, Workload
from slurmgate.reports.text import duration, joined, plural


class Listing:
    def __init__(self) -> None:
        self._wrappers: dict[str, str] = {}  # a variable for each script that slurmgate puts around commands
        self._first_with: dict[str, str] = {}  # by a shard's commands

    def commands(self, workload: Workload, launch: Launch) -> str:
        text = "\n".join(line for one in describe(workload, launch) for line in self._lines(one, workload))
        first = self._first_with.setdefault(text, launch["shard"])
        return text if first == launch["shard"] else f"# the same commands as {first}"

    def wrappers(self) -> list[str]:
        return [f"{name}={shell_line([script])}" for script, name in self._wrappers.items()]

    def _lines(self, described: Described, workload: Workload) -> Iterator[str]:
        command, outer, bash = described
        yield f"# {command.name}"
        if notes := joined(_notes(command, workload), "; "):
            yield f"# {notes}"
        if command.env:
            yield f"# with {assignments(command.env)}"
        yield joined([self._shell_line(outer), self._shell_line(bash)], " \\\n  ")

    def _shell_line(self, argv: list[str]) -> str:
        return " ".join(
            self._wrapper(word) if argv[:index][-2:] == ["bash", "-c"] else shell_line([word])
            for index, word in enumerate(argv)
        )

    def _wrapper(self, script: str) -> str:
        name = self._wrappers.setdefault(script, f"wrapper_{len(self._wrappers) + 1}")
        return f'"${name}"'


def assignments(env: Mapping[str, str]) -> str:
    return " ".join(f"{name}={shell_line([value])}" for name, value in env.items())


def _notes(command: Command, workload: Workload) -> Iterator[str | None]:
    """What the command line does not show."""
    yield command.image and f"in {command.image}"
    yield plural(command.ranks, "rank") if command.tasks else None
    if command.is_service:
        replica = command.env["SLURMGATE_REPLICA"]
        for service in workload["services"]:
            if command.name == service["name"] + (f"-{replica}" if len(service["replicas"]) > 1 else ""):
                yield _readiness(service["ready"])
        return
    for step in workload["steps"]:
        if step["name"] == command.name and step["time_s"]:
            yield f"at most {duration(step['time_s'])}"
        if step["name"] == command.name and "setup" in step:
            yield "setup"
        if step["name"] == command.name and "when" in step:
            yield "only after a failure" if step["when"] == "failure" else "also after a failure"
    if (cases := workload["cases"]) and cases["step"] == command.name:
        yield "answers the cases"
    if (power := workload["power"]) and power["step"] == command.name:
        yield f"power is sampled meanwhile (source: {power['source']})"


def _readiness(ready: Readiness | None) -> str:
    if ready is None:
        return "a service, not waited for"
    sign = {
        "http": f"GET {ready['target']} succeeds",
        "tcp": "its port is open",
        "run": "the next command succeeds",
        "log": f"its log matches {ready['target']!r}",
    }
    return f"a service, ready when {sign[ready['kind']]}, within {duration(ready['timeout_s'])}"
