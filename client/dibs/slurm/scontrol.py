"""scontrol."""

import os
import pwd
import signal
from collections.abc import Callable
from contextlib import suppress

from dibs.client import Client
from dibs.slurm import hostlist, jobs, partitions, values
from dibs.slurm.columns import clock, date, size, text
from dibs.slurm.parsing import SLURM_VERSION, Option, Parser, Refusal
from dibs.slurm.request import KILL_WAIT_SECONDS
from dibs_shared.indices import MAX_TASKS
from dibs_shared.rows import Row, RowQuery
from dibs_shared.units import parse_duration

PARSER = Parser(
    "scontrol",
    {
        "clusters": Option("M", values.clusters),
        "oneliner": Option("o"),
        "all": Option("a", ignored=""),
        "details": Option("d", ignored=""),
        "quiet": Option("Q", ignored=""),
        "json": Option(refused="Use `dibs show ID --json`."),
    },
)
Record = list[str]


def main(words: list[str]) -> int:
    given, rest = PARSER.parse_mixed(words)
    verb, *arguments = rest or [""]
    if verb.lower() in _CHANGES:
        _change(_CHANGES[verb.lower()], arguments)
        return 0
    if verb.lower() in ("", "show") and not arguments:
        raise Refusal("Say what to do, as in: scontrol show job 12")
    if verb.lower() != "show":
        fix = "`dibs update` changes a job, and `dibs node` a node." if verb == "update" else ""
        raise Refusal(f"{verb!r} is not supported by dibs. It has: show, {', '.join(_CHANGES)}. {fix}".strip())
    what, _, name = arguments[0].partition("=")
    name = name or " ".join(arguments[1:])
    kinds = [kind for kind in (*_RECORDS, *_LINES) if len(what) > 2 and kind.startswith(what.lower())]
    if not kinds:
        raise Refusal(f"show {what} is not supported by dibs. It shows: {', '.join((*_RECORDS, *_LINES))}.")
    if kinds[0] in _LINES:
        print(*_LINES[kinds[0]](name), sep="\n")
        return 0
    for record in _RECORDS[kinds[0]](name):
        print(" ".join(record) if "oneliner" in given else "\n   ".join(record) + "\n")
    return 0


def _hold(client: Client, rows: list[Row]) -> None:
    client.hold({row.id for row in rows if row.state == "pending"})
    for job in sorted({row.id for row in rows} - {row.id for row in rows if row.state != "running"}):
        PARSER.note(f"Job {job} is running, so it is not held, and after a requeue it would start again.")


def _release(client: Client, rows: list[Row]) -> None:
    client.release({row.id for row in rows})


def _requeue(client: Client, rows: list[Row]) -> None:
    for row in rows:
        if row.particulars and row.particulars.once:
            raise Refusal(f"Requested operation is presently disabled for job {row.id}: it has --no-requeue.")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It may be one of the job's own processes.
    client.requeue(jobs.names_for_dibs(row for row in rows if row.state not in ("pending", "held")))


_CHANGES = {"hold": _hold, "uhold": _hold, "release": _release, "requeue": _requeue}


def _change(change: Callable[[Client, list[Row]], None], arguments: list[str]) -> None:
    wanted = jobs.ids(",".join(word.lower().removeprefix("jobid=").removeprefix("job=") for word in arguments))
    if any("." in word for word in arguments):
        raise Refusal("A step cannot be held or requeued. Name the job, or a task of an array as in 12_3.")
    if not wanted:
        raise Refusal("Name a job, as in: scontrol hold 12")
    if change is not _requeue and any(some for _, some in wanted):
        raise Refusal("A hold on some tasks of an array is not supported by dibs. Name the whole array.")
    client = Client()
    rows = jobs.find(client, RowQuery(ended_since=0 if change is _requeue else None, particulars=True), wanted)
    change(client, rows)
    if missing := {job for job, _ in wanted} - {row.id for row in rows}:
        raise Refusal(
            f"Invalid job id specified: job {min(missing)} is unknown{', or has ended' * (change is not _requeue)}."
        )


def _jobs(name: str) -> list[Record]:
    wanted = jobs.ids(name)
    rows = jobs.find(Client(), RowQuery(ended_since=0 if wanted else jobs.recently(), particulars=True), wanted)
    if wanted and not rows:
        raise Refusal("slurm_load_jobs error: Invalid job id specified", is_bare=True)
    return list(map(_job, rows)) or [["No jobs in the system"]]


def _job(row: Row) -> Record:
    uid: object = "N/A"
    with suppress(KeyError):
        uid = pwd.getpwnam(row.user).pw_uid
    array = f" ArrayJobId={row.id} ArrayTaskId={jobs.tasks_of(row)}" * bool(row.indices)
    stdin, stdout, stderr = jobs.files_of(row)
    return [
        f"JobId={jobs.number_of(row) if jobs.is_one_task(row) else row.id}{array} JobName={text(row.name)}",
        f"UserId={row.user}({uid})",
        f"Priority={row.priority} Nice={-row.priority} Account={jobs.note_of(row, 'account', '(null)')} QOS=normal",
        f"JobState={jobs.state_of(row)} Reason={jobs.reason_of(row)} Dependency={jobs.dependency_of(row)}",
        f"Requeue={int(not (row.particulars and row.particulars.once))} Restarts={row.attempt - 1} "
        f"BatchFlag={int(bool(stdout))} ExitCode={jobs.exit_of(row)}",
        f"RunTime={clock(jobs.elapsed_of(row))} TimeLimit={clock(row.time)}",
        f"SubmitTime={date(row.submitted_at)}",
        f"StartTime={date(row.started_at)} EndTime={date(jobs.due_of(row))}",
        f"Partition={row.queue}",
        f"NodeList={jobs.nodes_of(row) or '(null)'}",
        *([f"BatchHost={row.nodes.partition(',')[0]}"] if row.nodes else []),
        f"NumNodes={row.ranks} NumCPUs={jobs.cpus_of(row)} NumTasks={jobs.note_of(row, 'tasks', str(row.ranks))} "
        f"CPUs/Task={jobs.note_of(row, 'cpus-per-task', f'{row.cpus:g}')}",
        f"TRES={jobs.resources_of(row)}",
        f"MinMemoryNode={size(row.mem)}",
        f"Command={jobs.command_of(row)}",
        f"WorkDir={jobs.folder_of(row)}",
        *([f"Comment={comment}"] if (comment := jobs.note_of(row, "comment")) else []),
        f"StdErr={stderr}",
        f"StdIn={stdin}",
        f"StdOut={stdout}",
    ]


def _partitions(name: str) -> list[Record]:
    client = Client()
    queues = [queue for queue in partitions.of(client) if name in ("", queue.name)]
    if not queues:
        print(f"Partition {name} not found")
        raise Refusal("", is_bare=True)
    nodes = sorted(client.nodes(), key=lambda node: hostlist.natural_order(node.name))
    cpus, memory, gpus = (sum(getattr(node, amount) for node in nodes) for amount in ("cpus", "mem", "gpus"))
    return [
        [
            f"PartitionName={queue.name}",
            f"Default={'YES' if queue.name == partitions.DEFAULT else 'NO'}",
            f"DefaultTime={clock(parse_duration(queue.default_time)) if queue.default_time else 'NONE'}",
            f"MaxNodes=UNLIMITED MaxTime={clock(partitions.limit_of(queue))}",
            f"Nodes={hostlist.compress([node.name for node in nodes]) or '(null)'}",
            f"PriorityTier={queue.priority}",
            f"State={'UP' if queue.state == 'open' else 'DRAIN'} TotalCPUs={cpus} TotalNodes={len(nodes)}",
            f"TRES=cpu={cpus},mem={memory >> 20}M,node={len(nodes)}" + f",gres/gpu={gpus}" * bool(gpus),
        ]
        for queue in queues
    ]


def _config(name: str) -> list[str]:
    settings = {
        "ClusterName": values.CLUSTER,
        "JobRequeue": 1,
        "KillWait": f"{KILL_WAIT_SECONDS} sec",
        "MaxArraySize": MAX_TASKS,
        "MinJobAge": f"{jobs.MIN_JOB_AGE_SECONDS} sec",
        "MpiDefault": "none",
        "PreemptMode": "REQUEUE",
        "SLURM_VERSION": SLURM_VERSION,
    }
    return [f"{key:<23} = {value}" for key, value in settings.items()]


def _hostnames(name: str) -> list[str]:
    if not (
        hosts := hostlist.expand(name or os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", ""))
    ):
        raise Refusal("host list is empty")
    return hosts


_RECORDS = {"jobs": _jobs, "jobid": _jobs, "partitions": _partitions}
_LINES: dict[str, Callable[[str], list[str]]] = {
    "config": _config,
    "hostnames": _hostnames,
    "hostlist": lambda name: [hostlist.compress(_hostnames(name))],
}
