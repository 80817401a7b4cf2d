"""Measures dibs's Slurm commands beside Slurm's own. `make bench-slurm` runs it; docs/slurm.md has the method.

Name measurements on the command line to run only those.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from launch import on_loopback
from peers import DIBS, Dibs, Slurm, run, timed, until

from dibs import Client

SETTINGS = "MaxJobCount=100000\nMaxArraySize=100001\nPartitionName=all Nodes=ALL Default=YES\n"
LISTED = 10_000


class Commands:
    """One scheduler's."""

    def __init__(self, folder):
        self._folder = Path(folder)

    def __call__(self, command, *words):
        return run(self._folder / command, *words)

    def ms(self, command, *words):
        return process_ms(self._folder / command, *words)

    def drain(self):
        until(lambda: not self("squeue", "-h"), 0.2)


def process_ms(*command):
    return 1000 * timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def in_turns(count, *measures):
    """The median of each."""
    samples = [[measure() for measure in measures] for _ in range(count)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def array(folder, ours, theirs):
    def rate(commands, count):
        words = f"--array=1-{count}", "--output=/dev/null", "--wrap=exec /bin/true"
        if commands is ours:
            return count / timed(lambda: commands("sbatch", "--wait", *words))
        seconds = timed(
            lambda: (commands("sbatch", *words), commands.drain())
        )  # Its --wait looks only every few seconds.
        assert not commands("squeue", "-h", "-t", "FAILED,NODE_FAIL")
        return count / seconds

    dibs, slurm = in_turns(3, lambda: rate(ours, 10_000), lambda: rate(theirs, 1000))
    print(f"sbatch --array, tasks/s: dibs {dibs:.0f}, Slurm {slurm:.1f}: {dibs / slurm:.1f} times")


def start(folder, ours, theirs):
    def delay_ms(commands):
        stamp = Path(tempfile.mktemp(dir=folder))
        time.sleep(0.3 + time.time() % 0.1 * 10)  # Idle, and at any phase of a loop that turns once a second.
        began = time.time()
        commands("sbatch", f"--output={stamp}", "--wrap=exec date +%s.%N")
        until(lambda: stamp.exists() and stamp.read_text())
        return 1000 * (float(stamp.read_text()) - began)

    dibs, slurm = in_turns(15, lambda: delay_ms(ours), lambda: delay_ms(theirs))
    print(f"Submission to start, ms: dibs {dibs:.0f}, Slurm {slurm:.0f}: {dibs / slurm:.2f} of it")


def call(folder, ours, theirs):
    (script := folder / "job.sh").write_text("#!/bin/sh\n#SBATCH --hold -J fit -c 1 -t 30 -o /dev/null\ntrue\n")
    dibs, unlinked, slurm, python = in_turns(
        41,
        lambda: ours.ms("sbatch", script),
        lambda: process_ms(DIBS, "slurm", "sbatch", script),
        lambda: theirs.ms("sbatch", script),
        lambda: process_ms(sys.executable, "-c", "pass"),
    )
    print(f"One sbatch, ms: dibs {dibs:.1f}, `dibs slurm sbatch` {unlinked:.1f}, Slurm {slurm:.1f}, ", end="")
    print(f"`python -c pass` {python:.1f}: {dibs / python:.1f} and {unlinked / python:.1f} times")
    for commands in (ours, theirs):
        commands("scancel", "--me")


def listing(folder, ours, theirs):
    def compare(what, command):
        assert all(len(commands(command).splitlines()) >= LISTED for commands in (ours, theirs))
        mine, slurm = in_turns(9, lambda: ours.ms(command), lambda: theirs.ms(command))
        print(f"{command}, {what} jobs, ms: dibs {mine:.0f}, Slurm {slurm:.0f}: {mine / slurm:.2f} times")

    words = "--output=/dev/null", "--wrap=exec sleep 3600"
    # One sbatch for each would take minutes, so dibs gets copies of the job that one makes.
    ours("sbatch", *words)
    client = Client()
    spec = client.specs([{"command": ["wrap"], "env": client.environment(client.ls()[0])}])[0]
    spec.env = {name: value for name, value in spec.env.items() if name.startswith("SLURM_")}
    spec.script, spec.notes = b"#!/bin/sh\nexec sleep 3600\n", {"tasks": "1", "cpus-per-task": "1"}
    client.submit_specs([spec] * (LISTED - 1))
    submit = f"seq {LISTED} | xargs -P2 -I% sbatch -Q {words[0]} '{words[1]}'"
    subprocess.run(submit, shell=True, check=True)
    until(lambda: len(theirs("sacct", "-X").splitlines()) >= LISTED, 1)
    compare("waiting", "squeue")
    compare("waiting", "sacct")
    for commands in (ours, theirs):
        commands("scancel", "--me", "--state=PENDING")
        commands("scancel", "--me")
    until(lambda: "PENDING" not in theirs("sacct", "-X"), 1)
    compare("ended", "sacct")


def main():
    on_loopback()
    for measure in (array, start, call, listing):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
                os.chdir(folder := Path(name))
                (folder / "slurm").mkdir()
                folder.chmod(0o755)
                slurm = Slurm(folder / "slurm", more=SETTINGS, accounting=measure is listing)
                with closing(slurm), closing(Dibs(folder / "dibs")):
                    run(DIBS, "slurm", "link", folder / "bin")
                    measure(folder, Commands(folder / "bin"), Commands("/usr/bin"))


if __name__ == "__main__":
    main()
