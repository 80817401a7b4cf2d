"""Puts the commands in a folder, under Slurm's names."""

import os
import shlex
import sys

from dibs.slurm.main import COMMANDS
from dibs_shared.errors import BadInput

_MARK = "# Made by `dibs slurm link`."
_MAX_FIRST_LINE = 127
# msgspec does without typing_extensions, whose import is a fifth of such a command's time.
_BODY = """
import gc, sys
gc.disable()
sys.modules["typing_extensions"] = None
from dibs.slurm.main import main
main({name!r}, sys.argv[1:])
"""


def link(folder: str) -> None:
    paths = {name: os.path.join(folder, name) for name in COMMANDS}
    for path in paths.values():
        if os.path.lexists(path) and not _is_ours(path):
            raise BadInput(f"{path} is there already, and dibs did not make it. Name another folder.")
    os.makedirs(folder, exist_ok=True)
    first = f"#!{sys.executable} -P"
    if len(os.fsencode(first)) > _MAX_FIRST_LINE or len(sys.executable.split()) > 1:
        first = f"#!/bin/sh\n''':'\nexec {shlex.quote(sys.executable)} -P \"$0\" \"$@\"\n'''"
    for name, path in paths.items():
        with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o777), "wb") as file:
            file.write(os.fsencode(f"{first}\n{_MARK}{_BODY.format(name=name)}"))
        os.replace(f"{path}.new", path)


def _is_ours(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return _MARK.encode() in file.read(8192)
