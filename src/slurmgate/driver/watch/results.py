"""Reads the result that the agent writes."""

import json

from slurmgate.agent.protocol import AgentResult
from slurmgate.model.shapes import WHOLE, Fields, Number, mismatch

_TURN = Fields(
    {"start": WHOLE, "start_s": Number((int, float))}
    | dict.fromkeys(("goes_on", "out_of_memory", "follows_a_failure"), (bool,))
)


def read_result(content: bytes | None) -> AgentResult | None:
    try:
        result: AgentResult = json.loads(content or b"")
    except ValueError:
        return None
    if not (isinstance(result, dict) and result.keys() >= AgentResult.__required_keys__):
        return None
    return None if "turn" in result and mismatch(result["turn"], _TURN) else result
