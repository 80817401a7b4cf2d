"""squeue."""

import time
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from dibs.client import Client
from dibs.slurm import hostlist, jobs, values
from dibs.slurm.columns import Field, Table, clock, date, size, text
from dibs.slurm.parsing import Option, Parser, Refusal, Values
from dibs_shared.rows import Row, RowQuery

PARSER = Parser(
    "squeue",
    {
        "account": Option("A", values.words, "SQUEUE_ACCOUNT"),
        "array": Option("r", None, "SQUEUE_ARRAY"),
        "clusters": Option("M", values.clusters),
        "format": Option("o", str, "SQUEUE_FORMAT"),
        "Format": Option("O", str, "SQUEUE_FORMAT2"),
        "jobs": Option("j", jobs.ids),
        "long": Option("l"),
        "me": Option(),
        "name": Option("n", values.words, "SQUEUE_NAMES"),
        "nodelist": Option("w", hostlist.expand),
        "noheader": Option("h"),
        "partition": Option("p", values.words, "SQUEUE_PARTITION"),
        "sort": Option("S", values.words, "SQUEUE_SORT"),
        "states": Option("t", jobs.states, "SQUEUE_STATES"),
        "user": Option("u", jobs.users, "SQUEUE_USERS"),
        "cluster": "clusters",
        "users": "user",
        **{name: Option(ignored="") for name in ("hide", "local", "noconvert", "only-job-state", "array-unique")},
        "all": Option("a", ignored=""),
        "iterate": Option("i", refused="Use watch, or `dibs top`."),
        "json": Option(refused="Use `dibs ls --json`."),
        "yaml": Option(refused="Use `dibs ls --json`."),
        "qos": Option("q", refused="Select by --partition."),
        "reservation": Option("R", refused="Select by --partition."),
        "start": Option(refused="`dibs why ID` says when a job should start."),
        "steps": Option("s", refused="It keeps no record of steps."),
    },
)


def _where_or_why(row: Row) -> str:
    return jobs.nodes_of(row) if row.nodes and row.state != "failed" else f"({jobs.reason_of(row)})"


def _time_left(row: Row) -> str:
    return clock(row.time and max(0, row.time - jobs.elapsed_of(row)), True)


FIELDS: dict[str, Field[Row]] = {
    "jobarrayid": Field("i", "JOBID", jobs.id_of),
    "jobid": Field("A", "JOBID", jobs.number_of),
    "arrayjobid": Field("F", "ARRAY_JOB_ID", attrgetter("id")),
    "arraytaskid": Field("K", "ARRAY_TASK_ID", lambda row: jobs.tasks_of(row) or "N/A"),
    "partition": Field("P", "PARTITION", attrgetter("queue")),
    "name": Field("j", "NAME", lambda row: text(row.name)),
    "username": Field("u", "USER", attrgetter("user")),
    "statecompact": Field("t", "ST", lambda row: jobs.CODES[jobs.state_of(row)]),
    "state": Field("T", "STATE", jobs.state_of),
    "timeused": Field("M", "TIME", lambda row: clock(jobs.elapsed_of(row), True)),
    "timelimit": Field("l", "TIME_LIMIT", lambda row: clock(row.time, True)),
    "timeleft": Field("L", "TIME_LEFT", _time_left),
    "numnodes": Field("D", "NODES", attrgetter("ranks")),
    "numcpus": Field("C", "CPUS", jobs.cpus_of),
    "mincpus": Field("c", "MIN_CPUS", lambda row: jobs.cpus_of(row) // row.ranks),
    "minmemory": Field("m", "MIN_MEMORY", lambda row: size(row.mem)),
    "tres-per-node": Field("b", "TRES_PER_NODE", lambda row: f"gres:gpu:{row.gpus:g}" if row.gpus else "N/A"),
    "tres-alloc": Field("", "TRES_ALLOC", jobs.resources_of),
    "nodelist": Field("N", "NODELIST", jobs.nodes_of),
    "batchhost": Field("B", "EXEC_HOST", lambda row: row.nodes.partition(",")[0] or "n/a"),
    "reason": Field("r", "REASON", jobs.reason_of),
    "reasonlist": Field("R", "NODELIST(REASON)", _where_or_why),
    "submittime": Field("V", "SUBMIT_TIME", lambda row: date(row.submitted_at)),
    "starttime": Field("S", "START_TIME", lambda row: date(row.started_at, "N/A")),
    "endtime": Field("e", "END_TIME", lambda row: date(jobs.due_of(row), "N/A")),
    "prioritylong": Field("Q", "PRIORITY", attrgetter("priority")),
    "priority": Field("p", "PRIORITY", attrgetter("priority")),
    "nice": Field("y", "NICE", lambda row: -row.priority),
    "qos": Field("q", "QOS", lambda row: "normal"),
    "restartcnt": Field("", "RESTART_COUNT", lambda row: row.attempt - 1),
    "cluster": Field("", "CLUSTER", lambda row: values.CLUSTER),
    "account": Field("a", "ACCOUNT", lambda row: jobs.note_of(row, "account", "(null)"), is_slow=True),
    "comment": Field("k", "COMMENT", lambda row: jobs.note_of(row, "comment", "(null)"), is_slow=True),
    "wckey": Field("w", "WCKEY", lambda row: jobs.note_of(row, "wckey", "(null)"), is_slow=True),
    "numtasks": Field("", "TASKS", lambda row: jobs.note_of(row, "tasks", str(row.ranks)), is_slow=True),
    "command": Field("o", "COMMAND", jobs.command_of, is_slow=True),
    "dependency": Field("E", "DEPENDENCY", jobs.dependency_of, is_slow=True),
    "workdir": Field("Z", "WORK_DIR", jobs.folder_of, is_slow=True),
    "stdout": Field("", "STDOUT", lambda row: jobs.files_of(row)[1], is_slow=True),
    "stderr": Field("", "STDERR", lambda row: jobs.files_of(row)[2], is_slow=True),
}
_SHORT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
# Where the text would sort wrongly.
_SORT_KEYS: dict[str, Callable[[Row], Any]] = {
    "jobarrayid": lambda row: (row.id, row.indices or []),
    "timeused": jobs.elapsed_of,
    "timelimit": lambda row: row.time or float("inf"),
    "timeleft": lambda row: (row.time or float("inf")) - jobs.elapsed_of(row),
    "minmemory": attrgetter("mem"),
}


def main(words: list[str]) -> int:
    given, client = PARSER.parse_alone(words), Client()
    table = Table(FIELDS, given, _LONG if "long" in given else _SHORT)
    order = [(table.field_for(key.lstrip("+-")), key.startswith("-")) for key in given.get("sort", ("P", "t", "-p"))]
    is_slow = any(field.is_slow for field in (*table.fields, *(FIELDS[name] for name, _ in order)))
    rows = _select(client, given, is_slow)
    rows = jobs.one_by_one(rows) if "array" in given else rows
    for name, is_falling in reversed(order):
        rows.sort(key=_SORT_KEYS.get(name, FIELDS[name].read), reverse=is_falling)
    if "long" in given and "noheader" not in given:
        print(time.ctime())
    table.show(rows, "noheader" not in given)
    return 0


def _select(client: Client, given: Values, particulars: bool) -> list[Row]:
    states, wanted = set(given.get("states", ())), given.get("jobs", [])
    query = jobs.query_for(client, given, jobs.recently() if states - jobs.UNFINISHED else None, particulars)
    rows = jobs.find(client, query, wanted)
    if not rows and len(wanted) == 1 and not client.rows(RowQuery(ids=[wanted[0][0]], ended_since=0)):
        raise Refusal("slurm_load_jobs error: Invalid job id specified", is_bare=True)
    return jobs.narrow(rows, given)
