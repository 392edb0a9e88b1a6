"""JUnit reports as cases. They are read as a stream, and entities are refused."""

import math
from collections import Counter
from pathlib import Path
from xml.parsers import expat

from slurmgate.metrics.values import InvalidResult, to_number
from slurmgate.model.record import CaseResult

MAX_CASES = 1_000_000
MAX_MESSAGE = 2000
_ROOTS = ("testsuites", "testsuite")


class _OtherXml(Exception):
    pass


class Reports:
    def __init__(self) -> None:
        self.cases: list[CaseResult] = []
        self.found = False
        self._seen: Counter[str] = Counter()

    def read(self, path: Path) -> bool:
        """XML of another kind is passed over."""
        reader = _Reader(self)
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = reader.start
        parser.EndElementHandler = reader.end
        parser.CharacterDataHandler = reader.text
        parser.StartDoctypeDeclHandler = reader.doctype
        parser.EntityDeclHandler = reader.entity
        try:
            with path.open("rb") as file:
                while chunk := file.read(2**20):
                    parser.Parse(chunk)
            parser.Parse(b"", True)
        except _OtherXml:
            return False
        except (expat.ExpatError, ValueError, LookupError) as error:
            if reader.is_report:
                raise InvalidResult(f"the test report is cut off or damaged: {error}") from None
        if reader.admits_failures and not reader.shows_failures:
            case = self.add(path.name, None)
            case["status"], case["message"] = "error", "the report counts failures outside its tests"
        return reader.is_report

    def add(self, name: str, duration_s: float | None) -> CaseResult:
        if len(self.cases) == MAX_CASES:
            raise InvalidResult(f"the test reports hold more than {MAX_CASES:,} tests")
        self._seen[name] += 1
        id = name if self._seen[name] == 1 else f"{name} #{self._seen[name]}"
        self.cases.append(CaseResult(id=id, name=id, status="ok", message=None, duration_s=duration_s))
        return self.cases[-1]


class _Reader:
    def __init__(self, reports: Reports) -> None:
        self.is_report = self.admits_failures = self.shows_failures = False
        self._reports = reports
        self._case: CaseResult | None = None
        self._wants_text = False

    def doctype(self, name: str, *_: object) -> None:
        if name not in _ROOTS:
            raise _OtherXml

    def entity(self, *_: object) -> None:
        raise InvalidResult("a test report may not declare XML entities")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self.is_report and tag not in _ROOTS:
            raise _OtherXml
        self.is_report = self._reports.found = True
        if tag in _ROOTS:
            self.admits_failures |= any(to_number(attributes.get(key)) for key in ("failures", "errors"))
        elif tag == "testcase":
            self._start_case(attributes)
        elif self._case is None:
            self.admits_failures |= tag in ("failure", "error")
        elif tag in ("failure", "error", "skipped") and self._case["status"] != "error":
            self._case["status"] = "unsupported" if tag == "skipped" else "error"
            self._case["message"] = attributes.get("message", "")[:MAX_MESSAGE] or None
            self._wants_text = self._case["message"] is None
            self.shows_failures |= tag != "skipped"

    def text(self, text: str) -> None:
        if self._wants_text and self._case:
            self._case["message"] = ((self._case["message"] or "") + text).lstrip()[:MAX_MESSAGE]

    def end(self, tag: str) -> None:
        self._wants_text = False
        if tag == "testcase":
            self._case = None

    def _start_case(self, attributes: dict[str, str]) -> None:
        name = "::".join(filter(None, (attributes.get("classname"), attributes.get("name")))) or "unnamed"
        seconds = to_number(attributes.get("time"))
        finite = seconds is not None and math.isfinite(seconds)
        self._case = self._reports.add(name[:MAX_MESSAGE], seconds if finite else None)
        if attributes.get("status") in ("notrun", "disabled"):  # GoogleTest and CTest
            self._case["status"] = "unsupported"
