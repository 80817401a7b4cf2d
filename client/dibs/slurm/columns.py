"""The tables of squeue and sinfo, and Slurm's ways of writing times and sizes."""

import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from dibs.slurm.parsing import Refusal, Values
from dibs.slurm.values import words
from dibs_shared.text import printable

Item = TypeVar("Item")
_NAMED_WIDTH = 20


class Field(Generic[Item]):
    def __init__(self, letter: str, title: str, read: Callable[[Item], object], is_slow: bool = False) -> None:
        self.letter, self.title, self.read, self.is_slow = letter, title, read, is_slow


class Cell(NamedTuple):
    field: str
    width: int | None  # 0 for any; None for that of its widest.
    is_right: bool
    suffix: str


class Table(Generic[Item]):
    def __init__(self, fields: Mapping[str, Field[Item]], given: Values, default: str) -> None:
        self._known, self._prefix = fields, ""
        self._by_letter = {field.letter: name for name, field in fields.items() if field.letter}
        last = next((name for name in reversed(given) if name in ("format", "Format")), "format")
        self.cells = self._by_names(given[last]) if last == "Format" else self._by_letters(given.get(last, default))
        self.fields = [fields[cell.field] for cell in self.cells]

    def field_for(self, letter: str) -> str:
        if letter not in self._by_letter:
            raise Refusal(f"%{letter} is not supported by dibs. The fields are: %{' %'.join(self._by_letter)}.")
        return self._by_letter[letter]

    def _by_letters(self, text: str) -> list[Cell]:
        if text.lower() == "%all":
            text = "|".join(f"%{letter}" for letter in self._by_letter)
        self._prefix, *parts = re.split(r"%(\.?)-?(#|[0-9]{0,4})(.?)", text, flags=re.DOTALL)
        cells: list[Cell] = []
        for dot, width, letter, suffix in zip(*[iter(parts)] * 4, strict=True):
            if letter not in ("%", ""):
                cells.append(Cell(self.field_for(letter), None if width == "#" else int(width or 0), bool(dot), suffix))
            elif cells:
                cells[-1] = cells[-1]._replace(suffix=cells[-1].suffix + letter + suffix)
        return cells

    def _by_names(self, text: str) -> list[Cell]:
        cells = []
        for word in words(text):
            name, colon, rest = word.partition(":")
            dot, width, suffix = re.findall(r"(\.?)([0-9]{0,4})(.*)", rest, re.DOTALL)[0]
            if name.lower() not in self._known:
                raise Refusal(f"The field {name!r} is not supported by dibs. There are: {', '.join(self._known)}.")
            cells.append(Cell(name.lower(), int(width or 0) if colon else _NAMED_WIDTH, bool(dot), suffix))
        return cells

    def show(self, items: Sequence[Item], has_header: bool) -> None:
        columns = [[field.title] * has_header + list(map(field.read, items)) for field in self.fields]
        line = self._prefix.replace("%", "%%")
        for cell, column in zip(self.cells, columns, strict=True):
            width = max((len(str(value)) for value in column), default=0) if cell.width is None else cell.width
            line += conversion(width, cell.is_right) + cell.suffix.replace("%", "%%")
        write(line, columns)


def conversion(width: int, is_right: bool) -> str:
    return f"%{'' if is_right else '-'}{width}.{width}s" if width else "%s"


def write(line: str, columns: Sequence[Sequence[object]]) -> None:
    sys.stdout.write("".join(map(f"{line}\n".__mod__, zip(*columns, strict=True))))


def text(wire: str) -> str:
    """Users' words must not break a line, or command a terminal."""
    return wire if wire.isprintable() else printable(wire)


@lru_cache(maxsize=4096)
def clock(seconds: float | None, is_short: bool = False, otherwise: str = "UNLIMITED") -> str:
    if seconds is None:
        return otherwise
    days, hours, minutes, rest = (
        int(seconds // 86400),
        int(seconds // 3600 % 24),
        int(seconds // 60 % 60),
        int(seconds % 60),
    )
    if days or not is_short:
        return f"{days}-" * bool(days) + f"{hours:02}:{minutes:02}:{rest:02}"
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def date(at: float | None, otherwise: str = "Unknown") -> str:
    return otherwise if at is None else time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(at))


def size(amount: int) -> str:
    """In the largest unit that it is a whole number of."""
    amount, units = -(-amount // (1 << 20)), "MGT"
    while amount and not amount % 1024 and units[1:]:
        amount, units = amount >> 10, units[1:]
    return f"{amount}{units[0]}" if amount else "0"
