"""`dibs volume`."""

import click

from dibs.cli import display
from dibs.client import Client
from dibs_shared.units import format_size


@click.group()
def volume() -> None:
    """Named space on one node, which outlives the jobs that use it.

    \b
    Example:
      dibs volume create cache:100G
    """


@volume.command("ls")
@display.json_option
def list_volumes(as_json: bool) -> None:
    """List the volumes.

    \b
    Example:
      dibs volume ls
    """
    volumes = Client().volumes()
    if as_json:
        display.print_json(volumes)
    else:
        rows = ((one.name, one.user, format_size(one.size), one.node or "-", len(one.jobs)) for one in volumes)
        display.print_table(("NAME", "USER", "SIZE", "NODE", "JOBS"), rows)


@volume.command()
@click.argument("name", metavar="NAME[:SIZE]")
@click.option("--size", metavar="SIZE", help="If it is not given after the name.")
@click.option("--node", metavar="NAME", help="Default: where its first job runs.")
def create(name: str, size: str | None, node: str | None) -> None:
    """Make a volume. `--volume NAME:SIZE` on a job does so too.

    \b
    Example:
      dibs volume create cache:100G
    """
    name, _, attached = name.partition(":")
    if not (size or attached):
        raise click.UsageError(f"A volume needs a size, as in {name}:10G.")
    Client().create_volume(name, size or attached, node)


@volume.command()
@click.argument("name")
@click.option("--forget", is_flag=True, help="Even if its node has gone, where its files then stay.")
@click.option("--user", metavar="USER", help="Another's, for an admin.")
def delete(name: str, forget: bool, user: str | None) -> None:
    """Delete a volume and all that is in it.

    \b
    Example:
      dibs volume delete cache
    """
    Client().delete_volume(name, forget, user)
