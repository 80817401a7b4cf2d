import pytest

from tests.core.rig import Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
