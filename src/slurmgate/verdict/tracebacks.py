"""The Python traceback that a line of a log is part of."""

from pathlib import Path

from slurmgate.verdict import grammar
from slurmgate.verdict.excerpt import excerpt

_LINES_READ = 4000


def traceback_at(log: Path, number: int) -> str:
    """With those chained to it, and without other processes' lines. Empty if the line is in none."""
    lines = [grammar.parse_line(*line) for line in excerpt(log, number, _LINES_READ)]
    speaker = next((line.speaker for line in lines if line.number == number), None)
    chain: dict[int, str] = {}
    is_open = False
    for line in (line for line in lines if line.speaker == speaker):
        if grammar.TRACEBACK in line.text and not is_open:
            if number in chain:
                break
            chain = {}
        if grammar.TRACEBACK in line.text or grammar.CHAINED.search(line.text):
            is_open = True
        elif is_open and line.exception(in_traceback=not line.body.startswith("  ")):
            is_open = False
        elif not (is_open and line.body.startswith("  ")):
            continue
        chain[line.number] = line.text
    return "\n".join(chain.values()) if number in chain else ""
