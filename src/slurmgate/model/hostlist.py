"""Slurm's notation for sets of nodes: `gpu[01-03,7],login`."""

import itertools
import re

_HOST = re.compile(r"(?:[^,\[\]]|\[[^\]]*\])+")
_RANGES = re.compile(r"\[([^\]]*)\]")


def expand(hostlist: str | None) -> list[str]:
    hosts: list[str] = []
    for pattern in _HOST.findall(hostlist or ""):
        parts = _RANGES.split(pattern)
        choices = [_numbers(part) if position % 2 else [part] for position, part in enumerate(parts)]
        hosts.extend(map("".join, itertools.product(*choices)))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for item in ranges.split(","):
        first, _, last = item.partition("-")
        if first.isdecimal() and last.isdecimal():
            numbers += [str(number).zfill(len(first)) for number in range(int(first), int(last) + 1)]
        else:
            numbers.append(item)
    return numbers
