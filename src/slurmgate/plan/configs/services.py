"""Resolves a shard's services."""

from collections.abc import Callable, Container, Mapping
from graphlib import TopologicalSorter

from slurmgate.agent.protocol import Readiness, Service, Stop
from slurmgate.plan.placement import Layout
from slurmgate.plan.scope import Scope
from slurmgate.suite import sections
from slurmgate.suite.document import Text
from slurmgate.suite.setting import Setting

DEFAULT_READY_TIMEOUT_S = 30 * 60
DEFAULT_GRACE_S = 30

EnvResolver = Callable[[Mapping[Text, Setting[str]]], dict[str, str]]


def resolve_services(
    job: sections.Job, layout: Layout, scope: Scope, image: str | None, env_of: EnvResolver
) -> list[Service]:
    declared = {str(name): service for name, service in job.services.items() if name in layout.replicas}
    names = list(declared)
    if all(service.dependencies is None for service in job.services.values()):
        after = {name: names[:position] for position, name in enumerate(names)}
    else:
        after = {name: _awaited(job, name, declared) for name in names}
    services = []
    for name in TopologicalSorter(after).static_order():
        given = declared[name]
        service = Service(
            name=name,
            run=given.run.text,
            tasks=scope.maybe(given.tasks),
            image=scope.get(given.image, image),
            env=env_of(given.env),
            replicas=layout.replicas[name],
            after=after[name],
            ready=_readiness(given.ready, scope) if given.ready else None,
            role=scope.get(given.role, name),
        )
        if given.ports:
            service["ports"] = list(map(str, given.ports))
        if flags := scope.each(given.srun):
            service["srun"] = flags
        if stop := given.stop:
            grace_s = scope.get(stop.grace, DEFAULT_GRACE_S)
            service["stop"] = Stop(signal=scope.get(stop.signal, "TERM"), grace_s=grace_s)
        services.append(service)
    return services


def _awaited(job: sections.Job, name: str, present: Container[str]) -> list[str]:
    """In place of a service that is left out come those that it would have waited for."""
    needs = {str(each): list(map(str, one.dependencies or ())) for each, one in job.services.items()}
    found = list(needs[name])
    for each in found:
        if each not in present:
            found += [earlier for earlier in needs.get(each, ()) if earlier not in found]
    return [each for each in found if each in present]


def _readiness(ready: sections.Ready, scope: Scope) -> Readiness | None:
    timeout = scope.get(ready.timeout, DEFAULT_READY_TIMEOUT_S)
    if ready.http:
        return Readiness(kind="http", target=scope.get(ready.http, ""), timeout_s=timeout)
    if ready.log:
        return Readiness(kind="log", target=scope.get(ready.log, ""), timeout_s=timeout)
    if ready.run:
        return Readiness(kind="run", target=ready.run.text, timeout_s=timeout)
    return Readiness(kind="tcp", target="", timeout_s=timeout) if scope.get(ready.tcp, True) else None
