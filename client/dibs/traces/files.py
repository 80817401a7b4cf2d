"""Tells which kind of file `dibs simulate` was given, and reads it."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator
from itertools import islice

from dibs.jobfile import read_file
from dibs.scenariofile import read_scenario
from dibs.traces import sacct, swf
from dibs.traces.pool import Machine, on_one_pool
from dibs_shared.errors import BadInput
from dibs_shared.scenario import MAX_JOBS, Scenario

MAX_TRACE_BYTES = 512 << 20
_READERS = {"swf": swf.read, "sacct": sacct.read}
FORMATS = ("scenario", *_READERS)
_BY_ENDING = {".yaml": "scenario", ".yml": "scenario", ".json": "scenario", ".swf": "swf"}
_LINES_SAMPLED = 200


def read_workload(path: str, format: str | None, machine: Machine) -> Scenario:
    format = format or _BY_ENDING.get(os.path.splitext(path.lower().removesuffix(".gz"))[1])
    lines: list[str] = []
    # A pipe can be read only once, so what it holds is not guessed.
    if format in _READERS or (format is None and os.path.isfile(path)):
        lines = list(islice(_read_lines(path, MAX_TRACE_BYTES), MAX_JOBS + 1))
        format = format or _guess_format(lines[:_LINES_SAMPLED])
    if format in _READERS:
        if len(lines) > MAX_JOBS:
            raise BadInput(f"{path} has more lines than the limit of {MAX_JOBS:,}. Split it.")
        return on_one_pool(path, _READERS[format](path, lines), machine)
    if machine != Machine():
        raise BadInput("--cpus, --gpus and --mem size a trace's machine, but a scenario has its own nodes. Drop them.")
    return read_scenario(path)


def _guess_format(lines: list[str]) -> str:
    if any(line.lstrip().startswith(("nodes:", "jobs:", "{")) for line in lines):
        return "scenario"
    if any(map(sacct.is_header, lines)):
        return "sacct"
    if any(map(swf.is_typical, lines)):
        return "swf"
    return "sacct" if any("|" in line for line in lines) else "scenario"


def _read_lines(path: str, limit: int) -> Iterator[str]:
    data = read_file(path, limit)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise BadInput(f"{path} cannot be unpacked: {error}. Copy it again.") from None
        if len(data) > limit:
            raise BadInput(f"{path} unpacks to more than the limit of {limit >> 20} MiB. Split it.")
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace")
