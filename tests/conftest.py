import signal

import pytest

from tests.harness import CPUS, Cluster

# A shell ignores this in what it starts with &, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    if len(CPUS) < 2:
        pytest.skip("the live tests need two CPUs")
    # Far past the 107 bytes that a socket's path may have.
    cluster = Cluster(tmp_path_factory.mktemp("home") / ("a long name " * 12).strip()).up()
    yield cluster
    cluster.down()


@pytest.fixture
def cluster(shared_cluster, tmp_path, monkeypatch):
    """An idle cluster with two CPUs. The test runs in its own folder."""
    monkeypatch.chdir(tmp_path)
    yield shared_cluster
    shared_cluster.clear()


@pytest.fixture
def client(cluster):
    return cluster.client


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """A cluster of the test's own, not yet started."""
    monkeypatch.chdir(tmp_path)
    cluster = Cluster(tmp_path / "home")
    yield cluster
    cluster.down()
