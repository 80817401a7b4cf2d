"""Click options made from declared ones."""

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
