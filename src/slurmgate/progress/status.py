"""A run as another terminal sees it: from the output folder alone, with no question to the cluster."""

import json

from slurmgate.driver.board import FINISHED, Row, read_boards
from slurmgate.driver.layout import OutFolder, numbered
from slurmgate.driver.ownership import is_owned
from slurmgate.errors import InputError
from slurmgate.model.record import RECORD_NAME


def current_rows(out: OutFolder) -> list[Row]:
    try:
        shards = [shard["id"] for shard in json.loads(out.manifest.read_bytes())["shards"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{out.manifest}: cannot read the manifest: {error}") from None
    boards = read_boards(out)
    return [boards.get(shard) or _from_record(out, shard) for shard in shards]


def is_abandoned(out: OutFolder, rows: list[Row]) -> bool:
    return not is_owned(out, None) and any(row.state not in (*FINISHED, "waiting") for row in rows)


def _from_record(out: OutFolder, shard: str) -> Row:
    """For a shard that a later attempt has kept, or that no driver has begun."""
    for folder in reversed(numbered(out.attempt(shard, 1).parent, "attempt")):
        try:
            record = json.loads((folder / RECORD_NAME).read_bytes())
            error, run_s = record["error"], record["stages"].get("run")
            state, detail = ("failed", f"{error['type']}: {error['message']}") if error else ("passed", "")
            return Row(shard, record["run_attempt"], state, detail, record["slurm_job_id"] or "", None, run_s)
        except (OSError, ValueError, KeyError, TypeError):
            break
    return Row(shard, 1, "waiting")
