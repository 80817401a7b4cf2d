"""The same command lines and scripts on dibs as on real Slurm, whose results are in recorded.json."""

import difflib
import json
import os
import re

import pytest

from tests.harness import ROOT
from tests.slurm.cases import CASES, RECORDING, run_case

RECORDED = json.loads(RECORDING.read_text())


def as_lines(result):
    files = [f"{name}: {line!r}" for name, text in result["files"] for line in text.split("\n")]
    return [
        f"status {result['status']}",
        f"complains {result['complains']}",
        *map(repr, result["stdout"].split("\n")),
        *files,
    ]


DIFFERENT = [name for name in CASES if name.startswith("differs: ")]


@pytest.mark.parametrize("name", [name for name in CASES if name not in DIFFERENT])
def test_dibs_does_as_slurm_did(slurm, name):
    if os.geteuid() and "root" in json.dumps(RECORDED[name]):
        pytest.skip("Slurm's answer was recorded as root, and names the user")
    found, complaints = run_case(name, slurm.user_env)
    if found != RECORDED[name]:
        changes = difflib.unified_diff(as_lines(RECORDED[name]), as_lines(found), "Slurm", "dibs", lineterm="")
        pytest.fail("\n".join([*changes, complaints]), pytrace=False)


@pytest.mark.parametrize("name", DIFFERENT)
def test_each_difference_is_as_meant_and_in_the_manual(slurm, name):
    meant = re.match("# dibs: (.*)", CASES[name])[1]
    assert meant in "\n".join(as_lines(run_case(name, slurm.user_env)[0]))
    assert meant not in "\n".join(as_lines(RECORDED[name]))
    assert name.removeprefix("differs: ").lower() in (ROOT / "docs/slurm.md").read_text().replace("`", "").lower()
