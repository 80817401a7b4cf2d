"""cgroup v2 and systemd, in an emulated machine."""

import os
import subprocess
import sys

import pytest

from tests.harness import ROOT

VM = os.environ.get("DIBS_TEST_VM")
FROM_OTHERS = ["tests/live/test_machine.py::test_exec_joins_a_tasks_allocation_and_ends_with_it"]


@pytest.mark.skipif(not VM, reason="DIBS_TEST_VM does not name a program that boots the test machine")
@pytest.mark.timeout(750)
def test_in_a_machine_with_cgroup_v2_and_systemd():
    env = os.environ | {"DIBS_TEST_SLOWNESS": "10", "DIBS_TEST_ENFORCEMENT": "cgroup-v2"}
    tests = [
        "tests/vm/inside_units.py",
        "tests/vm/inside_systemd.py",
        "tests/vm/inside_numa.py",
        "tests/live/test_enforcement.py",
        *FROM_OTHERS,
        "-k",
        "not no-rights",
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--durations=5", "--timeout=500", *tests]
    done = subprocess.run(
        [sys.executable, VM, "--numbering", "interleaved", "--timeout", "700", "--", *command], env=env, cwd=ROOT
    )
    assert done.returncode == 0
