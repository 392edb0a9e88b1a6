"""The variables that carry the services' addresses to a command."""

from collections.abc import Iterator

from slurmgate.agent.marks import variable_part
from slurmgate.suite.document import Text
from slurmgate.suite.sections import Job, Service


def variables_of(name: Text, service: Service) -> Iterator[tuple[str, Text, str | None]]:
    """Each with the name that gives rise to it, and the field of `${services.NAME...}` that says the same."""
    prefix = variable_part(name)
    for field in ("url", "host", "port"):
        yield f"{prefix}_{field.upper()}", name, field
        yield f"{prefix}_{field.upper()}S", name, "urls" if field == "url" else None
    for port in service.ports:
        yield f"{prefix}_PORT_{variable_part(port)}", port, f"ports.{port}"
        yield f"{prefix}_PORTS_{variable_part(port)}", port, None


def advice_on(variable: str, job: Job) -> str | None:
    """For a `${VARIABLE}` that seems to mean a service's address, and would be read from the caller."""
    for name, service in job.services.items():
        for known, _, field in variables_of(name, service):
            if known == variable:
                remedy = f"write ${{services.{name}.{field}}} in `env` or `files`, or " if field else ""
                return f"for the address of the service `{name}`, {remedy}use ${variable} in a command"
    return None
