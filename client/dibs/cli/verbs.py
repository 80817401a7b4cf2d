"""Commands such as `dibs queue close NAME`, which differ only in the method that they call."""

from collections.abc import Callable
from typing import Any

import click

from dibs.cli.params import given
from dibs.client import Client


def add_verb(group: click.Group, verb: str, act: Callable[..., None], help: str, example: str) -> click.Command:
    """A subcommand that calls the client with a name, and the options that are added to it."""

    @group.command(verb, help=f"{help}\n\n\b\nExample:\n  dibs {group.name} {verb} {example}")
    @click.argument("name")
    def command(name: str, **options: Any) -> None:
        act(Client(), name, **given(options))

    return command
