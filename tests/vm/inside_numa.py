"""Run by test_vm.py in a machine with 2 NUMA nodes of 2 cores of 2 threads, numbered in turn."""

from pathlib import Path

import pytest

from tests.harness import Cluster, until


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("home"))
    cluster.wrapper = []
    yield cluster.up()
    cluster.down()


@pytest.fixture
def cluster(machine):
    yield machine
    machine.clear()


def allowed(client, **options):
    job = client.submit(
        ["sh", "-c", "grep -E '(Cpus|Mems)_allowed_list' /proc/self/status; exec sleep 1000"], **options
    )
    return until(lambda: job.logs().split()[1::2])


def test_the_node_has_the_kernels_topology(client):
    assert [numa.cores for numa in client.nodes()[0].numa] == [((0, 4), (2, 6)), ((1, 5), (3, 7))]


def test_cores_bring_their_siblings_and_memory_follows_the_cpus(client):
    assert allowed(client, cores=1, mem="100M") == ["0,4", "0"]
    assert allowed(client, cpus=4, numa="single") == ["1,3,5,7", "1"]


def test_a_task_is_split_only_when_it_must_be_or_asks_to_be(client):
    assert allowed(client, cpus=2, numa="spread", mem="100M") == ["0-1", "0-1"]
    assert allowed(client, cpus=5, mem="100M")[1] == "0-1"


def test_a_cpu_that_goes_offline_is_not_handed_out_until_it_is_back(client):
    online = Path("/sys/devices/system/cpu/cpu7/online")
    holder = client.submit(["sleep", "1000"], cpus=8)
    until(lambda: holder.show().state == "running")
    try:
        online.write_text("0")
        until(lambda: client.nodes()[0].cpus == 7)
        holder.cancel()
        assert allowed(client, cpus=7)[0] == "0-6"
    finally:
        online.write_text("1")
    until(lambda: client.nodes()[0].cpus == 8)
    assert allowed(client)[0] == "7"
