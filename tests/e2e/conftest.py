import pytest
from support.project import Project


def _project(request, tmp_path, pool):
    cluster = None if pool == "local" else request.getfixturevalue("cluster")
    project = Project(tmp_path, pool, cluster)
    if cluster:
        project.env |= cluster.env
        request.addfinalizer(cluster.reset)
    request.addfinalizer(project.close)
    return project


def _pools(*names):
    return [pytest.param(name, marks=() if name == "local" else pytest.mark.cluster) for name in names]


@pytest.fixture(params=_pools("local", "slurm"))
def both(request, tmp_path):
    """A project on each scheduler."""
    return _project(request, tmp_path, request.param)


@pytest.fixture(params=_pools("local", "slurm", "ssh"))
def anywhere(request, tmp_path):
    return _project(request, tmp_path, request.param)


@pytest.fixture
def local(request, tmp_path):
    return _project(request, tmp_path, "local")


@pytest.fixture
def slurm(request, tmp_path, cluster):
    return _project(request, tmp_path, "slurm")


@pytest.fixture
def ssh(request, tmp_path, cluster):
    return _project(request, tmp_path, "ssh")


@pytest.fixture
def private(request, tmp_path, new_cluster):
    """Makes a project on a cluster of its own: `private(conf="MinJobAge=2")`."""

    def make(**settings):
        project = Project(tmp_path, "slurm", new_cluster(**settings))
        request.addfinalizer(project.close)
        return project

    return make
