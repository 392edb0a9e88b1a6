"""Resolves what a shard is judged by: metric sources, checks and signatures."""

from collections.abc import Iterable

from slurmgate.model.config import Better, Check, CustomSignature, Hypothesis, MetricSource
from slurmgate.plan.scope import Scope
from slurmgate.suite import patterns, sections


def resolve_sources(job: sections.Job, scope: Scope) -> list[MetricSource]:
    """A source that reads the log of a step or service goes where that is switched off."""
    absent = {f"{name}.log" for name, step in (job.setup | job.steps).items() if not scope.is_on(step)}
    absent |= {f"{name}.log" for name, service in job.services.items() if not scope.replicas(service)}
    return [
        MetricSource(
            regex=scope.maybe(source.regex),
            format=scope.maybe(source.format),
            file=scope.maybe(source.file),
            reduce=scope.maybe(source.reduce),
            unit=scope.maybe(source.unit),
            better=scope.maybe(source.better),
            labels=scope.table(source.labels),
        )
        for source in job.metrics
        if scope.is_on(source) and scope.maybe(source.file) not in absent
    ]


def resolve_check(check: sections.Check, sources: list[MetricSource], scope: Scope) -> Check:
    metric = scope.get(check.metric, "")
    better = scope.maybe(check.better)
    if metric and not check.better and (check.regression or check.hypothesis):
        better = _direction(metric, sources)
        is_unresolved = not scope.environment.is_known and any(
            not (s["regex"] or s["format"]) for s in sources
        )
        if better is None and not is_unresolved:
            message = f"nothing says which way `{metric}` improves; add `better: higher` or `better: lower`"
            scope.problems.add(check.place, message)
    return Check(
        metric=metric,
        where=scope.table(check.where),
        count=scope.maybe(check.count),
        min=scope.maybe(check.min),
        max=scope.maybe(check.max),
        expect=scope.maybe(check.expect),
        within=scope.maybe(check.within),
        hypothesis=_hypothesis(check.hypothesis, scope) if check.hypothesis else None,
        baseline=scope.maybe(check.baseline),
        regression=scope.maybe(check.regression),
        better=better,
    )


def resolve_signatures(signatures: Iterable[sections.Signature], scope: Scope) -> list[CustomSignature]:
    return [_signature(each, scope) for each in signatures]


def _signature(declared: sections.Signature, scope: Scope) -> CustomSignature:
    regex = scope.get(declared.regex, "")
    if scope.maybe(declared.harmless) and patterns.needs(patterns.checked(regex).tree, "\n"):
        scope.problems.add(
            declared.regex.place, r"a harmless signature is about one line; write it without \n"
        )
    return CustomSignature(regex=regex, cause=scope.maybe(declared.cause), blame=scope.maybe(declared.blame))


def _hypothesis(test: sections.Hypothesis, scope: Scope) -> Hypothesis:
    return Hypothesis(
        samples=scope.get(test.samples, 1),
        sigma=scope.get(test.sigma, 0.5),
        alpha=scope.get(test.alpha, 0.05),
    )


def _direction(metric: str, sources: list[MetricSource]) -> Better | None:
    from slurmgate.metrics.formats import direction

    for source in sources:
        if source["better"] and source["regex"] and metric in patterns.checked(source["regex"]).names:
            return source["better"]
    formats = [source["format"] for source in sources if source["format"]]
    stated = {source["better"] for source in sources if source["format"] and source["better"]}
    return direction(metric, formats) or (stated.pop() if len(stated) == 1 else None)
