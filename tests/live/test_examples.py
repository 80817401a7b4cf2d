"""The scripts in examples/ do what they say."""

import os
import re
import subprocess
import sys

import pytest

from tests.harness import ROOT


@pytest.fixture
def sh(cluster):
    def run(script):
        env = cluster.env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", "E": f"{ROOT}/examples"}
        done = subprocess.run(["sh", "-c", script], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_sweep_reruns_its_failed_points(sh, tmp_path):
    printed = sh('sh "$E/sweep.sh"')
    assert "4 succeeded, 2 failed" in printed and printed.count("fitted with rate") == 6
    assert re.search(r"(?m)^2 +1 +failed .* 0\.1 32$", printed)
    assert (tmp_path / "out/2.log").read_text() == "diverged\nfitted with rate 0.1 and batch 32\n"
    assert (tmp_path / "out/3.log").read_text() == "fitted with rate 0.01 and batch 16\n"


def test_a_pipeline_is_one_file(sh):
    assert sh('dibs submit --dry-run -f "$E/pipeline.yaml"').count("wait for the jobs that it depends on") == 3
    assert sh('dibs wait $(dibs submit -f "$E/pipeline.yaml") && cat total.txt && ls') == "5050\ntotal.txt\n"


def test_an_evicted_gang_resumes_where_it_saved(sh):
    printed = sh('sh "$E/preempt.sh"')
    saved = re.findall(r"rank (\d) saved step (\d+)", printed)
    assert len(saved) == 2 and saved == re.findall(r"rank (\d) resumes at step (\d+)", printed)
    assert "displaced it" in printed


def test_a_job_that_ran_out_of_memory_is_given_more(sh):
    printed = sh('sh "$E/out_of_memory.sh"')
    assert "failed (oom)" in printed and printed.endswith("done\ndone\n")
