"""`dibs completion`, and what the Tab key offers. It never starts a cluster, and never waits long for one."""

import os
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class
from msgspec import msgpack

from dibs import finding
from dibs.cli.main import COMPLETION_VARIABLE, dibs
from dibs_shared.errors import BadInput
from dibs_shared.settings import POLICY_OPTIONS
from dibs_shared.spec import OPTIONS
from dibs_shared.text import printable
from dibs_shared.usage import GROUPINGS

_SHELLS = ("bash", "zsh", "fish")
_PATIENCE_SECONDS = 1.5
_JOBS_OFFERED = 200
_ON_UNFINISHED_JOBS = ("exec", "wait", "why", "cancel", "hold", "release", "update")
Offer = Callable[[click.Context, str], Iterable[CompletionItem]]


@click.command()
@click.argument("shell", required=False, type=click.Choice(_SHELLS))
def completion(shell: str | None) -> None:
    """Print the script that makes Tab complete commands, options, job ids and names. Default: for your shell.

    \b
    Examples:
      dibs completion bash >> ~/.bashrc
      dibs completion zsh >> ~/.zshrc
      dibs completion fish > ~/.config/fish/completions/dibs.fish
    """
    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _SHELLS or not (kind := get_completion_class(shell)):
        raise BadInput(f"Name a shell: {', '.join(_SHELLS)}.")
    if shell == "zsh":
        print("(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }")
    print(kind(dibs, {}, "dibs", COMPLETION_VARIABLE).source())


def _get(target: str) -> Any:
    """An empty list if the cluster does not answer at once."""
    answers: list[Any] = [[]]

    def ask() -> None:
        with suppress(Exception):
            status, body = finding.find(None, None, None).connect().exchange("GET", target, b"", "", _PATIENCE_SECONDS)
            answers.extend([msgpack.decode(body)] * (status == 200))

    (thread := threading.Thread(target=ask, daemon=True)).start()
    thread.join(_PATIENCE_SECONDS)
    return answers[-1]


def _recent_jobs(context: click.Context) -> list[dict[str, Any]]:
    with_ended = context.command.name not in _ON_UNFINISHED_JOBS
    page = _get(f"/v1/jobs?newest_first=1&all={with_ended:d}&limit={_JOBS_OFFERED}")
    return page["jobs"] if page else []


def _ids(context: click.Context, begun: str) -> Iterable[CompletionItem]:
    for job in _recent_jobs(context):
        yield CompletionItem(str(job["id"]), help=f"{printable(job['name'])[:40]} ({job['state']})")


def _of_jobs(field: str, context: click.Context, begun: str) -> Iterable[CompletionItem]:
    return map(CompletionItem, sorted({job[field] for job in _recent_jobs(context)}))


def _names(noun: str, context: click.Context, begun: str) -> Iterable[CompletionItem]:
    return map(CompletionItem, sorted({one["name"] for one in _get(f"/v1/{noun}s")}))


def _words(*words: str) -> Offer:
    return lambda context, begun: map(CompletionItem, words)


def _paths(kind: str) -> Offer:
    return lambda context, begun: [CompletionItem(begun, type=kind)]


def _command(context: click.Context, begun: str) -> Iterable[CompletionItem]:
    """A program, and then files."""
    programs: set[str] = set()
    for folder in os.get_exec_path() if begun and not context.params.get("command") else ():
        with suppress(OSError):
            programs.update(name for name in os.listdir(folder) if name.startswith(begun))
    return map(CompletionItem, sorted(programs)) if programs else _paths("file")(context, begun)


_NOUNS = ("queue", "node", "volume", "cluster")
_OFFERS: dict[str, Offer] = {
    **dict.fromkeys(("id", "ids", "after", "after_any", "after_fail"), _ids),
    **{noun: partial(_names, noun) for noun in _NOUNS},
    **dict.fromkeys(("file", "each", "output", "intensity", "report", "config"), _paths("file")),
    **dict.fromkeys(("cwd", "folder"), _paths("dir")),
    "parent": partial(_names, "queue"),
    "user": partial(_of_jobs, "user"),
    "name": partial(_of_jobs, "name"),
    "command": _command,
    **{name: _words(*option.kind.choices) for name, option in OPTIONS.items() if option.kind.choices},
    "by": _words(*GROUPINGS),
    **dict.fromkeys(("settings", "policy"), _words(*(f"{name}=" for name in POLICY_OPTIONS))),
}


def equip(command: click.Command, group: str | None = None) -> None:
    """Gives each parameter what its name calls for."""
    for child in command.commands.values() if isinstance(command, click.Group) else ():
        equip(child, command.name)
    for param in command.params:
        name = param.name or ""
        if isinstance(param, click.Argument) and group:
            name = group if name == "name" and group in _NOUNS and command.name not in ("create", "add") else ""
        elif name == "name" and command.name in ("agent", "install"):
            name = "node"
        if name in _OFFERS:
            param.shell_complete = partial(_complete, _OFFERS[name])  # type: ignore[method-assign]


def _complete(offer: Offer, context: click.Context, begun: str) -> list[CompletionItem]:
    """A name that a shell could take for more than a word is left out."""
    return [
        item
        for item in offer(context, begun)
        if item.type != "plain" or (item.value.startswith(begun) and re.fullmatch(r"\w[\w.+=/@-]*", item.value))
    ]
