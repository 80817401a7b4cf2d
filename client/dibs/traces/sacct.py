"""Slurm's accounting, as `sacct --parsable2` prints it, with its header and whichever columns were asked for."""

import csv
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from dibs.traces.pool import Log, LoggedJob
from dibs_shared.errors import BadInput
from dibs_shared.options import read_count
from dibs_shared.units import count_of, parse_size

Value = TypeVar("Value")

_EXPORT = "Export with: sacct -a -X --parsable2 -S DATE -o JobID,User,Submit,Start,End,Timelimit,AllocTRES,State"
_SEPARATOR = "[|\t,;]"
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_TRES = ("alloctres", "reqtres")
_NEEDED = {
    "Submit": ("submit", "eligible"),
    "Elapsed, or Start and End": ("elapsedraw", "elapsed", "end"),
    "AllocCPUS or AllocTRES": (*_CPUS, *_TRES),
}
_NO_VALUE = ("", "unknown", "none", "unlimited", "partition_limit", "invalid")
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "PD", "R", "S")
# sacct does not quote, so these may hold the separator.
_FREE_TEXT = ("jobname", "submitline", "comment", "constraints", "workdir")


class _Row(dict[str, str]):
    def read(self, parse: Callable[[str], Value], *columns: str) -> Value | None:
        """From the first of the columns that has a value."""
        for column in columns:
            if (text := self.get(column, "")).lower() not in _NO_VALUE:
                try:
                    return parse(text)
                except (BadInput, ValueError) as error:
                    raise BadInput(f"{column} is {text[:60]!r}. {error}") from None
        return None


def is_header(line: str) -> bool:
    names = {name.strip(' "').lower() for name in re.split(_SEPARATOR, line.strip())}
    # A title may quote the command, and a comment in an SWF log may list its fields.
    is_prose = "sacct " in line or line.lstrip().startswith(";")
    return len(names) > 2 and not ({"jobid", "jobidraw", "submit"}.isdisjoint(names) or is_prose)


class _Header:
    def __init__(self, line: str) -> None:
        self._separator = "|" if "|" in line else re.findall(_SEPARATOR, line)[0]
        self._is_from_sacct = self._separator == "|" and '"' not in line  # Else a spreadsheet may have quoted it.
        self._names = [name.lower() for name in self._cells(line)]
        usable = {*self._names} - (set() if "start" in self._names else {"end"})
        for wanted, columns in _NEEDED.items():
            if usable.isdisjoint(columns):
                raise BadInput(f"the columns lack {wanted}. {_EXPORT}")

    def _cells(self, line: str) -> list[str]:
        try:
            cells = line.split("|") if self._is_from_sacct else next(csv.reader([line], delimiter=self._separator))
        except csv.Error as error:
            raise BadInput(f"{error}. Mend the row, or remove it.") from None
        return [cell.strip() for cell in cells]

    def is_like_a_row(self, line: str) -> bool:
        """A spreadsheet pads a title with empty cells, so only the filled ones count."""
        return sum(map(bool, self._cells(line))) > max(2, len(self._names) / 2)

    def row(self, line: str) -> _Row | None:
        """None for a blank line, a comment, or the header again."""
        names, cells = self._names, self._cells(line)
        if not any(cells) or line.startswith("#") or [cell.lower() for cell in cells] == names:
            return None
        extra, texts = len(cells) - len(names), [names.index(name) for name in _FREE_TEXT if name in names]
        if extra > 0 and texts and self._is_from_sacct:
            del cells[texts[0] : texts[0] + extra]
        elif extra:
            raise BadInput(
                f"it has {count_of(len(cells), 'field')}, not the header's {len(names)}. Mend it, or remove it."
            )
        return _Row(zip(names, cells, strict=True))


def read(path: str, lines: list[str]) -> Log:
    jobs: list[LoggedJob] = []
    unfinished, header_at = 0, next((number for number, line in enumerate(lines, 1) if is_header(line)), 0)
    if not (number := header_at):
        raise BadInput(f"{path} has no line of column names. {_EXPORT}")
    try:
        header = _Header(lines[header_at - 1])
        for number, line in enumerate(lines, 1):
            # Above the header is a title; or else rows, if the whole file has been sorted.
            row = header.row(line) if number > header_at or header.is_like_a_row(line) else None
            if not row or "." in (row.read(str, "jobid", "jobidraw") or ""):
                continue  # A step runs inside its job's allocation.
            if row.get("state", "").upper() in _UNFINISHED or row.get("end") == "Unknown":
                unfinished += 1
            else:
                jobs.append(_read_job(row, number))
    except BadInput as error:
        raise BadInput(f"{path}, line {number}: {error}") from None
    first = min((job.at for job in jobs), default=0)
    for job in jobs:
        job.at -= first
    return Log(jobs, unfinished=unfinished)


def _read_job(row: _Row, line: int) -> LoggedJob:
    at, start, end = row.read(_moment, "submit", "eligible"), row.read(_moment, "start"), row.read(_moment, "end")
    if at is None:
        raise BadInput("it has no Submit time. Mend the row, or remove it.")
    runs = row.read(read_count, "elapsedraw") or row.read(_seconds, "elapsed")
    if runs is None:
        runs = 0 if start is None or end is None else max(0, end - start)
    limit = row.read(_seconds, "timelimit") or 60 * (row.read(read_count, "timelimitraw") or 0)
    cpus, gpus, mem = row.read(_trackables, *_TRES) or (0, 0, 0)
    cpus = cpus or row.read(_count, *_CPUS) or 0
    nodes = row.read(_count, "nnodes", "allocnodes") or 1
    mem = mem or row.read(lambda text: _requested_mem(text, cpus, nodes), "reqmem") or 0
    name = row.read(str, "jobid", "jobidraw") or f"line{line}"
    number = int(digits[0]) if (digits := re.match(r"\d{1,18}", name)) else 0
    user = row.read(str, "user", "uid") or "unknown"
    return LoggedJob(at, number, name, user, runs, limit, cpus, line, gpus, mem, start)


def _moment(text: str) -> float:
    if text.isdecimal():
        return read_count(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise BadInput("Write it like 2026-03-01T14:05:00, or as seconds since 1970.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(?:(?:(\d{1,6})-)?(\d{1,6}):)?(\d\d?):(\d\d(?:\.\d+)?)", text)
    if not match:
        raise BadInput("Write it like 05:00, 01:30:00 or 2-00:00:00.")
    return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


def _count(text: str) -> int:
    """sacct shortens 2048 to 2K."""
    return parse_size(text) if text[-1] in "KM" else read_count(text)


def _mem(text: str) -> int:
    return parse_size(text + "M" * text[-1].isdecimal())


def _requested_mem(text: str, cpus: int, nodes: int) -> int:
    """Before Slurm 21.08 it ends in c, for each CPU, or in n, for each node."""
    return _mem(text.rstrip("cn?") or "0") * {"c": cpus, "n": nodes}.get(text[-1], 1)


def _trackables(text: str) -> tuple[int, int, int]:
    """CPUs, GPUs and memory, from `cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G`."""
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    if not all(name and amount for name, _, amount in pairs):
        raise BadInput("Write it like cpu=8,mem=64G,gres/gpu=2.")
    amounts = {name.strip(): amount for name, _, amount in pairs}
    by_type = sum(_count(amount) for name, amount in amounts.items() if name.startswith("gres/gpu:"))
    return (
        _count(amounts.get("cpu", "0")),
        _count(amounts.get("gres/gpu", "0")) or by_type,
        _mem(amounts.get("mem", "0")),
    )
