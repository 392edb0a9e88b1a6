import functools

import pytest
from support.agent_on_slurm import submit_try


@pytest.fixture
def submit(cluster):
    return functools.partial(submit_try, cluster)
