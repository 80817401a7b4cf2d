import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from dibs.personal import lifecycle
from dibs_coordinator.service.store import Store
from tests.harness import CPUS, DIBS, Cluster, until
from tests.slurm.cases import FIRST_ID


class TwoNodes(Cluster):
    """n1 and n2, on the same two CPUs, with Slurm's commands first on the PATH."""

    def __init__(self, folder):
        super().__init__(folder / "home")
        self.home.create()
        with closing(Store(Path(self.home.store))) as store:
            store.set_meta("last_job", FIRST_ID - 1)
            store.commit()
        self.dibs("slurm", "link", folder / "bin", status=0)
        kept = {name: value for name, value in self.env.items() if name in ("DIBS_HOME", "PYTHONPATH")}
        self.user_env = kept | {
            "PATH": f"{folder}/bin:{os.path.dirname(sys.executable)}:/usr/bin:/bin",
            "HOME": str(folder),
        }
        self.services = [self._start("coordinator")]
        until(lambda: lifecycle.health(self.home))
        self.services += [self._start("agent", "--name", name) for name in ("n1", "n2")]
        until(lambda: lifecycle.health(self.home).nodes_up == 2)
        self.client.create_queue("short", max_time="1h")

    def _start(self, *words):
        return subprocess.Popen([*self.wrapper, *DIBS, *words], env=self.env, cwd="/", stderr=subprocess.DEVNULL)

    def sh(self, script, status=0):
        done = subprocess.run(["bash", "-c", script], env=self.user_env, capture_output=True, text=True, input="")
        assert status in (None, done.returncode), done
        return done

    def close(self):
        self.clear()
        for service in reversed(self.services):
            service.terminate()
            service.wait()


@pytest.fixture(scope="session")
def two_nodes(tmp_path_factory):
    if len(CPUS) < 2:
        pytest.skip("the live tests need two CPUs")
    with closing(TwoNodes(tmp_path_factory.mktemp("slurm"))) as cluster:
        yield cluster


@pytest.fixture
def slurm(two_nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield two_nodes
    two_nodes.clear()
