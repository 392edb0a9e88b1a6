"""`junit.xml`: a test per planned shard, and one per case for as long as they fit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from slurmgate.model.record import CaseResult, Error, ErrorType
from slurmgate.reports import notes, wording
from slurmgate.reports.failures import location
from slurmgate.reports.text import joined, one_line
from slurmgate.reports.view import RunView, ShardView, case_counts

MAX_BYTES = 25_000_000  # GitLab refuses a file of 30 MB


@dataclass(frozen=True)
class _Test:
    name: str
    seconds: float
    outcome: str | None = None  # the child element: failure, error or skipped
    type: str = ""
    message: str = ""
    detail: tuple[str, ...] = ()

    def xml(self, classname: str) -> str:
        start = (
            f'<testcase classname="{_text(classname)}" name="{_text(self.name)}" time="{self.seconds:.3f}"'
        )
        body = "\n".join(map(_text, self.detail))
        if self.outcome is None:
            return f"{start}><system-out>{body}</system-out></testcase>\n" if body else f"{start}/>\n"
        kind = f' type="{_text(self.type)}"' if self.type else ""
        problem = f'<{self.outcome}{kind} message="{_text(self.message)}">{body}</{self.outcome}>'
        return f"{start}>{problem}</testcase>\n"


@dataclass
class _Suite:
    tests: list[str] = field(default_factory=list)
    outcomes: Counter[str | None] = field(default_factory=Counter)
    seconds: float = 0.0

    def totals(self) -> str:
        outcomes = self.outcomes
        return (
            f'tests="{outcomes.total()}" failures="{outcomes["failure"]}" errors="{outcomes["error"]}"'
            f' skipped="{outcomes["skipped"]}" time="{self.seconds:.3f}"'
        )


class _Report:
    def __init__(self, name: str, room: int) -> None:
        self.name = name
        self.room = room
        self.suites: dict[str, _Suite] = {}
        self.whole = _Suite()

    def add(self, suite_name: str, test: _Test) -> None:
        xml = test.xml(f"{self.name}.{suite_name}")
        self.room -= len(xml.encode())
        suite = self.suites.setdefault(suite_name, _Suite())
        suite.tests.append(xml)
        for counted in (suite, self.whole):
            counted.outcomes[test.outcome] += 1
            counted.seconds += test.seconds

    def xml(self) -> str:
        parts = ['<?xml version="1.0" encoding="UTF-8"?>\n']
        parts.append(f'<testsuites name="{_text(self.name)}" {self.whole.totals()}>\n')
        for name, suite in self.suites.items():
            parts += [f'<testsuite name="{_text(name)}" {suite.totals()}>\n', *suite.tests, "</testsuite>\n"]
        return "".join([*parts, "</testsuites>\n"])


def render_junit(view: RunView, max_bytes: int = MAX_BYTES) -> str:
    report = _Report(view.manifest["suite"], max_bytes)
    for index, shard in enumerate(view.shards):
        # Every shard is listed. Its details are, while the room left also covers the shards to come.
        roomy = report.room > 600 * (len(view.shards) - index)
        report.add(shard.planned["job"], _shard_test(view, shard, roomy))
    if undecided := notes.undecided(view):
        outcome = "error" if view.fail_undecided else "skipped"
        report.add(
            "checks", _Test("undecided", 0.0, outcome, message="; ".join(undecided), detail=(*undecided,))
        )
    for failed in (True, False):
        for shard, test in _case_tests(view, failed):
            if report.room <= 0:
                break
            report.add(f"{shard.planned['job']}.cases", test)
    return report.xml()


def _shard_test(view: RunView, shard: ShardView, roomy: bool) -> _Test:
    record, error = shard.record, shard.record["error"]
    seconds = wording.run_seconds(record) or 0.0
    if error is None:
        before = notes.second_chance(view, shard) if roomy else None
        return _Test(shard.id, seconds, detail=(before,) if before else ())
    if not roomy:
        return _Test(shard.id, seconds, _outcome(error), error["type"], one_line(error["message"], 40))
    facts = {
        "point": wording.shard_point(shard),
        "stage": error["stage"],
        "blame": error["blame"],
        "cause": error["cause"],
        "steps": wording.steps_note(record),
        "line": error["line"],
        "read": location(view, shard),
    }
    detail = [f"{name}: {text}" for name, text in facts.items() if text]
    detail += [f"{index:>6} | {text}" for index, text in view.excerpts.get(shard.id, ())]
    return _Test(shard.id, seconds, _outcome(error), error["type"], error["message"], tuple(detail))


def _outcome(error: Error) -> str:
    return "failure" if error["blame"] == "user" else "error"


def _case_tests(view: RunView, failed: bool) -> Iterator[tuple[ShardView, _Test]]:
    """The cases that failed, or the others."""
    for shard in view.shards:
        counts = case_counts([shard])
        if failed and not counts["error"] + counts["missing"]:
            continue
        names: set[str] = set()
        for index, case in enumerate(shard.read_cases(), 1):
            # GitLab drops a test whose name it has seen.
            name = one_line(case["name"], 300)
            while name in names:
                name += f" #{index}"
            names.add(name)
            if (case["status"] in ("error", "missing")) == failed:
                yield shard, _case_test(shard, case, joined([shard.id, name], " "))


def _case_test(shard: ShardView, case: CaseResult, name: str) -> _Test:
    seconds, error = case["duration_s"] or 0.0, shard.record["error"]
    if case["status"] == "ok":
        return _Test(name, seconds)
    if case["status"] == "unsupported":
        return _Test(name, seconds, "skipped", message=case["message"] or "unsupported")
    outcome = _outcome(error) if error else "failure"
    fallback = "no answer" if case["status"] == "missing" else "failed"
    return _Test(name, seconds, outcome, ErrorType.CASE_FAILED, case["message"] or fallback)


def _text(text: str) -> str:
    return escape(one_line(text, 2000))
