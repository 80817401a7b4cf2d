"""The manual's pages and examples, and the CLI's commands. `python -m tests.manual` prints docs/reference.md."""

import inspect
import re
import shlex

import click

from dibs.cli.main import dibs
from tests.harness import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/**/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def walk(command, *path):
    yield " ".join(path), command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from walk(command.get_command(None, name), *path, name)


COMMANDS = dict(walk(dibs, "dibs"))


def parse(line):
    """Raises if the command line would."""
    command, words = dibs, shlex.split(re.sub(r"\$\(.*?\)", "x", line), comments=True)[1:]
    while isinstance(command, click.Group):
        command = command.get_command(None, words.pop(0))
    command.make_context("dibs", words)


def reference():
    yield "# Reference\n\nEvery command and option, as `--help` gives them. `make reference` writes this page.\n"
    first_with = {}
    for name, command in COMMANDS.items():
        if isinstance(command, click.Group):
            continue
        context = click.Context(command, info_name=name)
        usage = " ".join([name, *command.collect_usage_pieces(context)])
        summary = " ".join(inspect.cleandoc(command.help).partition("\b")[0].split())
        yield f"## {name}\n\n`{usage}`\n\n{summary}\n"
        options, rows, repeated = [one for one in command.params if isinstance(one, click.Option)], [], {}
        for option, meaning in filter(None, (one.get_help_record(context) for one in options)):
            if (first := first_with.setdefault((option, meaning), name)) == name:
                rows.append("| `{}` | {} |".format(*(cell.replace("|", "\\|") for cell in (option, meaning))))
            else:
                repeated.setdefault(first, []).append(f"`{option.split()[0].rstrip(',')}`")
        if rows:
            yield "\n".join(["| Option | Meaning |", "|---|---|", *rows, ""])
        for first, names in repeated.items():
            yield f"As for [{first}](#{first.replace(' ', '-')}): {', '.join(names)}\n"


if __name__ == "__main__":
    print("\n".join(reference()), end="")
