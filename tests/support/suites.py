"""Loads, plans and resolves a suite written in a test."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import pytest

from slurmgate.errors import InputError
from slurmgate.model.assignment import Assignment
from slurmgate.model.manifest import Manifest, RunIdentity
from slurmgate.plan.planner import make_plan
from slurmgate.plan.resolve import resolve_shards
from slurmgate.suite.loader import Suite, load_suite

IDENTITY = RunIdentity(project="team/repo", run_id="7", attempt=1, source_sha="a" * 40, runner="here")


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def load(self, text: str) -> Suite:
        return load_suite(self.write("s.yaml", text))

    def plan(self, text: str, environ: Mapping[str, str] | None = None, event=None, **selection) -> Manifest:
        return make_plan(self.load(text), replace(IDENTITY, event=event), environ=environ or {}, **selection)

    def points(self, text: str, **selection) -> list[dict]:
        return [shard["point"] for shard in self.plan(text, **selection)["shards"]]

    def resolve(self, text: str, environ: Mapping[str, str] | None = None, **selection) -> list[Assignment]:
        return resolve_shards(self.load(text), self.plan(text, environ, **selection), None, environ or {})

    def refusal(self, text: str, environ: Mapping[str, str] | None = None, **selection) -> str:
        with pytest.raises(InputError) as raised:
            self.resolve(text, environ, **selection)
        return str(raised.value).replace(f"{self.folder}/", "")


def job(*lines: str, pool: str = "{}") -> str:
    """A suite with the Slurm pool `p` and the job `j`, whose keys start on line 4."""
    return f"pools: {{p: {pool}}}\njobs:\n  j:\n" + "".join(f"    {line}\n" for line in lines)
