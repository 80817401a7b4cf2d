import subprocess
import sys

from tests.harness import ROOT
from tests.live.site import needs_root


@needs_root
def test_on_an_existing_ray_of_two_nodes():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/live/inside_two_rays.py"]
    assert subprocess.run(["unshare", "--net", *command], cwd=ROOT).returncode == 0
