"""Reads options as Slurm's getopt does, from a table: `-n4`, `-n 4`, `--ntasks=4`, `--ntasks 4` and `--ntas 4`."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dibs_shared import VERSION
from dibs_shared.errors import BadInput

# The release whose commands these follow. Tools compare it to choose their options.
SLURM_VERSION = "22.05.8"
Values = dict[str, Any]


class Refusal(BadInput):
    def __init__(self, message: str, status: int = 1, is_bare: bool = False) -> None:
        super().__init__(message)
        self.status, self.is_bare = status, is_bare


class Option:
    """It is a flag unless it has `read`. With `alone`, its value may be left out, and is then that.

    `ignored` accepts it to no effect: with that line on standard error, or if it is empty in silence.
    `refused` says what to do instead.
    """

    def __init__(
        self,
        short: str = "",
        read: Callable[[str], Any] | None = None,
        variable: str = "",
        *,
        alone: str | None = None,
        adds: bool = False,
        ignored: str | None = None,
        refused: str | None = None,
    ) -> None:
        self.short, self.read, self.variable, self.alone, self.adds = short, read, variable, alone, adds
        self.ignored, self.refused = ignored, refused


COMMON = {
    "help": Option(),
    "usage": Option(),
    "version": Option("V"),
    "verbose": Option("v", ignored=""),
}


class Parser:
    def __init__(self, command: str, options: Mapping[str, Option | str], status: int = 1) -> None:
        """A name in place of an option makes an alias. `status` is Slurm's for a bad option."""
        self.command, self._table, self._status = command, {**COMMON, **options}, status
        self.options = {name: one for name, one in self._table.items() if isinstance(one, Option)}
        self._by_letter = {letter: name for name, one in self.options.items() for letter in one.short}

    def parse(self, words: list[str], place: Callable[[int], str] = lambda _: "") -> tuple[Values, list[str]]:
        """Up to the first word that is no option. `place` says where the nth word comes from."""
        values: Values = {}
        numbered = iter(enumerate(words))
        for number, word in numbered:
            if word == "--" or word == "-" or not word.startswith("-"):
                return values, words[number + (word == "--") :]
            try:
                for name, text in self._split(word, numbered):
                    self._take(values, name, text)
            except BadInput as error:
                raise self._refusal(place(number), error) from None
        return values, []

    def parse_mixed(self, words: list[str]) -> tuple[Values, list[str]]:
        """Options may follow the other words."""
        values, rest = self.parse(words)
        if not rest:
            return values, rest
        others = []
        while rest:
            others.append(rest[0])
            later, rest = self.parse(rest[1:])
            values |= later
        return values, others

    def parse_alone(self, words: list[str]) -> Values:
        """For a command that takes nothing but options. They override its variables."""
        values, rest = self.parse(words)
        if rest:
            raise Refusal(f"{rest[0]!r} is not an option. See `{self.command} --help`.", self._status)
        return self.from_variables() | values

    def from_variables(self, prefix: str = "") -> Values:
        values: Values = {}
        for name, option in self.options.items():
            if option.variable and (text := os.environ.get(prefix + option.variable)) is not None:
                try:
                    if option.read or text.lower() not in ("0", "no"):
                        self._take(values, name, text or option.alone or "" if option.read else None)
                except BadInput as error:
                    raise self._refusal(f"{prefix}{option.variable}: ", error) from None
        return values

    def note(self, line: str) -> None:
        print(f"{self.command}: {line}", file=sys.stderr)

    def note_ignored(self, values: Values) -> None:
        for name in values:
            if why := self.options[name].ignored:
                self.note(f"--{name} is ignored: {why}")

    def _refusal(self, place: str, error: BadInput) -> Refusal:
        return Refusal(f"{place}{error}", error.status if isinstance(error, Refusal) else self._status)

    def _split(self, word: str, following: Iterator[tuple[int, str]]) -> Iterator[tuple[str, str | None]]:
        def value_for(name: str) -> str | None:
            option = self.options[name]
            if not option.read or option.alone is not None or option.refused:
                return option.alone
            if (found := next(following, None)) is None:
                raise BadInput(f"--{name} needs a value.")
            return found[1]

        if word.startswith("--"):
            begun, equals, text = word[2:].partition("=")
            name = self._complete(begun)
            yield name, text if equals else value_for(name)
            return
        for after, letter in enumerate(word[1:], 2):
            if not (name := self._by_letter.get(letter, "")):
                raise BadInput(f"unrecognized option '-{letter}'. `{self.command} --help` lists them.")
            if self.options[name].read:
                yield name, word[after:] or value_for(name)
                return
            yield name, None

    def _complete(self, begun: str) -> str:
        names = [begun] if begun in self._table else [name for name in self._table if name.startswith(begun)]
        meant = sorted({alias if isinstance(alias := self._table[name], str) else name for name in names})
        if len(meant) > 1:
            raise BadInput(f"--{begun} is ambiguous. Write one of: --{', --'.join(meant)}.")
        if not meant:
            import difflib

            near = difflib.get_close_matches(begun, self.options, n=1)
            fix = f"Did you mean --{near[0]}?" if near else f"`{self.command} --help` lists them."
            raise BadInput(f"unrecognized option '--{begun}'. {fix}")
        return meant[0]

    def _take(self, values: Values, name: str, text: str | None) -> None:
        option = self.options[name]
        if option.refused:
            raise Refusal(f"--{name} is not supported by dibs. {option.refused}")
        if text is not None and not option.read:
            raise BadInput(f"--{name} takes no value.")
        if name in ("help", "usage", "version"):
            print(f"slurm {SLURM_VERSION} (dibs {VERSION})" if name == "version" else self._help(), flush=True)
            sys.exit(0)
        try:
            value = option.read(text or "") if option.read else True
        except BadInput as error:
            raise self._refusal(f"--{name}: ", error) from None
        before = values.pop(name, [])  # So that the order of the values is that in which they were last given.
        values[name] = before + value if option.adds else value

    def _help(self) -> str:
        import textwrap

        kinds: dict[str, list[str]] = {"Honoured": [], "Accepted, to no effect": [], "Refused": []}
        for name, option in sorted(self.options.items()):
            kind = "Refused" if option.refused else "Honoured" if option.ignored is None else "Accepted, to no effect"
            kinds[kind].append(f"-{option.short[0]}/--{name}" if option.short else f"--{name}")
        lists = (
            textwrap.fill(f"{kind}: {', '.join(names)}", 100, subsequent_indent="  ", break_on_hyphens=False)
            for kind, names in kinds.items()
            if names
        )
        return "\n\n".join([f"Slurm's {self.command}, on dibs. Its options mean what they do in Slurm.", *lists])
