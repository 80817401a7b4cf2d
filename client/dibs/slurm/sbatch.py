"""sbatch."""

import os
import sys

from dibs.client import Client, Job
from dibs.slurm import directives, job_options
from dibs.slurm.layout import Layout
from dibs.slurm.parsing import Parser, Refusal
from dibs.slurm.request import Request
from dibs.slurm.values import CLUSTER
from dibs_shared.spec import MAX_SCRIPT_BYTES, JobSpec, check_script_size

PARSER = Parser("sbatch", job_options.SBATCH, status=255)


def main(words: list[str]) -> int:
    typed, command = PARSER.parse(words)
    if command[:1] == [":"]:
        raise Refusal("A job of unlike parts is not supported by dibs. Submit a job for each part.")
    if "wrap" in typed:
        if command:
            raise Refusal(
                f"--wrap takes the place of a script, so {command[0]!r} is one word too many. Quote the whole command."
            )
        script, name, written = b"#!/bin/sh\n%s\n" % os.fsencode(typed["wrap"]), "wrap", {}
    else:
        script, name = _read(command[0] if command else None), os.path.basename(command[0]) if command else "sbatch"
        directives.check(script, source := command[0] if command else "standard input")
        written = directives.read(script, source, PARSER)
        if "wrap" in written:
            raise Refusal(f"{source}: --wrap is for the command line. Write the command in the script.")
    given = job_options.override(written, PARSER.from_variables("SBATCH_"), typed)
    request = Request(PARSER, given, name)

    def make(layout: Layout) -> JobSpec:
        spec = request.spec([os.path.abspath(command[0]), *command[1:]] if command else [name], layout)
        spec.script = script
        assert spec.patterns
        request.add_files(spec.patterns, "slurm-%A_%a.out" if "array" in given else "slurm-%j.out")
        return spec

    if "test-only" in given:
        PARSER.note(request.forecast(make))
        return 0
    job = request.submit(make)
    if "parsable" in given:
        print(f"{job.id};{CLUSTER}" if "clusters" in given else job.id, flush=True)
    elif "quiet" not in given:
        print(f"Submitted batch job {job.id}{f' on cluster {CLUSTER}' * ('clusters' in given)}", flush=True)
    return _wait(request.client, job) if "wait" in given else 0


def _read(path: str | None) -> bytes:
    try:
        with sys.stdin.buffer if path is None else open(path, "rb") as file:
            script = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise Refusal(f"Unable to open file {path}: {error.strerror}.") from None
    check_script_size(script)
    return script


def _wait(client: Client, job: Job) -> int:
    """The highest status of its tasks; 1 for an end that has none."""
    from dibs_shared.rows import RowQuery

    if job.wait().state == "succeeded":
        return 0
    rows = client.rows(RowQuery(ids=[job.id], ended_since=0))
    return max([1, *(row.exit_code or 1 for row in rows if row.reason == "exit")])
