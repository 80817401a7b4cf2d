"""Commands that change jobs."""

from collections.abc import Callable
from typing import Any

import click

from dibs.cli import display
from dibs.cli.main import complain
from dibs.cli.params import given, params_for
from dibs.client import Client
from dibs_shared.errors import BadInput
from dibs_shared.spec import CHANGEABLE, OPTIONS
from dibs_shared.units import count_of

_LOOKED_AT = 10


def _command(change: Callable[..., list[int]], done: str, nothing: str, help: str) -> click.Command:
    @click.command(change.__name__, help=help)
    @display.filter_options
    @display.json_option
    def command(ids: tuple[str, ...], as_json: bool, **fields: Any) -> None:
        if not ids and all(fields[name] is None for name in ("user", "queue", "name")):
            raise BadInput("Say which jobs: by id, or with --user, --queue or --name.")
        changed = change(client := Client(), ids, **fields)
        if as_json:
            display.print_json({"ids": changed})
        elif not changed:
            complain(nothing)
        elif not ids:
            complain(f"{done} {count_of(len(changed), 'job')}.")
        if change is Client.requeue and changed:
            for job in client.ls(changed[:_LOOKED_AT]):
                if (job.state, job.reason) == ("failed", "dependency"):
                    complain(f"Job {job.id} failed again at once. {job.message}")

    return command


cancel = _command(
    Client.cancel,
    "Cancelled",
    "Nothing to cancel: no such job is waiting or running.",
    "Stop jobs or tasks: TERM, then KILL after the grace.\n\n\b\nExample:\n  dibs cancel 12 13.4",
)
hold = _command(
    Client.hold,
    "Held",
    "Nothing to hold: no such job is waiting.",
    "Keep jobs' waiting tasks from starting. Running ones go on.\n\n\b\nExample:\n  dibs hold 12",
)
release = _command(
    Client.release,
    "Released",
    "Nothing to release: no such job is held.",
    "Let held jobs start.\n\n\b\nExample:\n  dibs release --name sweep",
)
requeue = _command(
    Client.requeue,
    "Requeued",
    "Nothing to requeue: no such task has run, or with --failed, failed.",
    "Run jobs or tasks again, stopping them first if need be.\n\n\b\nExample:\n  dibs requeue --failed 12",
)
requeue.params.append(click.Option(["--failed"], is_flag=True, help="Only the tasks that failed."))
requeue.params.append(click.Option(["--resume"], is_flag=True, help="Only those that failed or were cancelled."))


@click.command(params=params_for(OPTIONS, CHANGEABLE, negatable=True))
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--user", metavar="USER", help="The jobs of this user.")
@display.json_option
def update(ids: tuple[str, ...], user: str | None, as_json: bool, **options: Any) -> None:
    """Change what waiting or failed jobs ask for. Without ids, --queue and --name choose waiting jobs instead.

    A job that has failed runs again only after `dibs requeue --failed`.

    \b
    Examples:
      dibs update 12 --cpus 2 --time 30m
      dibs update 12 --mem 8G
    """
    filters = given({"user": user} | ({} if ids else {name: options.pop(name) for name in ("queue", "name")}))
    if not ids and not filters:
        raise BadInput("Say which jobs: by id, or with --user, --queue or --name.")
    changed = Client().update(ids, given(options), **filters)
    if as_json:
        display.print_json({"ids": changed})
    elif not ids:
        complain(f"Changed {count_of(len(changed), 'job')}.")
