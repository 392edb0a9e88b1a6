"""A suite's own signatures. They run in a child process, where a runaway pattern can be interrupted."""

import json
import logging
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from slurmgate.model.config import CustomSignature
from slurmgate.verdict.finding import Finding
from slurmgate.verdict.lines import decode, read_blocks, shorten, without_escapes
from slurmgate.verdict.scan import scan

# A pattern's allowance of processor time: a second, and more for each byte that it has got through.
_GRACE_S = 1.0
_SLOWEST_BYTES_PER_S = 2_000_000
_CHILD_START_S = 60
_ECHO = re.compile(r"(?: *\d+: )?\++ ")  # set -x

logger = logging.getLogger(__name__)


def scan_with(log: BinaryIO, size: int, custom: Sequence[CustomSignature]) -> Finding | None:
    # Run from the package's own folder, so that no module in the user's folder is imported.
    try:
        child = subprocess.run(
            [sys.executable, "-m", __name__, json.dumps(list(custom))],
            stdin=log,
            capture_output=True,
            check=True,
            cwd=Path(__file__).parents[2],
            timeout=_CHILD_START_S + (len(custom) + 1) * size / _SLOWEST_BYTES_PER_S,
        )
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("The suite's signatures could not be applied (%s)", type(error).__name__)
        log.seek(0)
        return scan(log)
    finding, abandoned = json.loads(child.stdout)
    for regex in abandoned:
        logger.warning("The signature %r is too slow and was left out; simplify its pattern", regex)
    return Finding(**finding) if finding else None


class _Pattern:
    def __init__(self, signature: CustomSignature) -> None:
        self.signature = signature
        self.harmless = signature["cause"] is None and signature["blame"] is None
        self.abandoned = False
        self._regex = re.compile(signature["regex"], re.MULTILINE)
        self._allowance_s = _GRACE_S

    def search(self, text: str, start: int = 0) -> re.Match[str] | None:
        if self.abandoned:
            return None
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, self._allowance_s)
            match = self._regex.search(text, start)
            left = signal.setitimer(signal.ITIMER_VIRTUAL, 0)[0]
        except TimeoutError:
            self.abandoned = True
            return None
        earned = ((match.end() if match else len(text)) - start) / _SLOWEST_BYTES_PER_S
        self._allowance_s = min(max(min(left, self._allowance_s) + earned, 1e-3), _GRACE_S)
        return match


class _Patterns:
    def __init__(self, custom: Sequence[CustomSignature]) -> None:
        self.all = [_Pattern(signature) for signature in custom]

    def is_harmless(self, text: str) -> bool:
        return any(pattern.harmless and pattern.search(text) for pattern in self.all)

    def first_in(self, log: BinaryIO) -> Finding | None:
        blaming = [pattern for pattern in self.all if not pattern.harmless]
        for number, block in read_blocks(log) if blaming else ():
            text = without_escapes(block).decode("utf-8-sig", "replace").replace("\r\n", "\n")
            if found := [finding for pattern in blaming if (finding := self._find(pattern, text, number))]:
                return min(found, key=lambda finding: finding.line_number)
        return None

    def _find(self, pattern: _Pattern, text: str, first_number: int) -> Finding | None:
        position = 0
        while position < len(text) and (match := pattern.search(text, position)):
            at = match.start()
            start = max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1
            position = text.find("\n", at) + 1 or len(text)
            line = decode(text[start:position].partition("\r")[0].encode())
            if self.is_harmless(line) or _ECHO.match(line):
                continue
            blame = pattern.signature["blame"] or "user"
            number = first_number + text.count("\n", 0, at)
            shown, node = shorten(line, at - start).strip(), match.groupdict().get("node")
            return Finding(pattern.signature["cause"], blame, blame != "user", shown, number, node)
        return None


def _time_is_up(*_: object) -> None:
    raise TimeoutError


def _main() -> None:
    signal.signal(signal.SIGVTALRM, _time_is_up)
    patterns, log = _Patterns(json.loads(sys.argv[1])), sys.stdin.buffer
    finding = patterns.first_in(log)
    if finding is None:
        log.seek(0)
        finding = scan(log, patterns.is_harmless)
    abandoned = [pattern.signature["regex"] for pattern in patterns.all if pattern.abandoned]
    json.dump([finding and asdict(finding), abandoned], sys.stdout)


if __name__ == "__main__":
    _main()
