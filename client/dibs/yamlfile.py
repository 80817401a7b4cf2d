"""YAML without its traps: every value stays the text that was typed, so `no`, `1:30` and `010` mean what
the option says they mean, and a repeated key is an error."""

from collections.abc import Callable
from typing import Any

import yaml

from dibs.jobfile import read_file
from dibs_shared.errors import BadInput

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 2_000_000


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
    try:
        documents = _build(path, yaml.parse(read_file(path, limit), getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f", in what begins on line {error.context_mark.line + 1}" if error.context_mark else ""
        fix = "Check the brackets and quotes, indent with spaces, and quote text that begins with @, [ or *."
        raise BadInput(f"{path}, line {line}: {error.problem}{began}. {fix}") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{path} is not text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    return [document for document in documents if document != ""]


def _build(path: str, events: Any) -> list[Any]:
    """Works from the parser's events, so that depth and aliases are bounded before they cost anything."""
    open_items: list[list[tuple[Any, int]]] = [[]]
    openings: list[tuple[str | None, int, int]] = []
    anchors: dict[str | None, tuple[Any, int]] = {}
    values = aliased = 0
    for event in events:
        line, values = event.start_mark.line + 1, values + 1
        if isinstance(event, yaml.ScalarEvent):
            value: Any = event.value
            anchors[event.anchor] = value, 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise BadInput(f"{path}, line {line}: *{event.anchor} names no anchor. Put it in quotes.")
            value, size = anchors[event.anchor]
            values, aliased = values + size, aliased + size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_items.append([])
            openings.append((event.anchor, line, values))
            if len(openings) > MAX_DEPTH:
                raise BadInput(f"{path}, line {line}: it is nested deeper than the limit of {MAX_DEPTH}.")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            items, (anchor, line, before) = open_items.pop(), openings.pop()
            value = (
                _table(path, line, items) if isinstance(event, yaml.MappingEndEvent) else [item for item, _ in items]
            )
            anchors[anchor] = value, values - before
        else:
            continue
        if aliased > MAX_ALIASED_VALUES:
            raise BadInput(f"{path}, line {line}: its aliases stand for more values than {MAX_ALIASED_VALUES:,}.")
        open_items[-1].append((value, line))
    return [document for document, _ in open_items[0]]


def _table(path: str, first_line: int, items: list[tuple[Any, int]]) -> Table:
    table, inherited = Table(path, first_line), []
    for (key, line), (value, _) in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise BadInput(f"{path}, line {line}: a key must be a word. Put text with braces in quotes.")
        if key in table:
            raise BadInput(f"{path}, line {line}: {key!r} was already given on line {table.lines[key]}. Keep one.")
        if key == "<<" and isinstance(value, Table):
            inherited.append(value)
        else:
            table[key], table.lines[key] = value, line
    for other in inherited:
        for key in other.keys() - table.keys():
            table[key], table.lines[key] = other[key], other.lines[key]
    return table
