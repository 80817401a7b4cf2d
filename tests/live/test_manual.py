"""The manual's `sh` and `python` blocks run as they stand, in a new home, with stand-ins for the reader's programs."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import ROOT, Cluster
from tests.manual import PAGES, blocks

# The README's jobs are the first, and the page on sharing leaves a taint on the node.
ORDER = sorted(PAGES, key=lambda page: (page.name != "README.md", page.name == "sharing.md"))
SHELLS = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as folder:  # Short, for the path of its socket.
        for name in ("fit", "fit.py", "simulate", "job"):
            Path(folder, name).write_text("#!/bin/sh\n" + "exit 1\n" * (name == "fit"))
            Path(folder, name).chmod(0o755)
        for name in ("grid.txt", "data.csv"):
            Path(folder, name).write_text("0.1 16\n")
        Path(folder, "examples").symlink_to(ROOT / "examples")
        yield Path(folder)
        Cluster(Path(folder, ".local/state/dibs")).down()


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="the examples use curl and jq")
@pytest.mark.skipif(os.path.exists("/etc/dibs"), reason="the examples would run on this machine's shared cluster")
def test_the_examples_run(home):
    env = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    env |= {"HOME": str(home), "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    client = Cluster(home / ".local/state/dibs").client
    examples = [(shell, text) for page in ORDER for kind, shell in SHELLS.items() for text in blocks(page, kind)]
    assert len(examples) > 12
    for shell, text in examples:
        if "gpu-1" in text:
            text = text.replace("gpu-1", client.nodes()[0].name)
        done = subprocess.run(
            [*shell, text], env=env, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{text}\n{done.stderr}"
    assert (home / "data.csv.gz").exists() and (home / "week.html").exists()
