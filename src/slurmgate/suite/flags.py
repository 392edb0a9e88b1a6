"""Extra sbatch and srun flags, less those that would defeat slurmgate's own."""

import re
from dataclasses import dataclass

_FLAG = re.compile(r"(--[a-zA-Z][\w-]*|-[a-zA-Z])(.*)", re.ASCII)
_RESERVED_BY_BOTH = ("job-name", "output", "error", "input", "chdir", "export", "array", "requeue", "wait")
_RUNS_NOTHING = ("test-only", "help", "usage", "version")
_LETTERS = {"J": "job-name", "o": "output", "e": "error", "i": "input", "D": "chdir", "W": "wait"}
_LETTERS |= {"h": "help", "V": "version"}


@dataclass(frozen=True)
class FlagRules:
    reserved: tuple[str, ...]
    letters: dict[str, str]
    switches: str  # letters that take no value, so that another flag may follow in the same word

    def parse(self, text: str) -> str:
        match = _FLAG.fullmatch(text)
        if match is None or not text.isprintable():
            raise ValueError("write one flag per item, with its value, as in --constraint=ib")
        flag, rest = match.groups()
        is_long = flag.startswith("--")
        if rest.startswith(" "):
            rest = ("=" if is_long else "") + _value(rest.strip())
        name = self._reserved_name(flag[2:]) if is_long else self._reserved_letter(flag[1] + rest)
        if name:
            raise ValueError(f"--{name} would defeat slurmgate's own flags; remove it")
        return flag + rest

    def _reserved_name(self, given: str) -> str | None:
        """Slurm accepts any unambiguous start of a long option."""
        return next((name for name in self.reserved if name.startswith(given)), None)

    def _reserved_letter(self, letters: str) -> str | None:
        for letter in letters:
            if letter in self.letters or letter not in self.switches:
                return self.letters.get(letter)
        return None


def _value(text: str) -> str:
    if not text or text.startswith("-") or " -" in text:
        raise ValueError("write one flag per item, with its value, as in --constraint=ib")
    return text


SBATCH = FlagRules(
    reserved=(*_RESERVED_BY_BOTH, *_RUNS_NOTHING, "wrap", "export-file", "parsable", "quiet"),
    letters={**_LETTERS, "a": "array", "Q": "quiet"},
    switches="HOsv",
)
SRUN = FlagRules(
    reserved=(*_RESERVED_BY_BOTH, *_RUNS_NOTHING, "jobid", "multi-prog", "pty"),
    letters=_LETTERS,
    switches="EHlOQsuvXZ",
)
