"""Tables, fields and JSON. Users' text goes through `printable`, so it stays text."""

import codecs
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import click
import msgspec

from dibs_shared.api import AttemptInfo, Chunk, JobInfo, Why
from dibs_shared.text import printable
from dibs_shared.units import format_duration, format_size

Command = TypeVar("Command", bound=Callable[..., Any])
_COLOURS = {"running": "cyan", "succeeded": "green", "up": "green", "failed": "red", "silent": "red", "held": "yellow"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def filter_options(command: Command) -> Command:
    for name in ("name", "queue", "user"):
        command = click.option(f"--{name}", metavar=name.upper(), help=f"The jobs with this {name}.")(command)
    return click.argument("ids", nargs=-1, metavar="[ID]...")(command)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Leaves out columns that are empty in every row."""
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    shown = [column for column in range(len(header)) if not cells or any(row[column] for row in cells)]
    widths = {column: max(len(row[column]) for row in (header, *cells)) for column in shown}
    coloured = sys.stdout.isatty()

    def line(row: Sequence[str]) -> str:
        parts = []
        for column, width in widths.items():
            colour = coloured and header[column] == "STATE" and _COLOURS.get(row[column])
            parts.append(click.style(row[column].ljust(width), fg=colour) if colour else row[column].ljust(width))
        return "  ".join(parts).rstrip()

    print("\n".join(map(line, (header, *cells))))


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    import csv

    csv.writer(sys.stdout, lineterminator="\n").writerows([header, *(map(_csv_cell, row) for row in rows)])


def _csv_cell(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless a quote comes first."""
    if isinstance(value, str):
        return "'" * (text := printable(value)).lstrip().startswith(tuple("=+-@")) + text
    return f"{value:.10g}" if isinstance(value, float) else value


def print_fields(fields: dict[str, object]) -> None:
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    width = max(map(len, given))
    for name, value in given.items():
        print(f"{name:{width}}  {printable(str(value))}")


def amounts(by_resource: dict[str, float]) -> str:
    return ",".join(
        f"{name}={format_size(n) if name in ('mem', 'disk') else f'{n:g}'}" for name, n in by_resource.items()
    )


def ranges(numbers: Iterable[int]) -> str:
    """As the kernel writes them: 0-3,8."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def print_why(why: Why, as_json: bool) -> None:
    if as_json:
        print_json(why)
    else:
        print("\n".join(map(printable, why.text.splitlines())))


def id_of(job: JobInfo) -> str:
    return str(job.id) if job.task is None else f"{job.id}.{job.task}"


def moment(at: float | None) -> str | None:
    return None if at is None else time.strftime("%F %T", time.localtime(at))


def run_time(of: JobInfo | AttemptInfo) -> str | None:
    return None if of.started_at is None else format_duration(max(0, (of.ended_at or time.time()) - of.started_at))


def tasks_of(job: JobInfo) -> str | None:
    if sum(job.counts.values()) == 1:
        return None
    return ", ".join(f"{count:,} {state}" for state, count in job.counts.items() if count)


def short(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def as_json_lines(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")
    decoders = {stderr: decoder("replace") for stderr in (False, True)}  # A character may span two chunks.
    for chunk in chunks:
        text = decoders[chunk.stderr].decode(chunk.data)
        yield msgspec.json.encode({"task": chunk.task, "stderr": chunk.stderr, "text": text}) + b"\n"
