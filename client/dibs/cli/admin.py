"""`dibs queue`, `dibs node` and `dibs policy`."""

from collections.abc import Callable
from typing import Any

import click

from dibs.cli import display
from dibs.cli.params import given, params_for
from dibs.client import Client
from dibs_shared.api import GpuInfo, NumaInfo
from dibs_shared.options import read_pairs
from dibs_shared.settings import NODE_CHANGES, POLICY_OPTIONS, QUEUE_OPTIONS
from dibs_shared.units import count_of, format_size


@click.group()
def queue() -> None:
    """Share the cluster between queues.

    \b
    Example:
      dibs queue create vision --weight 2
    """


@queue.command("ls")
@display.json_option
def list_queues(as_json: bool) -> None:
    """List the queues, with what each is due, holds and waits for.

    \b
    Example:
      dibs queue ls --json
    """
    queues = Client().queues()
    if as_json:
        display.print_json(queues)
        return
    depths: dict[str | None, int] = {}
    for one in queues:
        depths[one.name] = depths.get(one.parent, -1) + 1
    display.print_table(
        (
            "NAME",
            "STATE",
            "WEIGHT",
            "PRIORITY",
            "RECLAIMABLE",
            "JOBS",
            "USED",
            "WAITING",
            "DESERVED",
            "GUARANTEE",
            "CAP",
        ),
        (
            (
                *("  " * depths[one.name] + one.name, one.state, f"{one.weight:g}", one.priority or None),
                *(str(one.reclaimable).lower(), one.jobs),
                *map(_amounts, (one.used, one.waiting, one.deserved, one.guarantee, one.cap)),
            )
            for one in queues
        ),
    )


def _amounts(amounts: dict[str, float]) -> str:
    return ",".join(f"{name}={format_size(n) if name in ('mem', 'disk') else f'{n:g}'}" for name, n in amounts.items())


def _add(group: click.Group, verb: str, act: Callable[..., None], help: str, example: str) -> click.Command:
    @group.command(verb, help=f"{help}\n\n\b\nExample:\n  dibs {group.name} {verb} {example}")
    @click.argument("name")
    def command(name: str, **options: Any) -> None:
        act(Client(), name, **given(options))

    return command


for _command in (
    _add(queue, "create", Client.create_queue, "Make a queue.", "vision --weight 2 --cap gpus=6"),
    _add(queue, "set", Client.set_queue, "Change a queue, at once. `none` takes a setting away.", "vision --cap none"),
):
    _command.params += params_for(QUEUE_OPTIONS, QUEUE_OPTIONS, negatable=True)
_add(queue, "close", Client.close_queue, "Refuse new jobs, in its children too. Those it has still run.", "vision")
_add(queue, "open", Client.open_queue, "Take jobs again.", "vision")
_add(queue, "delete", Client.delete_queue, "Delete a queue that has no jobs and no children.", "vision")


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
    found = Client().node(name)
    if as_json:
        display.print_json(found)
        return
    display.print_fields(
        {
            "node": found.name,
            "state": found.state + (f" ({found.reason})" if found.reason else ""),
            "address": found.address,
            "enforcement": found.enforcement,
            "tasks": found.tasks,
            "unknown tasks": ", ".join(f"job {one.job} of {one.user} ({one.cpus:g} CPUs)" for one in found.strays),
            "cpus": f"{found.cpus_requested:g} requested of {found.cpus}, on {count_of(found.sockets, 'socket')}",
            "cpus used": found.cpus_used and f"{found.cpus_used:g}, {found.cpus_used_outside:g} of it outside dibs",
            "mem": f"{format_size(found.mem_requested)} requested of {format_size(found.mem)}",
            "mem free": found.mem_available and format_size(found.mem_available),
            "disk": f"{format_size(found.disk_requested)} requested of {format_size(found.disk)}",
            "addresses": found.addresses or None,
            "labels": ",".join(f"{key}={value}" for key, value in found.labels.items()),
            "taints": ",".join(found.taints),
            "resources": _amounts(found.resources),
        }
    )
    print()
    header = "NUMA", "CORES", "CPUS", "PINNED", "MEM", "BOUND", "MEM USED", "% BUSY, BY CPU"
    display.print_table(header, (_numa_row(numa, found.cpu_percent) for numa in found.numa))
    if found.cards:
        print()
        display.print_table(("GPU", "MODEL", "NUMA", "REQUESTED", "% BUSY", "MEM", "NOTE"), map(_card_row, found.cards))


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


_label = _add(node, "label", Client.label_node, "Set labels, taints and named resources.", "gpu-1 rack=r1 --taint slow")
_label.params += [click.Argument(["labels"], nargs=-1, metavar="[KEY=VALUE]...")]
_label.params += params_for(NODE_CHANGES, ("taint", "resource", "remove"))
_drain = _add(node, "drain", Client.drain_node, "Give it no new work. Its tasks go on.", "gpu-1 --reason 'new disk'")
_drain.params.append(click.Option(["--reason"], metavar="TEXT", help="Shown by `dibs node show`."))
_add(node, "resume", Client.resume_node, "Give it work again.", "gpu-1")
_add(node, "remove", Client.remove_node, "Forget a node that has gone. Its tasks end as node-lost.", "gpu-1")


@click.command()
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@display.json_option
def policy(settings: tuple[str, ...], as_json: bool) -> None:
    """Show the scheduling policy, or change it at once.

    \b
    Example:
      dibs policy placement=pack lend=10m
    """
    now = Client().policy(**read_pairs(settings))
    if as_json:
        display.print_json(now)
    else:
        rows = ((name, str(value).lower(), POLICY_OPTIONS[name].help) for name, value in now.items())
        display.print_table(("KEY", "VALUE", "MEANING"), rows)
