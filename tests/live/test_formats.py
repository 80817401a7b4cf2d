"""The stores and journals that each release wrote, which every later one must open whole."""

import json
import shutil

import pytest

from tests.formats.record import LATE, facts
from tests.harness import ROOT


def within(now, then):
    """`now`, less the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: within(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


@pytest.mark.parametrize("version", sorted(path.parent.name for path in ROOT.glob("tests/formats/*/store.db")))
def test_a_releases_files_open_whole(fresh, version):
    kept, client = ROOT / "tests/formats" / version, fresh.client
    shutil.copytree(kept, fresh.home.folder)
    fresh.up()
    (late,) = client.wait(client.ls(all=True, name=LATE), timeout=60)
    assert (late.reason, late.exit_code) == ("exit", 7) and client.job(late.id).logs().endswith("after\n")
    then = json.loads((kept / "facts.json").read_text())
    assert within(facts(client), then) == then
    assert client.submit(["true"]).id == late.id + 1
