"""`dibs nodes`, `dibs node` and `dibs top`."""

import itertools
import shutil
import sys
import time

import click

from dibs.cli import display
from dibs.cli.params import params_for
from dibs.cli.verbs import add_verb
from dibs.client import Client
from dibs_shared import VERSION
from dibs_shared.api import GpuInfo, NodeInfo, NumaInfo, RunningTask
from dibs_shared.settings import NODE_CHANGES
from dibs_shared.units import count_of, format_duration, format_size

_REFRESH_SECONDS = 2


@click.command()
@display.json_option
def nodes(as_json: bool) -> None:
    """List the nodes: what is requested of each, and how limits are enforced there.

    \b
    Example:
      dibs nodes --json
    """
    found = Client().nodes()
    if as_json:
        display.print_json(found)
        return
    _print_nodes(found)


def _print_nodes(nodes: list[NodeInfo]) -> None:
    header = (
        "NAME",
        "STATE",
        "TASKS",
        "CPUS",
        "CPUS USED",
        "MEM",
        "MEM FREE",
        "GPUS",
        "DISK FREE",
        "ENFORCEMENT",
        "NOTE",
    )
    display.print_table(header, map(_node_row, nodes))


def _node_row(node: NodeInfo) -> tuple[object, ...]:
    mem_free, disk_free = (None if size is None else format_size(size) for size in (node.mem_available, node.disk_free))
    notes = [node.reason, *(f"GPU {number} is {card.barred}" for number, card in enumerate(node.cards) if card.barred)]
    notes += [f"{count_of(len(node.strays), 'task')} that the store does not know"] * bool(node.strays)
    notes += [f"runs dibs {node.version}"] * (node.version not in (None, VERSION))
    return (
        *(node.name, node.state, node.tasks, f"{node.cpus_requested:g}/{node.cpus}", node.cpus_used),
        *(f"{format_size(node.mem_requested)}/{format_size(node.mem)}", mem_free),
        f"{node.gpus_requested:g}/{node.gpus}" if node.gpus else None,
        *(disk_free, node.enforcement, "; ".join(filter(None, notes))),
    )


@click.group()
def node() -> None:
    """Look at one node, or change it.

    \b
    Example:
      dibs node show gpu-1
    """


@node.command("show")
@click.argument("name")
@display.json_option
def show_node(name: str, as_json: bool) -> None:
    """Show a node.

    \b
    Example:
      dibs node show gpu-1
    """
    found = (client := Client()).node(name)
    if as_json:
        display.print_json(found)
        return
    display.print_fields(
        {
            "node": found.name,
            "state": found.state + (f" ({found.reason})" if found.reason else ""),
            "address": found.address,
            "version": found.version,
            "enforcement": found.enforcement,
            "tasks": found.tasks,
            "running": display.short(" ".join(_running_on(client, name)), 2000) if found.tasks else None,
            "unknown tasks": ", ".join(
                f"job {one.job} of {one.user} ({count_of(one.cpus, 'CPU')})" for one in found.strays
            ),
            "cpus": f"{found.cpus_requested:g} requested of {found.cpus}, on {count_of(found.sockets, 'socket')}",
            "cpus used": found.cpus_used and f"{found.cpus_used:g}, {found.cpus_used_outside:g} of it outside dibs",
            "mem": f"{format_size(found.mem_requested)} requested of {format_size(found.mem)}",
            "mem free": found.mem_available and format_size(found.mem_available),
            "disk": f"{format_size(found.disk_requested)} requested of {format_size(found.disk)}",
            "addresses": found.addresses or None,
            "labels": ",".join(f"{key}={value}" for key, value in found.labels.items()),
            "taints": ",".join(found.taints),
            "resources": display.amounts(found.resources),
        }
    )
    print()
    header = "NUMA", "CORES", "CPUS", "PINNED", "MEM", "BOUND", "MEM USED", "% BUSY, BY CPU"
    display.print_table(header, (_numa_row(numa, found.cpu_percent) for numa in found.numa))
    if found.cards:
        print()
        display.print_table(("GPU", "MODEL", "NUMA", "REQUESTED", "% BUSY", "MEM", "NOTE"), map(_card_row, found.cards))


def _running_on(client: Client, node: str) -> list[str]:
    return [_id_of(one) for one in client.running_tasks() if one.node == node]


def _id_of(task: RunningTask) -> str:
    return str(task.job) if task.task is None else f"{task.job}.{task.task}"


def _numa_row(numa: NumaInfo, percent: dict[int, int]) -> tuple[object, ...]:
    cpus = sorted(cpu for core in numa.cores for cpu in core)
    sizes = [None if size is None else format_size(size) for size in (numa.mem, numa.mem_requested, numa.mem_used)]
    busy = " ".join(str(percent.get(cpu, "-")) for cpu in cpus)
    return (
        "-" if numa.id < 0 else numa.id,
        len(numa.cores),
        display.ranges(cpus),
        display.ranges(numa.pinned),
        *sizes,
        busy,
    )


def _card_row(card: GpuInfo) -> tuple[object, ...]:
    mem = f"{format_size(card.mem_used or 0)}/{format_size(card.mem)}"
    return (
        card.uuid,
        card.model,
        None if card.numa < 0 else card.numa,
        f"{card.requested:g}",
        card.percent,
        mem,
        card.barred,
    )


_label = add_verb(
    node, "label", Client.label_node, "Set labels, taints and named resources.", "gpu-1 rack=r1 --taint slow"
)
_label.params += [click.Argument(["labels"], nargs=-1, metavar="[KEY=VALUE]...")]
_label.params += params_for(NODE_CHANGES, ("taint", "resource", "remove"))
_drain = add_verb(
    node, "drain", Client.drain_node, "Give it no new work. Its tasks go on.", "gpu-1 --reason 'new disk'"
)
_drain.params.append(click.Option(["--reason"], metavar="TEXT", help="Shown by `dibs node show`."))
add_verb(node, "resume", Client.resume_node, "Give it work again.", "gpu-1")
add_verb(node, "remove", Client.remove_node, "Forget a node that has gone. Its tasks end as node-lost.", "gpu-1")


@click.command()
@display.json_option
def top(as_json: bool) -> None:
    """Show what nodes and tasks use, beside what was requested. On a terminal it goes on until Ctrl-C.

    \b
    Example:
      dibs top
    """
    client, is_live = Client(), sys.stdout.isatty()
    if as_json:
        display.print_json({"nodes": client.nodes(), "tasks": client.running_tasks()})
        return
    for _ in itertools.count() if is_live else range(1):
        nodes, tasks = (
            client.nodes(),
            sorted(client.running_tasks(), key=lambda task: -(task.used.cpus if task.used else 0)),
        )
        rows = shutil.get_terminal_size().lines - 5 if is_live else len(nodes) + len(tasks)
        shown = nodes[: max(rows // 3, rows - len(tasks))]
        if is_live:
            click.clear()
        _print_nodes(shown)
        print()
        header = "ID", "NAME", "USER", "NODE", "TIME", "CPUS", "CPUS USED", "MEM", "MEM USED", "DISK", "GPUS", "GPU USE"
        display.print_table(header, map(_task_row, tasks[: rows - len(shown)]))
        sys.stdout.flush()
        time.sleep(_REFRESH_SECONDS * is_live)


def _task_row(task: RunningTask) -> tuple[object, ...]:
    used, gpu = task.used, None
    if used and used.gpu_percent is not None:
        idle = used.gpu_idle_seconds
        gpu = (
            f"idle for {format_duration(round(idle))}" if idle else f"{used.gpu_percent}%, {format_size(used.gpu_mem)}"
        )
    return (
        _id_of(task),
        *(display.short(task.name, 20), task.user, task.node),
        format_duration(round(max(0, time.time() - task.started_at))),
        *(f"{task.cpus:g}", f"{used.cpus:.1f}" if used else "-"),
        *(format_size(task.mem) if task.mem else "-", format_size(used.mem) if used else "-"),
        *(format_size(used.disk) if used and used.disk else None, f"{task.gpus:g}" if task.gpus else None, gpu),
    )
