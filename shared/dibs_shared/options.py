"""How an option is declared and read. A field that carries an `Option` has one name everywhere: on the
command line, in a file, in the SDK and in JSON."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from dibs_shared.errors import BadInput
from dibs_shared.text import to_wire
from dibs_shared.units import parse_amount, parse_duration, parse_size


class Kind(NamedTuple):
    """`read` takes a value as a person or a program gives it; `check` judges what is in a spec."""

    read: Callable[[Any], Any]
    check: Callable[[Any], object]
    repeats: bool = False
    choices: tuple[str, ...] = ()


class Option(NamedTuple):
    kind: Kind
    metavar: str  # Empty for a flag.
    help: str


def read_text(value: Any) -> str:
    if isinstance(value, str):
        return to_wire(value)
    if isinstance(value, bytes | os.PathLike):
        return to_wire(os.fsdecode(value))
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise BadInput(f"expected one word or number, not {value!r:.60}. If it is text, put it in quotes.")
    return str(value)


def is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def read_words(value: Any) -> list[str]:
    if not is_several(value):
        raise BadInput(f"expected a list, such as ['a', 'b'], not {value!r:.60}.")
    return [read_text(word) for word in value]


def read_number(value: Any) -> float:
    try:
        return float(read_text(value))
    except ValueError:
        raise BadInput(f"{value!r} is not a number. Write it like 4 or 0.5.") from None


def read_count(value: Any) -> int:
    text = read_text(value).strip()
    if not text.isdecimal() or len(text) > 18:
        raise BadInput(f"{text!r} is not a whole number. Write it like 3.")
    return int(text)


def read_flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise BadInput(f"{value!r} is neither true nor false.")
    return word in ("true", "yes", "on", "1")


class Options(dict[str, Option]):
    """The options among a struct's fields."""

    def __init__(self, struct: type, noun: str) -> None:
        hints = struct.__annotations__.items()
        super().__init__({name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")})
        self._noun = noun

    def __missing__(self, key: str) -> Option:
        import difflib

        near = difflib.get_close_matches(str(key), self, n=1, cutoff=0.5)
        fix = f"Did you mean {near[0]!r}?" if near else f"The options are: {', '.join(self)}."
        raise BadInput(f"{key!r} is not a {self._noun} option. {fix}")

    def read(self, name: str, value: Any) -> Any:
        kind = self[name].kind
        try:
            value = kind.read(value)
            if value is not None:
                kind.check(value)
        except BadInput as error:
            raise BadInput(f"{flag_of(name)}: {error}") from None
        return value

    def read_all(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.read(name, value) for name, value in values.items() if value is not None}


def flag_of(name: str) -> str:
    return name if name == "command" else "--" + name.replace("_", "-")


def read_integer(value: Any) -> int:
    text = read_text(value).strip()
    return -read_count(text[1:]) if text.startswith("-") else read_count(text.removeprefix("+"))


def read_duration(value: Any) -> str:
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else read_text(value)


def read_several(value: Any) -> list[str]:
    """One word, a list of them, or words with commas between."""
    words = read_words(value) if is_several(value) else [read_text(value)]
    return [part.strip() for word in words for part in word.split(",") if part.strip()]


def read_pairs(value: Any) -> dict[str, str]:
    """A mapping, or `cpus=8,gpus=2`."""
    if isinstance(value, Mapping):
        return {read_text(key).strip(): read_text(text) for key, text in value.items()}
    pairs: dict[str, str] = {}
    for word in read_several(value):
        key, equals, text = map(str.strip, word.partition("="))
        if not equals or key in pairs:
            raise BadInput(f"{key!r} is given twice." if equals else f"{word!r} has no value. Write {word}=1.")
        pairs[key] = text
    return pairs


def check_word(word: str) -> None:
    if not re.fullmatch(r"\w[\w./-]{0,62}", word, re.ASCII):
        raise BadInput(f"{word[:70]!r} will not do as a name. Use up to 63 letters, digits and . _ - /")


def check_each(check: Callable[[Any], object], most: int = 1000) -> Callable[[Any], None]:
    def check_all(values: Any) -> None:
        if len(values) > most:
            raise BadInput(f"it has {len(values):,} entries; the limit is {most:,}.")
        for value in values.items() if isinstance(values, dict) else values:
            check(value)

    return check_all


def check_between(low: float, high: float) -> Callable[[float], None]:
    def check(number: float) -> None:
        if not low <= number <= high:
            raise BadInput(f"{number:g} is out of range. Give {low:,} to {high:,}.")

    return check


def one_of(*words: str) -> Kind:
    def check(word: str) -> None:
        if word not in words:
            raise BadInput(f"{word!r} is not known. Choose from: {', '.join(words)}.")

    return Kind(lambda value: read_text(value).lower(), check, choices=words)


def or_none(kind: Kind) -> Kind:
    """Lets `none` take a setting away."""
    return kind._replace(
        read=lambda value: None if str(value).lower() in ("none", "('none',)", "['none']") else kind.read(value)
    )


def _check_amount(pair: tuple[str, str]) -> None:
    check_word(pair[0])
    parse_amount(*pair)


def _check_named_resource(pair: tuple[str, str]) -> None:
    if pair[0] in ("cpus", "mem", "gpus", "disk", "bridge", "task-limit", "cores", "numa"):
        raise BadInput(f"{pair[0]} is not a named resource; it has an option of its own.")
    _check_amount(pair)


def _read_amounts(value: Any) -> dict[str, str]:
    amounts = {name.lower(): text for name, text in read_pairs(value).items()}
    for wrong, right in (("cpu", "cpus"), ("gpu", "gpus"), ("memory", "mem")):
        if wrong in amounts:
            raise BadInput(f"write {right}, not {wrong}.")
    return amounts


SIZE = Kind(read_text, parse_size)
FLAG = Kind(read_flag, bool)
WORD = Kind(read_text, check_word)
WORDS = Kind(read_several, check_each(check_word), repeats=True)
DURATION = Kind(read_duration, parse_duration)
PRIORITY = Kind(read_integer, check_between(-1_000_000, 1_000_000))
AMOUNTS = Kind(_read_amounts, check_each(_check_amount, 32), repeats=True)
RESOURCES = Kind(_read_amounts, check_each(_check_named_resource, 32), repeats=True)
LABELS = Kind(read_pairs, check_each(lambda pair: list(map(check_word, pair)), 64), repeats=True)
