import shutil
import subprocess

import pytest

from dibs.personal import locks


@pytest.mark.skipif(not shutil.which("systemd-tmpfiles"), reason="systemd-tmpfiles is not installed")
def test_a_stopped_clusters_records_outlast_the_cleaning_of_old_files(tmp_path):
    (folder := tmp_path / "cluster").mkdir()
    (folder / "agent").mkdir()
    for name in ("store.db", "agent/identity.json", "agent/other"):
        (folder / name).touch()
    locks.keep_records_from_cleaning(str(folder))
    (tmp_path / "rules.conf").write_text(f"e {folder} - - - 0\n")
    subprocess.run(["systemd-tmpfiles", "--clean", tmp_path / "rules.conf"], check=True)
    assert {path.name for path in folder.rglob("*")} == {"store.db", "agent", "identity.json"}
