"""dibs's jobs as Slurm names them: ids, states, reasons, and the rows that ids select."""

import os
import re
import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from dibs.client import Client
from dibs.slurm import values
from dibs.slurm.columns import size
from dibs.slurm.hostlist import compress
from dibs.slurm.parsing import Refusal, Values
from dibs_shared.errors import BadInput
from dibs_shared.indices import parse_array
from dibs_shared.patterns import complete, facts, split_task_number, task_number
from dibs_shared.rows import Row, RowQuery
from dibs_shared.text import printable, to_wire

# For how long squeue and scontrol know a job that has ended.
MIN_JOB_AGE_SECONDS = 300
CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    # No job of dibs is ever in these, but filters may name them.
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "STOPPED": "ST",
    "SPECIAL_EXIT": "SE",
}
UNFINISHED = {"PENDING", "RUNNING", "COMPLETING"}
_STATES = {
    "pending": "PENDING",
    "held": "PENDING",
    "running": "RUNNING",
    "succeeded": "COMPLETED",
    "cancelled": "CANCELLED",
}
_FAILURES = {
    "timeout": "TIMEOUT",
    "oom": "OUT_OF_MEMORY",
    "node-lost": "NODE_FAIL",
    "evicted": "PREEMPTED",
    "dependency": "CANCELLED",
}
_WAITS = {
    "held": "JobHeldUser",
    "restored": "JobHeldAdmin",
    "dependency": "Dependency",
    "array-limit": "JobArrayTaskLimit",
    **dict.fromkeys(("share", "in-line", "reserved", "guarantee"), "Priority"),
    **dict.fromkeys(("node-silent", "drained", "no-nodes"), "ReqNodeNotAvail"),
    "starting": "None",
    "queue-cap": "PartitionResourceLimit",
}
_ENDS = {
    "exit": "NonZeroExitCode",
    "signal": "RaisedSignal",
    "timeout": "TimeLimit",
    "oom": "OutOfMemory",
    "start-failed": "JobLaunchFailure",
    "node-lost": "NodeDown",
    "dependency": "DependencyNeverSatisfied",
}
Wanted = tuple[int, list[range] | None]  # A job, and some of its indices or all.


def state_of(row: Row) -> str:
    if row.reason == "cancelling":
        return "COMPLETING"
    return _STATES.get(row.state) or _FAILURES.get(row.reason or "", "FAILED")


def reason_of(row: Row) -> str:
    if row.state in ("pending", "held"):
        return _WAITS.get(row.reason or "", "Resources")
    return _ENDS.get(row.reason or "", "None")


def exit_of(row: Row, is_script: bool = False) -> str:
    """The status and the signal. A job that was stopped has neither, though its script has."""
    code = row.exit_code or 0
    if row.reason == "oom":
        return "0:125"
    if row.reason in ("exit", "start-failed"):
        return f"{code or 1}:0"
    if row.reason != "signal" and not is_script:
        return "0:0"
    return f"0:{code - 128}" if code > 128 else f"{code}:0"


def states(text: str) -> list[str]:
    names = {code: name for name, code in CODES.items()} | {name: name for name in CODES}
    if unknown := [word for word in values.words(text.upper()) if word not in names and word != "ALL"]:
        raise BadInput(f"{unknown[0]!r} is not a job's state. Choose from: {', '.join(CODES)}.")
    return [name for word in values.words(text.upper()) for name in (CODES if word == "ALL" else [names[word]])]


def users(text: str) -> list[str]:
    import pwd

    try:
        return [pwd.getpwuid(int(word)).pw_name if values.is_number(word) else word for word in values.words(text)]
    except (KeyError, OverflowError):
        raise BadInput(f"{text!r} holds an id that no user has.") from None


def ids(text: str) -> list[Wanted]:
    """`12`, `12_3`, `12_[1-5,9]`, or a task's own number. What names a step is left out."""
    wanted: list[Wanted] = []
    for word in re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text):
        if not (match := re.fullmatch(r"([0-9]{1,27})(?:_(\*|[0-9]+|\[.+\]))?(?:\.\w+)?", word)):
            raise Refusal(f"Invalid job id {word!r}. Write it like 12, or 12_3 for a task of an array.")
        job, index = split_task_number(match[1])
        if match[2] not in (None, "*"):
            wanted.append((job, parse_array(values.array(match[2])).ranges))
        else:
            wanted.append((job, None if index is None else [range(index, index + 1)]))
    return wanted


def find(client: Client, query: RowQuery, wanted: list[Wanted]) -> list[Row]:
    rows = client.rows(replace(query, ids=list({job for job, _ in wanted})))
    whole, some = {job for job, indices in wanted if indices is None}, dict[int, list[range]]()
    for job, indices in wanted:
        if indices and job not in whole:
            some.setdefault(job, []).extend(indices)
    return [one for row in rows for one in (_among(row, some[row.id]) if row.id in some else [row])] if some else rows


def _among(row: Row, wanted: list[range]) -> list[Row]:
    found: set[int] = set()
    for first, last, step in row.indices or ():
        for other in wanted:
            fewer, more = sorted((range(first, last + 1, step), other), key=len)
            found.update(index for index in fewer if index in more)
    if not (found and row.indices):
        return []
    indices = [(run[0], run[-1], 1) for run in values.runs(sorted(found))]
    return [replace(row, indices=indices, has_last=row.has_last and row.indices[-1][1] in found)]


def recently() -> float:
    return time.time() - MIN_JOB_AGE_SECONDS


def indices_of(row: Row) -> list[int]:
    return [index for first, last, step in row.indices or () for index in range(first, last + 1, step)]


def one_by_one(rows: Iterable[Row]) -> list[Row]:
    split = []
    for row in rows:
        if not row.indices or is_one_task(row):
            split.append(row)
        else:
            last = row.indices[-1][1] if row.has_last else None
            split += [
                replace(row, indices=[(index, index, 1)], has_last=index == last, at_once=0)
                for index in indices_of(row)
            ]
    return split


def is_one_task(row: Row) -> bool:
    return not row.indices or row.indices[0][0] == row.indices[-1][1]


def tasks_of(row: Row) -> str:
    parts: list[str] = []
    for first, last, step in row.indices or ():
        if step > 1 and last - first < 10 * step:
            parts += map(str, range(first, last + 1, step))
        else:
            parts.append(str(first) if first == last else f"{first}-{last}" + f":{step}" * (step > 1))
    return ",".join(parts) + f"%{row.at_once}" * bool(row.at_once and row.started_at is None)


def id_of(row: Row) -> str:
    if not row.indices:
        return str(row.id)
    return f"{row.id}_{row.indices[0][0]}" if is_one_task(row) else f"{row.id}_[{tasks_of(row)}]"


def number_of(row: Row) -> int:
    return task_number(row.id, row.indices[0][0], row.has_last) if row.indices else row.id


def names_for_dibs(rows: Iterable[Row]) -> list[str]:
    return [name for row in rows for name in ([f"{row.id}.{index}" for index in indices_of(row)] or [str(row.id)])]


def note_of(row: Row, name: str, otherwise: str = "") -> str:
    return printable(row.particulars.notes.get(name, otherwise)) if row.particulars else otherwise


def elapsed_of(row: Row) -> int:
    return 0 if row.started_at is None else max(0, int((row.ended_at or time.time()) - row.started_at))


def nodes_of(row: Row) -> str:
    return compress(row.nodes.split(",")) if "," in row.nodes else row.nodes


def cpus_of(row: Row) -> int:
    return -int(-row.cpus * row.ranks // 1)


def due_of(row: Row) -> float | None:
    """When it ended, or else when its limit will end it."""
    return row.ended_at or (row.started_at + row.time if row.started_at and row.time else None)


def dependency_of(row: Row) -> str:
    kinds = {"succeeded": "afterok", "ended": "afterany"}
    waits = row.particulars.waits_for if row.particulars else ()
    return ",".join(f"{kinds.get(kind, 'afternotok')}:{job}(unfulfilled)" for job, kind in waits) or "(null)"


def command_of(row: Row) -> str:
    command = row.particulars.command if row.particulars else []
    return "(null)" if command in ([], ["wrap"], ["sbatch"]) else printable(" ".join(command))


def folder_of(row: Row) -> str:
    return printable(row.particulars.cwd) if row.particulars else ""


def files_of(row: Row) -> list[str]:
    """Its input, output and errors."""
    if not row.particulars:
        return []
    stdin, stdout, stderr = row.particulars.files
    index = row.indices[0][0] if row.indices else 0
    known = facts(row.id, index, row.has_last, row.attempt, row.nodes.partition(",")[0] or "%N")
    patterns = stdin or os.devnull, stdout, stderr or stdout
    return [pattern and printable(os.path.join(row.particulars.cwd, complete(pattern, known))) for pattern in patterns]


def resources_of(row: Row) -> str:
    memory, gpus = (
        f",mem={size(row.mem * row.ranks)}" * bool(row.mem),
        f",gres/gpu={row.gpus * row.ranks:g}" * bool(row.gpus),
    )
    return f"cpu={cpus_of(row)}{memory},node={row.ranks}{gpus}"


def narrow(rows: list[Row], given: Values, state: Callable[[Row], str] = state_of) -> list[Row]:
    """By the filters that the coordinator does not apply."""
    if states := set(given.get("states", ())):
        rows = [row for row in rows if state(row) in states]
    if accounts := set(given.get("account", ())):
        rows = [row for row in rows if note_of(row, "account") in accounts]
    if nodes := set(given.get("nodelist", ())):
        rows = [row for row in rows if not nodes.isdisjoint(row.nodes.split(","))]
    return rows


def query_for(client: Client, given: Values, ended_since: float | None, particulars: bool = False) -> RowQuery:
    return RowQuery(
        users=[client.me().user] if "me" in given else given.get("user", []),
        queues=given.get("partition", []),
        names=list(map(to_wire, given.get("name", []))),
        ended_since=ended_since,
        particulars=particulars or "account" in given,
    )
