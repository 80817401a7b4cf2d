import subprocess
import sys

import pytest

import dibs
from dibs_shared.errors import BY_NAME
from dibs_shared.spec import OPTIONS
from tests import keywords


@pytest.mark.parametrize("module", ["dibs", "dibs.executor.pool", "dibs.cli.submitting", "dibs.cli.watching"])
def test_the_client_loads_nothing_heavy(module):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"ray", "aiohttp", "numpy", "rich", "yaml", "psutil", "asyncio"} & set(loaded.split())


def test_all_that_is_public_is_exported_documented_and_typed():
    assert all(getattr(dibs, name) for name in dibs.__all__) and BY_NAME.keys() <= set(dibs.__all__)
    assert dibs.JobOptions.__annotations__.keys() == OPTIONS.keys() - {"command"}
    for kind in (dibs.Client, dibs.Job, dibs.Executor):
        methods = {name: one for name, one in vars(kind).items() if callable(one) and not name.startswith("_")}
        assert [name for name, method in methods.items() if not method.__doc__] == []


def test_the_typed_keywords_follow_the_spec():
    assert keywords.PATH.read_text() == keywords.wanted_text(), "run python -m tests.keywords"


def test_an_empty_selection_changes_nothing(tmp_path):
    assert dibs.Client(home=tmp_path).cancel([]) == []
