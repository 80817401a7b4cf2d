import subprocess
import sys

import pytest

import dibs


@pytest.mark.parametrize("module", ["dibs", "dibs.executor.pool", "dibs.cli.submitting", "dibs.cli.watching"])
def test_the_client_loads_nothing_heavy(module):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"ray", "aiohttp", "numpy", "rich", "yaml", "psutil", "asyncio"} & set(loaded.split())


def test_an_empty_selection_changes_nothing(tmp_path):
    assert dibs.Client(home=tmp_path).cancel([]) == []
