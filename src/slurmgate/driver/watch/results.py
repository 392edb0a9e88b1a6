"""Reads the result that the agent writes."""

import json

from slurmgate.agent.protocol import AgentResult


def read_result(content: bytes | None) -> AgentResult | None:
    try:
        result: AgentResult = json.loads(content or b"")
    except ValueError:
        return None
    return result if isinstance(result, dict) and result.keys() >= AgentResult.__required_keys__ else None
