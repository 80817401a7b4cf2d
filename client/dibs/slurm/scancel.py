"""scancel."""

import re
import signal

from dibs.client import Client
from dibs.slurm import hostlist, jobs, values
from dibs.slurm.parsing import Option, Parser, Refusal, Values
from dibs.slurm.request import STEP_PROCESS
from dibs_shared.rows import Row

PARSER = Parser(
    "scancel",
    {
        "account": Option("A", values.words, "SCANCEL_ACCOUNT"),
        "batch": Option("b"),
        "clusters": Option("M", values.clusters),
        "full": Option("f"),
        "me": Option(),
        "name": Option("n", lambda name: [name], "SCANCEL_NAME"),
        "nodelist": Option("w", hostlist.expand),
        "partition": Option("p", values.words, "SCANCEL_PARTITION"),
        "signal": Option("s", values.signal_name),
        "states": Option("t", jobs.states, "SCANCEL_STATE"),
        "user": Option("u", jobs.users, "SCANCEL_USER"),
        "cluster": "clusters",
        "jobname": "name",
        "ctld": Option(ignored=""),
        "hurry": Option("H", ignored=""),
        "quiet": Option("Q", ignored=""),
        "interactive": Option("i", refused="Check with squeue first."),
        "qos": Option("q", refused="Select by --partition."),
        "reservation": Option("R", refused="Select by --partition."),
        "wckey": Option(refused="Select by --name."),
    },
)
_FILTERS = {"account", "me", "name", "nodelist", "partition", "states", "user"}


def main(words: list[str]) -> int:
    typed, named = PARSER.parse_mixed(words)
    given = PARSER.from_variables() | typed
    if any(re.search(r"\.\w", word) for word in named):
        raise Refusal("A step cannot be named in dibs. `scancel --signal=TERM ID` stops all the steps of a job.")
    wanted = jobs.ids(",".join(named))
    # An empty variable in a script must not come to mean every job.
    if (named and not wanted) or not all(given[name] for name in given.keys() & _FILTERS):
        raise Refusal("An id or a filter is empty. Nothing was cancelled.")
    if not (wanted or given.keys() & _FILTERS):
        raise Refusal("No job identification provided")
    client = Client()
    if not (wanted or given.keys() & {"user", "me"} or client.me().admin):
        given["me"] = True
    found = jobs.find(client, jobs.query_for(client, given, None), wanted)
    rows = jobs.narrow(found, given)
    if given.get("signal", "KILL") != "KILL":
        _signal(client, rows, given)
    elif rows:
        chosen = set(map(id, rows))
        in_part = {row.id for row in found if id(row) not in chosen} | {job for job, some in wanted if some}
        in_part -= {job for job, some in wanted if not some and not given.keys() & {"states", "nodelist"}}
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It may be one of the job's own processes.
        client.cancel(
            [*{row.id for row in rows} - in_part, *jobs.names_for_dibs(row for row in rows if row.id in in_part)]
        )
        if "signal" in given:
            _signal(client, rows, given | {"full": True})
    return 0


def _signal(client: Client, rows: list[Row], given: Values) -> None:
    to = "all" if "full" in given else "command" if "batch" in given else STEP_PROCESS
    if to == STEP_PROCESS and given["signal"] in ("STOP", "TSTP"):
        raise Refusal(f"--signal={given['signal']} for steps alone is not supported by dibs. Add --full.")
    for name in jobs.names_for_dibs(row for row in rows if row.state == "running"):
        client.send_signal(name, given["signal"], to)
