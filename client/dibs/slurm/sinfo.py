"""sinfo."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from dibs.client import Client
from dibs.slurm import hostlist, partitions, values
from dibs.slurm.columns import Field, Table, clock, text
from dibs.slurm.parsing import Option, Parser, Values
from dibs_shared.api import NodeInfo, QueueInfo

PARSER = Parser(
    "sinfo",
    {
        "clusters": Option("M", values.clusters),
        "exact": Option("e"),
        "format": Option("o", str, "SINFO_FORMAT"),
        "Format": Option("O", str),
        "list-reasons": Option("R"),
        "long": Option("l"),
        "Node": Option("N"),
        "nodes": Option("n", hostlist.expand),
        "noheader": Option("h"),
        "partition": Option("p", values.words, "SINFO_PARTITION"),
        "responding": Option("r"),
        "dead": Option("d"),
        "states": Option("t", lambda text: values.words(text.lower())),
        "summarize": Option("s"),
        "cluster": "clusters",
        **{name: Option(ignored="") for name in ("hide", "local", "noconvert")},
        "all": Option("a", ignored=""),
        "sort": Option("S", str, ignored="the order is by partition, or with --Node by node."),
        "iterate": Option("i", refused="Use watch, or `dibs top`."),
        "json": Option(refused="Use `dibs nodes --json`."),
        "yaml": Option(refused="Use `dibs nodes --json`."),
        "reservation": Option("T", refused="It has no reservations."),
    },
)
_SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng"}


class Group(NamedTuple):
    queue: QueueInfo
    nodes: list[NodeInfo]


def _least(read: Callable[[NodeInfo], int]) -> Callable[[Group], str]:
    def show(group: Group) -> str:
        amounts = set(map(read, group.nodes))
        return f"{min(amounts, default=0)}{'+' * (len(amounts) > 1)}"

    return show


def _first(read: Callable[[NodeInfo], str]) -> Callable[[Group], str]:
    return lambda group: read(group.nodes[0]) if group.nodes else "n/a"


def _counts(group: Group, of_cpus: bool) -> list[int]:
    """Allocated, idle, other and total."""
    total = sum(node.cpus if of_cpus else 1 for node in group.nodes)
    taken = [min(node.cpus, math.ceil(node.cpus_requested)) if of_cpus else bool(node.tasks) for node in group.nodes]
    pairs = zip(group.nodes, taken, strict=True)
    idle = sum((node.cpus if of_cpus else 1) - busy for node, busy in pairs if node.state == "up")
    return [sum(taken), idle, total - sum(taken) - idle, total]


def _gres(node: NodeInfo) -> str:
    return (
        ",".join(f"{name}:{count:g}" for name, count in ({"gpu": node.gpus} | node.resources).items() if count)
        or "(null)"
    )


def _features(node: NodeInfo) -> str:
    return ",".join(key if value == "true" else f"{key}={value}" for key, value in node.labels.items()) or "(null)"


def _names(group: Group) -> str:
    return hostlist.compress([node.name for node in group.nodes])


_OF_QUEUES: dict[str, Field[Group]] = {
    "partition": Field(
        "P", "PARTITION", lambda group: group.queue.name + "*" * (group.queue.name == partitions.DEFAULT)
    ),
    "partitionname": Field("R", "PARTITION", lambda group: group.queue.name),
    "available": Field("a", "AVAIL", lambda group: "up" if group.queue.state == "open" else "drain"),
    "time": Field("l", "TIMELIMIT", lambda group: clock(partitions.limit_of(group.queue), True, "infinite")),
}
# Nodes that differ in one of these get lines of their own; in one of the next, only with --exact.
_OF_NODES: dict[str, Field[Group]] = {
    "statelong": Field("T", "STATE", _first(partitions.state_of)),
    "statecompact": Field(
        "t", "STATE", _first(lambda node: _SHORT_STATES.get(state := partitions.state_of(node), state))
    ),
    "gres": Field("G", "GRES", _first(_gres)),
    "features": Field("f", "AVAIL_FEATURES", _first(_features)),
    "features_act": Field("b", "ACTIVE_FEATURES", _first(_features)),
    "reason": Field("E", "REASON", _first(lambda node: text(node.reason or "none"))),
    "nodehost": Field("n", "HOSTNAMES", _first(lambda node: node.name)),
    "nodeaddr": Field("o", "NODE_ADDR", _first(lambda node: node.address)),
    "cpusload": Field("O", "CPU_LOAD", _first(lambda node: f"{node.cpus_used or 0:.2f}")),
}
_SIZES: dict[str, Field[Group]] = {
    "cpus": Field("c", "CPUS", _least(lambda node: node.cpus)),
    "memory": Field("m", "MEMORY", _least(lambda node: node.mem >> 20)),
    "freemem": Field("e", "FREE_MEM", _least(lambda node: (node.mem_available or 0) >> 20)),
    "allocmem": Field("", "ALLOCMEM", _least(lambda node: node.mem_requested >> 20)),
    "disk": Field("d", "TMP_DISK", _least(lambda node: node.disk >> 20)),
    "sockets": Field("X", "SOCKETS", _least(lambda node: node.sockets)),
}
_TOTALS: dict[str, Field[Group]] = {
    "nodes": Field("D", "NODES", lambda group: len(group.nodes)),
    "nodelist": Field("N", "NODELIST", _names),
    "nodeai": Field("A", "NODES(A/I)", lambda group: "/".join(map(str, _counts(group, False)[:2]))),
    "nodeaiot": Field("F", "NODES(A/I/O/T)", lambda group: "/".join(map(str, _counts(group, False)))),
    "cpusstate": Field("C", "CPUS(A/I/O/T)", lambda group: "/".join(map(str, _counts(group, True)))),
}
FIELDS = _OF_QUEUES | _OF_NODES | _SIZES | _TOTALS


def _usual_format(given: Values) -> str:
    if "list-reasons" in given:
        return "%20E %N"
    if "Node" in given:
        return "%#N %.6D %#P %.11T %.4c %.6m %.8d %.8f %20E" if "long" in given else "%#N  %.6D %.9P %6t"
    return (
        "%#P %.5a %.10l %.16F %N"
        if "summarize" in given
        else f"%#P %.5a %.10l %.6D {'%.11T' if 'long' in given else '%.6t'} %N"
    )


def main(words: list[str]) -> int:
    given, client = PARSER.parse_alone(words), Client()
    PARSER.note_ignored(given)
    table = Table(FIELDS, given, _usual_format(given))
    queues = [queue for queue in partitions.of(client) if queue.name in given.get("partition", [queue.name])]
    nodes = sorted(
        (node for node in client.nodes() if _is_wanted(node, given)), key=lambda node: hostlist.natural_order(node.name)
    )
    telling = _OF_QUEUES | _OF_NODES | (_SIZES if "exact" in given else {})
    readers = [FIELDS[cell.field].read for cell in table.cells if cell.field in telling]
    if "Node" in given:
        groups = [Group(queue, [node]) for node in nodes for queue in queues]
    else:
        alike: dict[tuple[object, ...], tuple[QueueInfo, dict[str, NodeInfo]]] = {}
        for queue in queues:
            for node in nodes:
                alike.setdefault(tuple(read(Group(queue, [node])) for read in readers), (queue, {}))[1][node.name] = (
                    node
                )
        groups = [Group(queue, list(members.values())) for queue, members in alike.values()]
        groups = groups or [Group(queue, []) for queue in queues if "list-reasons" not in given]
    if "long" in given and "noheader" not in given:
        print(time.ctime())
    table.show(groups, "noheader" not in given)
    return 0


def _is_wanted(node: NodeInfo, given: Values) -> bool:
    state, is_silent = partitions.state_of(node).rstrip("*"), node.state == "silent"
    names = {"all", state, _SHORT_STATES.get(state), "drain" * state.startswith("drain"), "alloc" * (state == "mixed")}
    return (
        node.name in given.get("nodes", [node.name])
        and not names.isdisjoint(given.get("states", ["all"]))
        and not ("responding" in given and is_silent)
        and not ("dead" in given and not is_silent)
        and not ("list-reasons" in given and node.state == "up")
    )
