"""A sweep driven from pytest.

pytest examples/pytest-api                # on this machine
POOL=slurm pytest examples/pytest-api     # on the cluster's default partition
"""

import os
from pathlib import Path

import pytest

from slurmgate import api

SUITE = Path(__file__).with_name("slurmgate.yaml")
POOL = os.environ.get("POOL", "local")
SHARDS = [shard["id"] for shard in api.plan(SUITE, pool=POOL)["shards"]]


@pytest.fixture(scope="module")
def sweep() -> api.Result:
    """One run for all tests, so that its jobs queue side by side."""
    return api.run(SUITE, pool=POOL)


def test_the_sweep_passes(sweep: api.Result) -> None:
    sweep.assert_passed()


@pytest.mark.parametrize("shard", SHARDS)
def test_no_shard_needed_a_retry(sweep: api.Result, shard: str) -> None:
    [record] = [record for record in sweep.records if record["shard"] == shard]
    assert len(record["tries"]) == 1


def test_a_higher_level_compresses_better(sweep: api.Result) -> None:
    [fastest], [smallest] = sweep.values("ratio", level=1), sweep.values("ratio", level=9)
    assert smallest > fastest


def test_level_0_only_stores() -> None:
    result = api.run(SUITE, pool=POOL, matrix={"level": 0})
    result.assert_passed()
    assert result.values("ratio") == [pytest.approx(1, abs=0.01)]
