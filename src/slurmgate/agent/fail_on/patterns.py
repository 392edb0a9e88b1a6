"""`fail_on`, seen from the agent: helpers do the matching, so that no pattern can hold up the job."""

from __future__ import annotations

import os

from .. import jsonio
from ..commands import commands_of
from ..failures import Ended
from ..process.output import Stream
from ..secrets.masking import Masker
from .watcher import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..job import Job

# CPU time for one pattern on one window. Past the first it gets its own helper; past the second it fails.
SHARED_BUDGET_S = 0.4
OWN_BUDGET_S = 3.0


class _Helper:
    def __init__(self, job: Job, watcher: Watcher, indexes: set[int], budget_s: float) -> None:
        self.budget_s = budget_s
        self.unanswered = 0
        self._received = bytearray()
        requests, self._requests = os.pipe()
        stream = Stream(self._received.extend, Masker(()))
        self.child = job.loop.fork(lambda: watcher.run(indexes, budget_s, requests), stream, keep=requests)
        os.close(requests)

    def ask(self) -> None:
        self.unanswered += 1
        self.child.streams[0].rests_until = 0.0
        try:
            os.write(self._requests, b"?")
        except BrokenPipeError:  # its death is noticed apart
            pass

    def close(self) -> None:
        os.close(self._requests)

    def news(self) -> list[Any]:
        end = self._received.rfind(b"\n") + 1
        lines, self._received[:end] = bytes(self._received[:end]).splitlines(), b""
        return [jsonio.loads(line) for line in lines]


class Patterns:
    def __init__(self, job: Job, spans_hosts: bool) -> None:
        self._job = job
        self._rules = dict(enumerate(job.workload["fail_on"]))
        self.found: Ended | None = None
        logs = [f"{one.name}.log" for one in commands_of(job.workload)]
        self._watcher = Watcher(job, logs, self._rules, spans_hosts)
        self._helpers = [_Helper(job, self._watcher, set(self._rules), SHARED_BUDGET_S)]
        # Each is withdrawn when its file turns up, so that it holds however the job ends.
        self._warnings = {
            index: f"fail_on '{rule['regex']}' watched nothing: no log or file matched {rule['file']!r}"
            for index, rule in self._rules.items()
            if index in self._watcher.without_a_file()
        }
        job.warnings += self._warnings.values()
        job.checks.append(self._check)

    def catch_up(self) -> Callable[[], bool]:
        """Returns a test of whether all that was printed until now has been matched."""
        self._job.loop.drain()
        for helper in self._helpers:
            helper.ask()

        def done() -> bool:
            self._read_news()
            return self.found is not None or not any(helper.unanswered for helper in self._helpers)

        return done

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()

    def _check(self) -> None:
        self._read_news()
        if self.found:
            raise self.found
        for helper in self._helpers:
            if helper.child.code is not None:
                self._job.rule_out_cancellation(helper.child.code)
                raise Ended(
                    "agent", f"the process that watches for fail_on ended with code {helper.child.code}"
                )

    def _read_news(self) -> None:
        for helper in list(self._helpers):
            for news in helper.news():
                if news["news"] == "caught up":
                    helper.unanswered -= 1
                elif news["news"] == "has a file":
                    if news["rule"] in self._warnings:
                        self._job.warnings.remove(self._warnings.pop(news["rule"]))
                elif news["news"] == "too slow" and helper.budget_s < OWN_BUDGET_S:
                    self._helpers.append(_Helper(self._job, self._watcher, {news["rule"]}, OWN_BUDGET_S))
                    if helper.unanswered:
                        self._helpers[-1].ask()
                else:
                    self.found = self.found or self._failure(news)

    def _failure(self, news: dict[str, Any]) -> Ended:
        rule, inside = self._rules[news["rule"]], self._job.path("")
        log = news["path"][len(inside) :] if news["path"].startswith(inside) else None
        where = log or os.path.relpath(news["path"], self._job.launch["cwd"])
        if news["news"] == "too slow":
            message = (
                f"fail_on '{rule['regex']}' could not be finished on {where} in {OWN_BUDGET_S:g}s: "
                "rewrite it without nested or adjacent repeats"
            )
            return Ended("pattern", message, log=log, blame="user")
        if news["news"] == "unreadable":
            message = f"fail_on '{rule['regex']}' could not read {where}: {news['why']}"
            return Ended("pattern", message, log=log, blame="unknown")
        message = f"fail_on '{rule['regex']}' matched line {news['number']} of {where}"
        number = news["number"] if log else None
        return Ended("pattern", message, log=log, line=news["line"], line_number=number, blame=rule["blame"])
