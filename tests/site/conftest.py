"""Fixtures for the lab of separate hosts. `scripts/test-site` runs the tests that take them."""

import pytest
from support.site.cluster import start_site
from support.site.project import WAYS, SiteProject


@pytest.fixture(scope="session")
def _shared_site():
    shared = start_site()
    yield shared
    shared.down()


@pytest.fixture
def site(_shared_site):
    """One site per test process, put back after each test."""
    yield _shared_site
    _shared_site.reset()


@pytest.fixture
def new_site():
    """Starts private sites. The keywords are the fields of `support.site.plan.Plan`."""
    started = []

    def start(**options):
        started.append(start_site(**options))
        return started[-1]

    yield start
    for private in started:
        private.down()


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def project_on(tmp_path):
    """`project_on(site, way)` is a `Project` whose commands run on the runner ("ssh") or on "login"."""
    made = []

    def make(site, way):
        made.append(SiteProject(site, way, tmp_path))
        return made[-1]

    yield make
    for project in made:
        for running in project._started:
            running.kill()
