"""Run by test_gateways.py, in a network namespace that has only loopback: a Ray of two nodes, and dibs on it."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest

from dibs_coordinator.service import private_ray
from tests.harness import lines, until
from tests.live.site import Site

RAY = "127.0.0.1:6379"


def kill_tree(top):
    with suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(top.pid).children(recursive=True), top]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    top.wait()


@pytest.fixture
def second_node(monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as stack:
        settings = private_ray.prepare(Path(folder, "home"))
        del settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # It forbids a second node. Here there is only loopback.
        for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN_PATH"):
            monkeypatch.setenv(name, settings[name])

        def start(*words):
            small = "--num-cpus=0", f"--object-store-memory={80 << 20}", "--disable-usage-stats", "--block"
            command = [Path(sys.executable).with_name("ray"), "start", *small, *words]
            node = subprocess.Popen(command, env=os.environ | settings | {"PYTHONUNBUFFERED": "1"}, stdout=-1, cwd="/")
            stack.callback(kill_tree, node)
            assert any(b"Ray runtime started" in line for line in node.stdout)
            return node

        start("--head", "--node-ip-address=127.0.0.1", "--include-dashboard=false", f"--temp-dir={folder}/ray")
        yield start(f"--address={RAY}", "--node-ip-address=127.0.0.2")


def test_agents_use_a_gateway_and_lose_nothing_when_it_is_lost(second_node, tmp_path):
    with closing(Site("--ray-address", RAY)) as site:
        agents = [psutil.Process(site.start_agent(name).pid) for name in "ab"]

        def all_at(host):
            peers = [
                [one.raddr.ip for one in agent.net_connections() if one.status == "ESTABLISHED"] for agent in agents
            ]
            return peers == [[host]] * 2 and site.states() == {"a": "up", "b": "up"}

        def gateway():
            listening = [one for one in psutil.net_connections() if one.status == "LISTEN"]
            port = int(site.address.rpartition(":")[2])
            return psutil.Process(next(one.pid for one in listening if tuple(one.laddr) == ("127.0.0.2", port)))

        def goes_on():
            seen = len(lines(site.work / "ran"))
            until(lambda: len(lines(site.work / "ran")) > seen + 100)

        until(lambda: all_at("127.0.0.2"))
        assert gateway() in psutil.Process(second_node.pid).children(recursive=True)
        assert site.sh("ann", "echo relayed").wait().state == "succeeded"
        assert site.client("ann").job(1).logs() == "relayed\n"
        script = "echo $DIBS_INDEX >> ran; [ -e hurry ] || sleep 0.05"
        job = site.sh("ann", script, array="1-6000")

        for victim in (gateway, site.scheduler):
            goes_on()
            old = gateway()
            victim().kill()
            until(lambda old=old: not old.is_running() and all_at("127.0.0.2"))
        goes_on()
        kill_tree(second_node)
        until(lambda: all_at("127.0.0.1"))
        (site.work / "hurry").touch()
        assert job.wait().counts["succeeded"] == 6000
        assert sorted(map(int, lines(site.work / "ran"))) == list(range(1, 6001))
