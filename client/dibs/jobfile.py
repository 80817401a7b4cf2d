"""Files that users write: job files, and lists for --each."""

import codecs
import os
import re
import shlex
import string
import sys
from functools import partial
from typing import Any

from dibs_shared.errors import BadInput
from dibs_shared.options import read_several
from dibs_shared.spec import DEPENDENCIES, OPTIONS
from dibs_shared.text import to_wire

MAX_JOB_FILE_BYTES = 8 << 20
MAX_LIST_BYTES = 200 << 20
MAX_DEPENDENCIES = 1_000_000
_QUOTED = r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\""""


def read_file(path: str, limit: int) -> bytes:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise BadInput(f"{path} is over the limit of {limit >> 20} MiB. Split it.")
    return data


def read_lines(path: str) -> list[str]:
    """Blank lines are skipped; any other is taken exactly as it is, with a warning if that may not be meant."""
    data = read_file(path, MAX_LIST_BYTES)
    if b"\0" in data:
        raise BadInput(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8, with one item on each line.")
    # Lists that were joined with `cat` have a byte order mark at the head of each part.
    lines = [os.fsdecode(line.removeprefix(codecs.BOM_UTF8)) for line in data.splitlines()]
    for number, line in enumerate(lines, 1):
        if line.strip() and (what := _easily_missed(line)):
            print(f"dibs: {path}, line {number}: the task gets {line[-60:]!r}, with {what}.", file=sys.stderr)
            break
    return [line for line in lines if line.strip(string.whitespace)]


def _easily_missed(line: str) -> str | None:
    if line[-1].isspace():
        return "the blank at its end"
    if line[0] == line[-1] == '"':
        return "its quotes"
    return "bytes that are not UTF-8" if "\0" in to_wire(line) else None


def read_jobs(path: str) -> list[dict[str, Any]]:
    """One job, or several: as a list, or separated by `---`."""
    from dibs import yamlfile

    documents = yamlfile.read(path, MAX_JOB_FILE_BYTES)
    jobs = [job for document in documents for job in (document if isinstance(document, list) else [document])]
    if not jobs:
        raise BadInput(f"{path} holds no job. The least that it needs is: command: [echo, hi]")
    options: list[dict[str, Any]] = []
    places: dict[str, list[int]] = {}
    links = 0
    for job in jobs:
        if not isinstance(job, yamlfile.Table):
            raise BadInput(f"{path}: expected lines such as `command: [echo, hi]`, but found {job!r:.60}.")
        options.append(job.convert(partial(_read_entry, places, len(options))))
        if (links := links + sum(len(options[-1].get(key, ())) for key in DEPENDENCIES)) > MAX_DEPENDENCIES:
            raise BadInput(f"{job.source}: the jobs have over {MAX_DEPENDENCIES:,} dependencies. Use arrays.")
        if "name" in options[-1]:
            places.setdefault(options[-1]["name"], []).append(len(options) - 1)
    return options


def _read_parents(key: str, value: Any, places: dict[str, list[int]], here: int) -> list[int | str]:
    """A name, even one of digits, becomes the way back to each job above that has it. Ids stay as they are."""
    parents: list[int | str] = []
    for entry in value if isinstance(value, list) else [value]:
        for word in [entry] if isinstance(entry, str) and entry in places else read_several(entry) or [entry]:
            if word in places:
                parents += [place - here for place in places[word]]
            elif re.fullmatch(r"[-\d. ]+", word):
                parents.append(word)
            else:
                raise BadInput(f"{key}: no job above this one has the name {word!r}. Give such a name, or an id.")
    return parents


def _read_entry(places: dict[str, list[int]], here: int, name: str, value: Any) -> Any:
    if name in DEPENDENCIES:
        value = _read_parents(name, value, places, here)
    elif name == "command" and isinstance(value, str):
        value = _split_command(value)
    elif name == "each" and isinstance(value, str):
        value = read_lines(value)
    elif name in ("cwd", "output") and isinstance(value, str):
        value = os.path.expanduser(value)
    OPTIONS.read(name, value)
    return value


def _split_command(text: str) -> list[str]:
    # YAML may have folded the line end after the backslash into a blank.
    text = re.sub(rf"\\\n|(?<= )\\ |({_QUOTED})", lambda found: found[1] or "", text, flags=re.DOTALL)
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"command: {error}. Close the quote, or write the command as a list.") from None
    unquoted = re.sub(_QUOTED, "", text.strip(), flags=re.DOTALL)
    if found := re.search(r"[|&;<>$`*\n]", unquoted):
        raise BadInput(f"command: there is no shell to read {found[0]!r}. For one, write: [sh, -c, '...']")
    if found := re.search(r"(?<!\S)[\u2018\u201c\u201e]", unquoted):
        raise BadInput(f"command: {found[0]} is a word processor's quote, which joins no words. Type a plain one.")
    return words
