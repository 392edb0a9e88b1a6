import pytest
from support.chaos import CONF, run_chaos


@pytest.mark.timeout(900)
def test_a_short_run_of_random_faults_breaks_no_promise(tmp_path, new_cluster):
    tally = run_chaos(tmp_path, new_cluster(conf=CONF), seed=1, faults=20)
    assert tally.faults.total() == 20
    assert tally.tries >= tally.shards >= 20
