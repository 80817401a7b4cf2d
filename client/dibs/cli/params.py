"""Click options made from declared ones, and what was given for them."""

import sys
from collections.abc import Iterable
from typing import Any

import click

from dibs_shared.options import Options, flag_of


def params_for(options: Options, names: Iterable[str], negatable: bool = False) -> list[click.Parameter]:
    params: list[click.Parameter] = []
    for name in names:
        option, flag = options[name], flag_of(name)
        if option.metavar:
            params.append(click.Option([flag], metavar=option.metavar, multiple=option.kind.repeats, help=option.help))
        else:
            opposite = f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"
            flags = f"{flag}/{opposite}" if negatable else flag
            params.append(click.Option([flags, name], is_flag=True, default=None, help=option.help))
    return params


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != ()}


def read_secret(what: str, one_line: bool = False) -> str:
    """From standard input, which keeps it out of `ps`, the shell's history and sudo's log."""
    if sys.stdin.isatty():
        return str(click.prompt(what, hide_input=True, err=True)).strip()
    return (sys.stdin.readline(10_000) if one_line else sys.stdin.read(10_000)).strip()
