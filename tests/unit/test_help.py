"""Every command's help has an example, and the example is one that the command takes."""

import re
import shlex

import click
import pytest

from dibs.cli.main import dibs


def walk(command, *path):
    yield " ".join(path), command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from walk(command.get_command(None, name), *path, name)


COMMANDS = dict(walk(dibs, "dibs"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name):
    text = COMMANDS[name].get_help(click.Context(COMMANDS[name], info_name=name))
    examples = re.findall(
        rf"^ .*?\b({name}\b[^<>|\n]*)", re.split("Examples?:", text)[1].split("\n\n")[0], re.MULTILINE
    )
    assert examples
    for example in examples:
        command, words = dibs, shlex.split(re.sub(r"\$\(.*?\)", "x", example), comments=True)[1:]
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        command.make_context(name, words)
