"""Unmodified workflow tools finish a workflow, and notice a failed job and a cancelled one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import until

# `make test-slurm` installs all of the tools there. The dev extra has the two quickest.
TOOLS = os.environ.get("DIBS_TEST_WORKFLOW_TOOLS")
slow = pytest.mark.skipif(not TOOLS, reason="`make test-slurm` runs it")


@pytest.mark.parametrize(
    "tool", ["submitit", "dask", pytest.param("parsl", marks=slow), pytest.param("snakemake", marks=slow)]
)
def test_a_workflow(slurm, tool):
    python = f"{TOOLS}/bin/python" if TOOLS else sys.executable
    env = slurm.user_env | {"PATH": f"{slurm.user_env['PATH']}:{os.path.dirname(python)}"}
    script = Path(__file__).with_name("workflows") / f"with_{tool}.py"
    done = subprocess.run([python, script], env=env, capture_output=True, text=True, timeout=170)
    assert done.stdout.endswith("finished\n"), done.stderr


def test_the_calls_of_nextflow(slurm):
    """Its executor's calls and directives, replayed: Nextflow itself is on neither PyPI nor conda-forge."""

    def submit(name, body, *more):
        directives = [f"-J nf-{name}_(1)", f"-o {Path.cwd()}/{name}.log", "--no-requeue", "--signal B:USR2@30", "-c 1"]
        directives += ["-t 00:10:00", "--mem 1024M", "-p default", *more]
        Path(".command.run").write_text("#!/bin/bash\n" + "".join(f"#SBATCH {one}\n" for one in directives) + body)
        return slurm.sh("sbatch .command.run").stdout.removeprefix("Submitted batch job ").strip()

    def codes():
        listed = slurm.sh("squeue --noheader -o '%i %t' -t all -p default -u $(id -un)").stdout
        return dict(line.split(" ") for line in listed.splitlines())

    good, bad = submit("good", "echo out; echo err >&2"), submit("bad", "exit 1")
    array = submit("array", "echo $SLURM_ARRAY_TASK_ID > task-$SLURM_ARRAY_TASK_ID", "--array 0-1", "-o /dev/null")
    endless = submit("endless", "trap 'echo 143 > .exitcode; exit' TERM INT USR2; touch up; sleep 600 & wait")
    until(lambda: Path("up").exists() and codes()[endless] == "R")
    slurm.sh(f"scancel {endless} {good}0")
    expected = {good: "CD", bad: "F", f"{array}_0": "CD", f"{array}_1": "CD", endless: "CA"}
    until(lambda: expected.items() <= codes().items())
    assert [Path(name).read_text() for name in ("good.log", "task-1", ".exitcode")] == ["out\nerr\n", "1\n", "143\n"]
