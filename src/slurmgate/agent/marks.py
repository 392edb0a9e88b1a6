"""What stands for a service's address in `env` and `files`, until the allocation knows it."""

from __future__ import annotations

START, END = "<slurmgate:services.", ">"
LISTED = "urls[]"  # a field: the URLs as a list in YAML or JSON


def mark(service: str, field: str) -> str:
    return f"{START}{service}.{field}{END}"


def fill(text: str, values: dict[str, str]) -> str:
    """`values` is by mark."""
    head, *rest = text.split(START)
    parts = [head]
    for part in rest:
        inside, end, after = part.partition(END)
        parts += [values.get(START + inside + end, START + inside + end), after]
    return "".join(parts)


def variable_part(name: str) -> str:
    """Of a service's or a port's name."""
    return "".join(character if character.isalnum() else "_" for character in name.upper())
