"""The operators example where a back end's library is absent. This needs no PyTorch."""

import importlib.util
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[2] / "examples/operators/slurmgate.yaml"


@pytest.mark.parametrize(("backend", "shards"), [("aiter", 1), ("vllm", 2)])
def test_every_case_is_unsupported_and_no_shard_passes(user, cluster, backend, shards):
    if importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is installed")
    env = {**cluster.env, "BENCH_PYTHON": sys.executable}
    user.run(SUITE, "--select", "operators", "--set", f"backend={backend}", env=env).expect(1)
    records = user.records()
    assert len(records) == shards
    assert all(record["cases"]["unsupported"] == record["cases"]["requested"] > 0 for record in records)
    logs = "".join(path.read_text() for path in user.out.glob("shards/**/*.log"))
    assert logs.count(f"unsupported {backend} is not installed") == 7
