"""The Tab key, through the script that bash is given."""

import os
import subprocess
import sys

from tests.harness import Cluster

SCRIPT = """
eval "$(dibs completion bash)"
compopt() { echo "$2"; }
for line in "$@"; do
    read -ra COMP_WORDS <<< "$line"; [[ $line == *" " ]] && COMP_WORDS+=("")
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
    echo $(_dibs_completion dibs; echo "${COMPREPLY[@]}")
done
"""


def offers(cluster, *lines):
    env = cluster.env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}"}
    done = subprocess.run(["bash", "-c", SCRIPT, "bash", *lines], env=env, capture_output=True, text=True, check=True)
    assert not done.stderr
    return [line.split() for line in done.stdout.splitlines()]


def test_tab_offers_commands_options_files_and_what_the_cluster_has(cluster):
    plain, odd = (cluster.client.submit(["true"], hold=True, name=name) for name in ("fit-1", "fit $(x)\n*"))
    expected = {
        "dibs req": ["requeue"],
        "dibs submit --ret": ["--retries", "--retry-mem"],
        "dibs submit -f ": ["default"],
        "dibs run --queue def": ["default"],
        "dibs run -- sha256s": ["sha256sum"],
        "dibs cancel ": [str(odd.id), str(plain.id)],
        "dibs cancel --name fit": ["fit-1"],
        "dibs node drain ": [node.name for node in cluster.client.nodes()],
    }
    assert dict(zip(expected, offers(cluster, *expected), strict=True)) == expected


def test_tab_starts_no_cluster(tmp_path):
    assert offers(Cluster(tmp_path / "home"), "dibs show ") == [[]] and not (tmp_path / "home").exists()
