import pytest

from tests.core.rig import Rig
from tests.core.stories import Story


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture
def story(tmp_path):
    return lambda text, until="3650d", **policy: Story(tmp_path / "scenario.yaml", text, **policy).play(until)
