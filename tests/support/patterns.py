"""Random patterns and logs, and what each of the four uses of a pattern makes of them."""

import re
import signal

from slurmgate.agent.logs.matching import Pattern
from slurmgate.agent.logs.tailing import Tail
from slurmgate.agent.services.readiness import _log_problem
from slurmgate.metrics.reading.patterns import matches
from slurmgate.suite import values
from slurmgate.verdict import custom

CODES = [
    *("\x1b[0m", "\x1b[1;31m", "\x1b[38:2::1:2:3m", "\x1b[?25l", "\x1b[>4;2m", "\x1b[2 q", "\x1b[200~"),
    *("\x1b]0;a title\x07", "\x1b]8;;https://example.com/é\x1b\\", "\x1bP1$r0m\x1b\\", "\x1b_Ga=1\x1b\\"),
    *("\x1b^a\x1b\\", "\x1bXa\x1b\\", "\x1b(B", "\x1b)0", "\x1b%G", "\x1b#8", "\x1b7", "\x1b8", "\x1b="),
    *("\x1bc", "\x1bM", "\x0e", "\x0f", "\x07"),
]
# Letters, digits and blanks on which engines, or bytes and text, differ.
_TEXT = [
    *"aaabbAB11  :_[{",
    *("ab", "e}", "é", "É", "e\u0301", "ß", "\u017f", "s", "\u212a", "k", "\u0130", "\u0131", "i", "I"),
    *("\u0663", "²", "\u203f", "\u00a0", "\x1c", "\x85", "\u2028", "\t", "\0", "\U0001f680"),
    *("0: ", "[rank1]:", "2026-01-02 03:04:05 "),
]
_INVALID = [b"\xff", b"\xe2\x82 ", b"\xf0\x9f "]
_ATOMS = [
    *"aaabbB1 :.éßski",
    *(r"\d", r"\w", r"\s", r"\S", r"\W", r"\D", r"\n", r"\[", r"\ufffd", "{e}", "ab", "a b", r"[\s\S]"),
    *("[ab]", "[^a]", r"[^\n]", "[a-z]", r"[^\W\d]", "[[]", "[a&&b]", "[+--]", "[]a]"),
    *("[[:digit:]]", "[[:space:]_]", "[^[:xdigit:]]", "[[:^digit:]]"),
]
_POSITIONS = ["^", "$", r"\b", r"\B", r"\A", "(?<=a)", "(?<!b)", r"(?<![\s\d])", "(?!a)", "(?=[b1])"]
_REPEATS = ["?", "*", "+", "{2}", "{1,2}", "{,2}", "*?", "+?", "*+", "++", "?+"]


def random_pattern(rng):
    """One that a suite may have."""
    while True:
        pattern = rng.choice(["", "", "", "(?i)", "(?s)", "(?a)", "(?x)", "(?ai)", ".*"]) + _sequence(rng, 1)
        try:
            return values.line_pattern(pattern)
        except ValueError:
            pass


def _sequence(rng, depth):
    parts = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.random()
        if kind < 0.15:
            parts.append(rng.choice(_POSITIONS))
        elif kind < 0.35 and depth:
            opening = rng.choice(["(", "(", "(?:", "(?i:", "(?-i:", "(?>", "(?s:"])
            branches = "|".join(_sequence(rng, depth - 1) for _ in range(rng.randint(1, 2)))
            parts.append(f"{opening}{branches}){rng.choice(['', '', '?', '{2}'])}")
        elif kind < 0.4 and depth:
            parts.append(r"(?:\1)")
        else:
            parts.append(rng.choice(_ATOMS) + (rng.choice(_REPEATS) if rng.random() < 0.3 else ""))
    return "".join(parts)


def random_log(rng, lines):
    """Its bytes, and the text that a person sees, with a lone CR left as it is."""
    data, seen = rng.choice([b"", b"", b"\xef\xbb\xbf"]), b""
    for left in reversed(range(lines)):
        pieces = [rng.choice(_TEXT).encode() for _ in range(rng.randint(0, 6))]
        pieces += rng.choices(_INVALID, k=rng.random() < 0.1)
        pieces += (
            rng.choice([[b"\n"], [b"\n"], [b"\r", b"\n"], [b"\r"]]) if left or rng.random() < 0.7 else []
        )
        for piece in pieces:
            data += piece + (rng.choice(CODES).encode() if rng.random() < 0.15 else b"")
            seen += piece
    return data, seen.decode("utf-8", "replace").replace("\r\n", "\n")


def line_in_one_search(pattern, seen):
    """With no windows, prefilter or terminal codes to get wrong."""
    text = seen.replace("\r", "\n")
    match = Pattern(pattern).quick.search(text)
    if not match or (match.start() == len(text) and text[-1:] in "\n"):
        return None
    blank_lines = re.match(r"(?:\s*\n(?=\s*\S))?", match[0]).end()
    return seen.count("\n", 0, match.start() + blank_lines) + 1


def line_for_fail_on(pattern, path):
    compiled = Pattern(pattern)
    for window in Tail(str(path)).windows(final=True):
        if (offset := compiled.find(window)) is not None:
            return window.line_number_at(offset)
    return None


def is_ready(pattern, path):
    problem = _log_problem(pattern, str(path), 0)
    return problem() is None or problem() is None


def line_for_signature(pattern, path):
    previous = signal.signal(signal.SIGVTALRM, custom._time_is_up)
    try:
        with path.open("rb") as log:
            finding = custom._Patterns([{"regex": pattern, "cause": None, "blame": "user"}]).first_in(log)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    return finding and finding.line_number


def found_for_metrics(pattern, path):
    return [(window.line_number_at(match.start()), match[0]) for match, window in matches(pattern, path)]
