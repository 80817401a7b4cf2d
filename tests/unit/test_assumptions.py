"""Where the systems beneath dibs differ from the usual one."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from dibs_agent.cells import V1Cell
from dibs_agent.cells.discovery import own_cgroups
from dibs_agent.machine import gpus
from dibs_shared.link import GpuUsage, Limits
from tests.harness import CPUS, DIBS, ROOT
from tests.live.nvml import pynvml


def test_no_statement_needs_a_newer_sqlite_than_rhel_9_has():
    since_3_35 = re.compile(r"ON CONFLICT DO UPDATE|\bRETURNING\b|DROP COLUMN|\bMATERIALIZED\b|\) STRICT|->>")
    assert [path.name for path in (ROOT / "coordinator").rglob("*.py") if since_3_35.search(path.read_text())] == []


@pytest.mark.parametrize("way_in", ["--socket=/none", "--listen=127.0.0.1"])
def test_a_cluster_that_others_reach_refuses_a_ray_without_a_token(way_in, tmp_path):
    env = os.environ | {"DIBS_HOME": str(tmp_path), "DIBS_URL": "", "RAY_AUTH_MODE": "disabled"}
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        command = [*DIBS, "coordinator", f"--ray-address=127.0.0.1:{nobody.getsockname()[1]}", way_in]
        refused = subprocess.run(command, env=env, capture_output=True, text=True)
    assert refused.returncode == 78 and "RAY_AUTH_MODE=token" in refused.stderr


def test_a_card_that_shares_the_machines_memory_is_offered(monkeypatch, tmp_path):
    (tmp_path / "cards").write_text(json.dumps([{"model": "NVIDIA GB10"}]))
    monkeypatch.setenv("FAKE_CARDS", str(tmp_path / "cards"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "nvml", pynvml)
    assert gpus.Gpus().measure({}, ())[0] == {"GPU-0": GpuUsage(percent=0, mem=0, barred="")}


def test_a_task_may_ask_for_more_cpu_time_than_its_v1_container_has():
    own = own_cgroups()
    if not all(os.access(own.get(name, ""), os.W_OK) for name in ("memory", "cpuset", "cpu")):
        pytest.skip("it needs the right to make v1 cgroups")
    (container := Path(own["cpu"], f"container-{os.getpid()}")).mkdir()
    cell = V1Cell(f"cell-{os.getpid()}", own["memory"], own["cpuset"], str(container))
    try:
        cell.create()
        (container / "cpu.cfs_quota_us").write_text("50000")
        cell.limit(os.getpid(), small := Limits((), 250, 0), tuple(CPUS), None)
        cell.limit(os.getpid(), Limits((), 1500, 0), tuple(CPUS), small)
        assert (container / cell.name / "cpu.cfs_quota_us").read_text() == "-1\n"
    finally:
        cell.remove()
        container.rmdir()
