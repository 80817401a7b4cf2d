"""Real machines' sysfs, as captured."""

import json
import os
import tarfile
from pathlib import Path

import pytest

from dibs_agent.machine import topology
from dibs_coordinator.core.cpusets import Cpusets
from dibs_coordinator.core.model import Shape
from dibs_shared.link import Hardware

DATA = Path(os.environ.get("DIBS_TEST_DATA", "/nonexistent"), "topologies")
EXPECTED = json.loads((DATA / "expected.json").read_text()) if DATA.exists() else {}
pytestmark = pytest.mark.skipif(not EXPECTED, reason="DIBS_TEST_DATA does not name the folder with the captures")


def read(name, folder, allowed=None):
    with tarfile.open(DATA / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data") if hasattr(tarfile, "data_filter") else archive.extractall(folder)
    return topology.read(folder / "sys/devices/system", allowed)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_capture_is_read_as_the_kernel_gives_it(name, tmp_path):
    found, expected, listed = read(name, tmp_path), EXPECTED[name], topology.parse_list
    cpus = {node.id: {cpu for core in node.cores for cpu in core} for node in found.numa}
    assert set(found.cpus) == listed(expected["online_cpus"])
    assert sorted(core for node in found.numa for core in node.cores) == sorted(
        tuple(sorted(listed(core))) for core in expected["cores"]
    )
    assert cpus.pop(-1, set()) == listed(expected["cpus_in_no_node"])
    assert cpus == {int(id): listed(text) for id, text in expected["nodes"].items()}
    sizes = {int(id): (size or 0) << 10 for id, size in (expected["node_mem_total_kb"] or {}).items()}
    assert {node.id: node.mem for node in found.numa if node.mem} == {id: size for id, size in sizes.items() if size}
    assert expected["sockets"] in (None, found.sockets) or name == "power7-sparse-nodes"  # Its ids are all -1.

    cpusets = Cpusets(Hardware(found.cpus, 1 << 40, 0, "", numa=found.numa))
    pinned, _ = cpusets.take(Shape(4000, numa="single"), (), ())
    assert len(pinned) == 4 and len(cpusets.numa_of(pinned)) == 1


def test_inside_a_container_only_its_own_cpus_count(tmp_path):
    found = read("xeon-2s-block", tmp_path, allowed={0, 1, 5, 8, 9, 16, 500})
    assert [node.cores for node in found.numa] == [((0, 16), (1,), (5,)), ((8,), (9,))]
