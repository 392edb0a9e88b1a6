"""Slurm's notation for sets of nodes: `gpu[01-03,7],login`."""

import itertools
import re

MOST_HOSTS = 100_000  # a damaged record or a mistyped range must not exhaust memory

_HOST = re.compile(r"(?:[^,\[\]]|\[[^\]]*\])+")
_RANGES = re.compile(r"\[([^\]]*)\]")
_SPAN = re.compile(r"[0-9]{1,9}-[0-9]{1,9}")


def expand(hostlist: str | None) -> list[str]:
    hosts: list[str] = []
    for pattern in _HOST.findall(hostlist or ""):
        parts = _RANGES.split(pattern)
        choices = [_numbers(part) if position % 2 else [part] for position, part in enumerate(parts)]
        hosts.extend(map("".join, itertools.islice(itertools.product(*choices), MOST_HOSTS - len(hosts))))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for item in ranges.split(","):
        first, _, last = item.partition("-")
        if _SPAN.fullmatch(item):
            span = range(int(first), int(last) + 1)[:MOST_HOSTS]
            numbers += [str(number).zfill(len(first)) for number in span]
        else:
            numbers.append(item)
    return numbers


def whole(listed: str | None, known: str | None) -> str | None:
    """Of a job that is ending, squeue lists only the nodes that it has not left yet."""
    is_part = listed and listed != known and known and set(expand(listed)) < set(expand(known))
    return known if is_part else listed or known
