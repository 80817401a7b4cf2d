"""`dibs queue` and `dibs policy`."""

from collections.abc import Iterator

import click

from dibs.cli import display
from dibs.cli.params import params_for
from dibs.cli.verbs import add_verb
from dibs.client import Client
from dibs_shared.api import QueueInfo
from dibs_shared.options import flag_of, read_pairs
from dibs_shared.settings import POLICY_OPTIONS, QUEUE_OPTIONS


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
            "USERS",
            "RULES",
        ),
        (
            (
                *("  " * depths[one.name] + one.name, one.state, f"{one.weight:g}", one.priority or None),
                *(str(one.reclaimable).lower(), one.jobs),
                *map(display.amounts, (one.used, one.waiting, one.deserved, one.guarantee, one.cap)),
                *(one.users and display.short(",".join(one.users), 40), " ".join(_rules(one))),
            )
            for one in queues
        ),
    )


def _rules(queue: QueueInfo) -> Iterator[str]:
    """What it lets a job ask for, and gives one that does not."""
    for name in ("max_priority", "max_time", "default_cpus", "default_mem", "default_time", "gpu_idle"):
        if (value := getattr(queue, name)) is not None:
            yield f"{flag_of(name)} {value:{'g' * isinstance(value, float)}}"
    if queue.max_job:
        yield f"--max-job {display.amounts(queue.max_job)}"
    if queue.allow_protected:
        yield "--allow-protected"


for _command in (
    add_verb(queue, "create", Client.create_queue, "Make a queue.", "vision --weight 2 --cap gpus=6"),
    add_verb(
        queue, "set", Client.set_queue, "Change a queue, at once. `none` takes a setting away.", "vision --cap none"
    ),
):
    _command.params += params_for(QUEUE_OPTIONS, QUEUE_OPTIONS, negatable=True)
add_verb(queue, "close", Client.close_queue, "Refuse new jobs, in its children too. Those it has still run.", "vision")
add_verb(queue, "open", Client.open_queue, "Take jobs again.", "vision")
add_verb(queue, "delete", Client.delete_queue, "Delete a queue that has no jobs and no children.", "vision")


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
