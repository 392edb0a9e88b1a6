"""The suite's JSON Schema, for editors."""

from typing import Any

from slurmgate.suite.hints import HINTS
from slurmgate.suite.sections import Header, Job, Pool


class SuiteFile(Header):
    """A slurmgate suite: pools and jobs."""

    pools: dict[str, Pool | None] | str | None = None
    jobs: dict[str, Job]


def json_schema() -> dict[str, Any]:
    schema = SuiteFile.model_json_schema()
    for name, section in {**schema["$defs"], "SuiteFile": schema}.items():
        for key, described in section["properties"].items():
            described.pop("title", None)
            described.pop("default", None)  # It only marks the key as absent, and an editor would insert it.
            if name in HINTS:
                described["description"] = HINTS[name][key]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "slurmgate suite",
        "patternProperties": {"^x-": {"description": "Ignored: a home for YAML anchors"}},
    }
