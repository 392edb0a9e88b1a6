"""The suite's JSON Schema, for editors."""

from typing import Any

from slurmgate.suite.sections import Header, Job, Pool


class SuiteFile(Header):
    """A slurmgate suite: pools and jobs."""

    pools: dict[str, Pool | None] | str | None = None
    jobs: dict[str, Job]


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **SuiteFile.model_json_schema(),
        "title": "slurmgate suite",
        "patternProperties": {"^x-": {"description": "Ignored: a home for YAML anchors"}},
    }
