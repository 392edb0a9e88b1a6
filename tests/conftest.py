"""Fixtures for every test: a clean environment, and real Slurm clusters for those that ask."""

import os
import re

import pytest
from support.cluster import start_cluster

CLUSTER_FIXTURES = {"cluster", "new_cluster"}
SITE_FIXTURES = {"site", "new_site"}
# What a CI service or an enclosing Slurm job would tell the code under test.
AMBIENT = re.compile(
    r"(GITHUB|RUNNER|GITLAB|CI|JENKINS|SLURM|SLURMD|SLURMGATE|SBATCH|SQUEUE|SACCT|SCANCEL|SINFO|SRUN)_.*"
    r"|BUILD_(ID|NUMBER|TAG|URL)|JOB_(NAME|URL)|NODE_NAME|GIT_COMMIT|CUDA_VISIBLE_DEVICES"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))  # The longest must not start last.
    for item in items:
        if CLUSTER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.cluster)
        if SITE_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.site)


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum("NO SLURM CLUSTER" in str(report.longrepr) for report in skipped):
        terminalreporter.section(f"{count} tests DID NOT RUN: there is no Slurm cluster", "!", red=True)


@pytest.fixture(scope="session", autouse=True)
def _no_ambient_identity(tmp_path_factory):
    """Without a SLURM_CONF, Slurm's commands would search DNS for a controller. With this one they fail."""
    no_cluster = tmp_path_factory.mktemp("no-cluster") / "slurm.conf"
    no_cluster.write_text("# Names no controller.\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(filter(AMBIENT.fullmatch, os.environ)):
            patch.delenv(name)
        patch.setenv("SLURM_CONF", str(no_cluster))
        yield


@pytest.fixture(scope="session")
def cluster():
    """One lab per test process. A test that takes it has SLURM_CONF set, and need not tidy up."""
    shared = start_cluster()
    yield shared
    shared.down()


@pytest.fixture(autouse=True)
def _point_at_cluster_and_put_it_back(request):
    if "cluster" not in request.fixturenames:
        yield
        return
    shared = request.getfixturevalue("cluster")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", shared.env["SLURM_CONF"])
        yield
    shared.reset()


@pytest.fixture
def new_cluster(monkeypatch):
    """Starts private labs, `new_cluster(accounting=True, conf="")`. SLURM_CONF names the latest."""
    started = []

    def start(*, accounting=True, conf=""):
        started.append(start_cluster(accounting=accounting, conf=conf))
        monkeypatch.setenv("SLURM_CONF", started[-1].env["SLURM_CONF"])
        return started[-1]

    yield start
    for private in started:
        private.down()
