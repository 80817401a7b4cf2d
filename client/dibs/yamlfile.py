"""YAML without its traps: every value stays the text that was typed, so `no`, `1:30` and `010` mean what
the option says they mean. Whatever YAML would drop or split without a word, a repeated key included, is an error."""

import json
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import yaml

from dibs.jobfile import read_file
from dibs_shared.errors import BadInput

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 2_000_000
_HARMLESS_TAGS = (None, *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "seq", "map")))
# JSON writes an emoji as two escapes, which YAML refuses.
_PAIRED_ESCAPES = re.compile(rb"\\\\|(\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2})", re.IGNORECASE)
_NO_BREAK_SPACE = re.compile(rb"(?:^[ -]*|:)\xc2\xa0", re.MULTILINE)
# A value, its line, and the event that gave it.
_Item = tuple[Any, int, Any]


class Table(dict[str, Any]):
    """A mapping that remembers the line of each key."""

    def __init__(self, path: str, line: int) -> None:
        self.path, self.source = path, f"{path}, line {line}"
        self.lines: dict[str, int] = {}

    def convert(self, read: Callable[[str, Any], Any]) -> dict[str, Any]:
        """Reads each entry, whichever way its key is spelled. An error names the line."""
        entries: dict[str, Any] = {}
        for key, value in self.items():
            name = key.strip().lower().lstrip("-").replace("-", "_")
            try:
                if name in entries:
                    raise BadInput(f"{key!r} is given twice. Keep one.")
                if value == "":
                    raise BadInput(f"{key!r} has no value. Give it one, or remove the line.")
                entries[name] = read(name, value)
            except BadInput as error:
                raise BadInput(f"{self.path}, line {self.lines[key]}: {str(error).removeprefix('--')}") from None
        return entries


def read(path: str, limit: int) -> list[Any]:
    """The file's documents, as tables, lists and strings."""
    data = read_file(path, limit)
    if path.lower().endswith(".json"):
        data = _PAIRED_ESCAPES.sub(
            lambda found: json.loads(b'"%s"' % found[1]).encode() if found[1] else found[0], data
        )
    try:
        documents = _build(path, yaml.parse(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f", in what begins on line {error.context_mark.line + 1}" if error.context_mark else ""
        fix = "Check the brackets and quotes, indent with spaces, and quote text that begins with @, [ or *."
        if (found := _NO_BREAK_SPACE.search(data)) and (at := data.count(b"\n", 0, found.start()) + 1) <= line:
            fix = f"Line {at} has a no-break space where YAML needs a plain one. Type it again."
        raise BadInput(f"{path}, line {line}: {error.problem}{began}. {fix}") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{path} is not text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    return [document for document in documents if document != ""]


def _build(path: str, events: Any) -> list[Any]:
    """Works from the parser's events, so that depth and aliases are bounded before they cost anything."""
    open_items: list[list[_Item]] = [[]]
    openings: list[tuple[str | None, int, int]] = []
    anchors: dict[str | None, tuple[Any, int]] = {}
    unused: dict[str | None, int] = {}  # The lines of anchors on text, which are more likely a part of it.
    values = aliased = 0
    for event in events:
        line, values = event.start_mark.line + 1, values + 1
        if (tag := getattr(event, "tag", None)) not in _HARMLESS_TAGS:
            raise BadInput(f"{path}, line {line}: YAML would drop the tag {tag:.60}. Quote text that begins with !.")
        if isinstance(event, yaml.ScalarEvent):
            value: Any = event.value
            if event.anchor:
                anchors[event.anchor], unused[event.anchor] = (value, 1), line
            if " - " in value and not event.style and event.end_mark and event.end_mark.line >= line:
                raise BadInput(f"{path}, line {line}: YAML would join the next line to this. Indent a list's - alike.")
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise BadInput(f"{path}, line {line}: *{event.anchor} names no anchor. Put it in quotes.")
            value, size = anchors[event.anchor]
            unused.pop(event.anchor, None)
            values, aliased = values + size, aliased + size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_items.append([])
            openings.append((event.anchor, line, values))
            if len(openings) > MAX_DEPTH:
                raise BadInput(f"{path}, line {line}: it is nested deeper than the limit of {MAX_DEPTH}.")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            items, (anchor, line, before) = open_items.pop(), openings.pop()
            value = _table(path, line, items) if isinstance(event, yaml.MappingEndEvent) else _list(path, items)
            anchors[anchor] = value, values - before
        else:
            continue
        if aliased > MAX_ALIASED_VALUES:
            raise BadInput(f"{path}, line {line}: its aliases stand for more values than {MAX_ALIASED_VALUES:,}.")
        open_items[-1].append((value, line, event))
    for anchor, line in unused.items():
        raise BadInput(f"{path}, line {line}: YAML would drop &{anchor}, as an anchor. Quote text that begins with &.")
    return [document for document, *_ in open_items[0]]


def _is_bare(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style


def _list(path: str, items: list[_Item]) -> list[Any]:
    """In [--layers, 64,128] the last comma is meant as text."""
    glued, is_spaced = None, False
    for (before, line, one), (after, _, other) in pairwise(items):
        if other.start_mark.index - one.end_mark.index > 1:
            is_spaced |= other.start_mark.line == one.end_mark.line
        elif _is_bare(one) and _is_bare(other):
            glued = f"line {line}: YAML would split {before:.60},{after:.60} at its comma."
    if glued and is_spaced and not path.lower().endswith(".json"):
        raise BadInput(f"{path}, {glued} Put it in quotes, or a blank after the comma.")
    return [value for value, *_ in items]


def _table(path: str, first_line: int, items: list[_Item]) -> Table:
    table, inherited = Table(path, first_line), list[Table]()
    for (key, line, key_event), (value, _, event) in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise BadInput(f"{path}, line {line}: a key must be a word. Put text with braces in quotes.")
        if key in table:
            raise BadInput(f"{path}, line {line}: {key!r} was already given on line {table.lines[key]}. Keep one.")
        if value == "" and _is_bare(event):
            fix = 'Give it one, or remove it. Quote text that holds a comma or a #, and write "" for no text.'
            raise BadInput(f"{path}, line {line}: {key!r} has no value. {fix}")
        if value == "null" and _is_bare(event) and getattr(key_event, "style", None) == '"':
            continue  # JSON's way to leave it out.
        others = () if key != "<<" else value if isinstance(value, list) else [value]
        if others and all(isinstance(other, Table) for other in others):
            inherited += others
        else:
            table[key], table.lines[key] = value, line
    for other in inherited:
        for key in other.keys() - table.keys():
            table[key], table.lines[key] = other[key], other.lines[key]
    return table
