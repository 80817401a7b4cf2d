import os
from contextlib import closing

import pytest

from tests.harness import CPUS
from tests.live.site import Site
from tests.live.web import Web


@pytest.fixture(scope="session")
def shared_site():
    if os.geteuid():
        pytest.skip("a cluster of several users needs root")
    with closing(Site("--max-jobs", "5000")) as site:
        site.start_agent("a", "--cpus", ",".join(map(str, CPUS)))
        yield site


@pytest.fixture
def site(shared_site):
    """An idle shared cluster with one node, a."""
    yield shared_site
    shared_site.clear()
    for path in shared_site.work.iterdir():
        if not path.is_dir():
            path.unlink()


@pytest.fixture(scope="module")
def web(shared_cluster):
    """It ends with that cluster."""
    return Web(**shared_cluster.json("web"))
