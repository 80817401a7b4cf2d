"""sacct."""

import re
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from dibs.client import Client
from dibs.slurm import hostlist, jobs, values
from dibs.slurm.columns import clock, conversion, date, size, text, write
from dibs.slurm.parsing import Option, Parser, Refusal, Values
from dibs_shared.rows import Row

PARSER = Parser(
    "sacct",
    {
        "account": Option("A", values.words),
        "allocations": Option("X"),
        "allusers": Option("a"),
        "brief": Option("b"),
        "clusters": Option("M", values.clusters),
        "delimiter": Option("", str),
        "endtime": Option("E", values.moment),
        "format": Option("o", values.words, "SACCT_FORMAT", adds=True),
        "helpformat": Option("e"),
        "jobs": Option("j", jobs.ids, adds=True),
        "long": Option("l"),
        "name": Option("", values.words, adds=True),
        "nodelist": Option("N", hostlist.expand),
        "noheader": Option("n"),
        "parsable": Option("p"),
        "parsable2": Option("P"),
        "partition": Option("r", values.words),
        "starttime": Option("S", values.moment),
        "states": Option("s", jobs.states),
        "user": Option("u", jobs.users),
        "accounts": "account",
        "cluster": "clusters",
        "fields": "format",
        "uid": "user",
        **{name: Option(ignored="") for name in ("local", "noconvert")},
        "allclusters": Option("L", ignored=""),
        "duplicates": Option("D", ignored="`dibs show ID` lists a job's earlier attempts."),
        "truncate": Option("T", ignored="times are shown whole."),
        "units": Option("", str, ignored="each size carries its unit."),
        "json": Option(refused="Use `dibs ls --all --json`."),
        "yaml": Option(refused="Use `dibs ls --all --json`."),
        "qos": Option("q", refused="Select by --partition."),
    },
)


class Field(NamedTuple):
    width: int  # Below 0 for one that is aligned left.
    read: Callable[[Row], object]
    of_script: Callable[[Row], object] | None = None  # For the step `batch`, where that differs.
    is_slow: bool = False


def _blank(row: Row) -> str:
    return ""


def _state(row: Row) -> str:
    """Not "CANCELLED by 0", which Snakemake takes for a job that still runs."""
    return "CANCELLED" if row.reason == "cancelling" else jobs.state_of(row)


def _state_of_script(row: Row) -> str:
    return "CANCELLED" if row.reason in ("timeout", "signal", "evicted") else _state(row)


def _cpu_time(row: Row) -> str:
    seconds = row.cpu_seconds or 0
    return clock(int(seconds)) if seconds >= 3600 or not seconds else f"{int(seconds // 60):02}:{seconds % 60:06.3f}"


FIELDS = {
    "Account": Field(10, lambda row: jobs.note_of(row, "account"), is_slow=True),
    "AllocCPUS": Field(10, jobs.cpus_of),
    "AllocNodes": Field(10, attrgetter("ranks")),
    "AllocTRES": Field(10, jobs.resources_of),
    "Cluster": Field(10, lambda row: values.CLUSTER),
    "Comment": Field(14, lambda row: jobs.note_of(row, "comment"), _blank, is_slow=True),
    "CPUTime": Field(10, lambda row: clock(jobs.elapsed_of(row) * jobs.cpus_of(row))),
    "CPUTimeRAW": Field(10, lambda row: jobs.elapsed_of(row) * jobs.cpus_of(row)),
    "DerivedExitCode": Field(15, jobs.exit_of, _blank),
    "Elapsed": Field(10, lambda row: clock(jobs.elapsed_of(row))),
    "ElapsedRaw": Field(10, jobs.elapsed_of),
    "End": Field(19, lambda row: date(row.ended_at)),
    "ExitCode": Field(8, jobs.exit_of, lambda row: jobs.exit_of(row, is_script=True)),
    "JobID": Field(-12, jobs.id_of, lambda row: f"{jobs.id_of(row)}.batch"),
    "JobIDRaw": Field(-12, jobs.number_of, lambda row: f"{jobs.number_of(row)}.batch"),
    "JobName": Field(10, lambda row: text(row.name), lambda row: "batch"),
    "MaxRSS": Field(10, _blank, lambda row: f"{row.peak_mem >> 10}K" if row.peak_mem else ""),
    "MaxVMSize": Field(10, _blank),
    "NCPUS": Field(10, jobs.cpus_of),
    "NNodes": Field(8, attrgetter("ranks")),
    "NodeList": Field(15, lambda row: jobs.nodes_of(row) or "None assigned"),
    "NTasks": Field(8, _blank, lambda row: 1),
    "Partition": Field(10, attrgetter("queue"), _blank),
    "Priority": Field(10, attrgetter("priority"), _blank),
    "QOS": Field(10, lambda row: "normal", _blank),
    "Reason": Field(22, jobs.reason_of, _blank),
    "ReqCPUS": Field(8, jobs.cpus_of),
    "ReqMem": Field(10, lambda row: size(row.mem * row.ranks), _blank),
    "ReqNodes": Field(8, attrgetter("ranks")),
    "ReqTRES": Field(10, jobs.resources_of, _blank),
    "Restarts": Field(8, lambda row: row.attempt - 1, _blank),
    "Start": Field(19, lambda row: date(row.started_at, "None" if row.ended_at else "Unknown")),
    "State": Field(10, _state, _state_of_script),
    "Submit": Field(19, lambda row: date(row.submitted_at)),
    "Timelimit": Field(10, lambda row: clock(row.time), _blank),
    "TimelimitRaw": Field(12, lambda row: "UNLIMITED" if row.time is None else int(row.time // 60), _blank),
    "TotalCPU": Field(10, _cpu_time),
    "User": Field(9, attrgetter("user"), _blank),
    "WCKey": Field(10, lambda row: jobs.note_of(row, "wckey"), _blank, is_slow=True),
    "WorkDir": Field(20, jobs.folder_of, _blank, is_slow=True),
}
_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES"


def main(words: list[str]) -> int:
    given = PARSER.parse_alone(words)
    PARSER.note_ignored(given)
    if "helpformat" in given:
        print(*FIELDS, sep="\n")
        return 0
    named = (
        values.words(_BRIEF) * ("brief" in given) + values.words(_LONG) * ("long" in given) + given.get("format", [])
    )
    named = [name for word in named for name in (FIELDS if word.lower() == "all" else [word])]
    fields = [_field(word) for word in named or values.words(_USUAL)]
    rows = _select(Client(), given, any(field.is_slow for _, field in fields))
    if "allocations" in given:
        columns = [list(map(field.read, rows)) for _, field in fields]
    else:
        lines = [(row, is_script) for row in rows for is_script in ((False, True) if row.started_at else (False,))]
        readers = [(field.read, field.of_script or field.read) for _, field in fields]
        columns = [[read[is_script](row) for row, is_script in lines] for read in readers]
    _show(fields, columns, given)
    return 0


def _field(word: str) -> tuple[str, Field]:
    """As in Slurm, the start of a name will do."""
    if match := re.fullmatch(r"(\w{2,})(?:%(-?[0-9]{1,4}))?", word):
        for name, field in FIELDS.items():
            if name.lower().startswith(match[1].lower()):
                return name, field._replace(width=int(match[2] or 0) or field.width)
    raise Refusal(f"Invalid field requested: {word!r}. `sacct --helpformat` lists those that dibs has.")


def _select(client: Client, given: Values, particulars: bool) -> list[Row]:
    """With ids, all of time; with states, the present; else today."""
    wanted, until = given.get("jobs", []), given.get("endtime")
    since = given.get("starttime", 0 if wanted else values.moment("now" if "states" in given else "today"))
    if until is not None and until < since:
        raise Refusal("--endtime is before --starttime, which by default is midnight. Give both.")
    if not (wanted or given.keys() & {"user", "allusers"}) and not (me := client.me()).admin:
        given["user"] = [me.user]
    rows = jobs.narrow(jobs.find(client, jobs.query_for(client, given, since, particulars), wanted), given, _state)
    if until is not None:
        rows = [row for row in rows if row.submitted_at < until + 1]
    return sorted(rows, key=lambda row: (row.id, row.indices or []))


def _show(fields: list[tuple[str, Field]], columns: list[list[object]], given: Values) -> None:
    has_header = "noheader" not in given
    if given.keys() & {"parsable", "parsable2"}:
        between = given.get("delimiter", "|").replace("%", "%%")
        line = between.join(["%s"] * len(fields)) + between * ("parsable2" not in given)
        write(line, [[name] * has_header + column for (name, _), column in zip(fields, columns, strict=True)])
        return
    cut: list[list[object]] = []
    for (name, field), column in zip(fields, columns, strict=True):
        width = abs(field.width)
        cells = [cell if len(cell) <= width else f"{cell[: width - 1]}+" for cell in map(str, column)]
        cut.append([*[name, "-" * width] * has_header, *cells])
    write("".join(f"{conversion(abs(field.width), field.width > 0)} " for _, field in fields), cut)
