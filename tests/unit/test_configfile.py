import pytest

from dibs import configfile
from dibs_shared.errors import BadInput
from dibs_shared.services import AGENT_OPTIONS, COORDINATOR_OPTIONS
from tests.harness import ROOT


@pytest.mark.parametrize("name, options", [("coordinator", COORDINATOR_OPTIONS), ("agent", AGENT_OPTIONS)])
def test_every_example_in_the_shipped_file_is_valid(tmp_path, name, options):
    lines = (ROOT / f"deploy/{name}.yaml").read_text().splitlines()
    examples = [line.removeprefix("# ") for line in lines if line.removeprefix("# ").partition(":")[0] in options]
    (tmp_path / "file").write_text("\n".join(examples))
    assert len(configfile.read(str(tmp_path / "file"), options)) == len(examples) > 5


def test_a_change_keeps_the_rest_of_the_file_and_a_mistake_changes_nothing(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"\xef\xbb\xbf# Ours\r\nAdmins:\r\n- a\r\n\r\n# and\r\n- b\r\n\r\n# Logs\r\nkeep-logs: 1d\r\n")
    values = {"admins": ["@x"], "listen": "[::]:1", "keep_logs": None}
    assert configfile.update(str(path), COORDINATOR_OPTIONS, values)
    assert configfile.read(str(path), COORDINATOR_OPTIONS) == values and "# Ours" in (text := path.read_text())
    assert "# Logs" in text and not configfile.update(str(path), COORDINATOR_OPTIONS, values)
    with pytest.raises(BadInput, match="file, line"):
        configfile.update(str(path), COORDINATOR_OPTIONS, {"keep_logs": "soon"})
    assert path.read_text() == text
