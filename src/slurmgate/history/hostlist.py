"""Slurm's host list notation."""

import re
from itertools import islice, product

MOST_HOSTS = 100_000

_NAME = re.compile(r"(?:[^,\s\[\]]|\[[^\[\]]*\])+")
_SPAN = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


def expand_hosts(text: str) -> list[str]:
    """`a[08-10],b` is a08, a09, a10 and b."""
    hosts: list[str] = []
    for name in _NAME.findall(text):
        parts = re.split(r"\[(.*?)\]", name)
        choices = [_numbers(part) if bracketed % 2 else [part] for bracketed, part in enumerate(parts)]
        hosts += map("".join, islice(product(*choices), MOST_HOSTS - len(hosts)))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for item in ranges.split(","):
        if span := _SPAN.fullmatch(item):
            numbers += (
                str(n).zfill(len(span[1])) for n in range(int(span[1]), int(span[2]) + 1)[:MOST_HOSTS]
            )
        else:
            numbers.append(item)
    return numbers
