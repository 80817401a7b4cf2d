"""What a job asks for. Each field is declared once, here, and becomes a command-line option, a job-file
key, an SDK argument and a JSON field."""

import os
import signal as signals
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Annotated, Any, NamedTuple

from msgspec import Struct

from dibs_shared.errors import BadInput
from dibs_shared.indices import SINGLE, Indices, parse_array
from dibs_shared.text import check_wire, fill, to_wire
from dibs_shared.units import parse_duration, parse_size

MAX_COMMAND_BYTES = 2 << 20
MAX_LINES = 1_000_000
MAX_NAME_LENGTH = 200
MAX_RETRIES = 1000
# Below this the kernel could take the shepherd, which is in the cgroup during the spawn, for the hog.
MIN_MEM = 16 << 20


class Kind(NamedTuple):
    """`read` takes a value as a person or a program gives it; `check` judges what is in a spec."""

    read: Callable[[Any], Any]
    check: Callable[[Any], object]
    repeats: bool = False


class Option(NamedTuple):
    kind: Kind
    metavar: str  # Empty for a flag.
    help: str


def _read_text(value: Any) -> str:
    if isinstance(value, str):
        return to_wire(value)
    if isinstance(value, bytes | os.PathLike):
        return to_wire(os.fsdecode(value))
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise BadInput(f"expected one word or number, not {value!r:.60}. If it is text, put it in quotes.")
    return str(value)


def _read_words(value: Any) -> list[str]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise BadInput(f"expected a list, such as ['a', 'b'], not {value!r:.60}.")
    return [_read_text(word) for word in value]


def _read_number(value: Any) -> float:
    try:
        return float(_read_text(value))
    except ValueError:
        raise BadInput(f"{value!r} is not a number. Write it like 4 or 0.5.") from None


def _read_count(value: Any) -> int:
    text = _read_text(value).strip()
    if not text.isdecimal() or len(text) > 18:
        raise BadInput(f"{text!r} is not a whole number. Write it like 3.")
    return int(text)


def _read_flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise BadInput(f"{value!r} is neither true nor false.")
    return word in ("true", "yes", "on", "1")


def _read_duration(value: Any) -> str:
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else _read_text(value)


def _read_array(value: Any) -> str:
    if isinstance(value, range):
        if not value:
            raise BadInput("the range is empty.")
        return f"{value[0]}-{value[-1]}:{value.step}"
    return ",".join(_read_words(value)) if isinstance(value, list | tuple) else _read_text(value)


def _read_jobs(value: Any) -> list[int]:
    given = value if isinstance(value, list | tuple | set) else [value]
    words = [word for one in given for word in _read_text(getattr(one, "id", one)).replace(",", " ").split()]
    if (given and not words) or not all(map(str.isdecimal, words)):
        raise BadInput(f"{' '.join(words)!r} is not the id of a whole job. Write it like 12, or 12,13.")
    return list(map(_read_count, words))


def _read_variables(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {_read_text(name): _read_text(text) for name, text in value.items()}
    pairs = [word.partition("=") for word in _read_words([value] if isinstance(value, str) else value)]
    for name, equals, _ in pairs:
        if not equals:
            raise BadInput(f"{name!r} has no value. Write it like {name}=1.")
    return {name: text for name, _, text in pairs}


def _read_signal(value: Any) -> str:
    return value.name[3:] if isinstance(value, signals.Signals) else _read_text(value)


def parse_signal(text: str) -> signals.Signals:
    name = text.strip().upper().removeprefix("SIG")
    try:
        return signals.Signals(int(name)) if name.isdecimal() else signals.Signals["SIG" + name]
    except (KeyError, ValueError):
        raise BadInput(f"{text!r} is not a signal. Write it like TERM, INT or USR1.") from None


def _check_command(command: list[str]) -> None:
    if not command or not command[0]:
        raise BadInput("there is none. Give one, as in: dibs submit -- python fit.py")
    whole = " ".join(command)
    if len(whole) > MAX_COMMAND_BYTES:
        raise BadInput(f"it is over the limit of {MAX_COMMAND_BYTES >> 20} MiB. Pass the data in a file.")
    check_wire(whole)


def _check_cpus(cpus: float) -> None:
    if not (cpus == 0 or 0.01 <= cpus <= 1_000_000):
        raise BadInput(f"{cpus:g} is out of range. Ask for 0, or for 0.01 to 1,000,000.")


def _check_mem(text: str) -> None:
    if 0 < parse_size(text) < MIN_MEM:
        raise BadInput(f"{text} is too little for a process to start in. Ask for {MIN_MEM >> 20}M or more.")


def _check_time(text: str) -> None:
    if not parse_duration(text):
        raise BadInput("a limit of zero would stop the job at once. Leave it out for no limit.")


def _check_retries(retries: int) -> None:
    if not 0 <= retries <= MAX_RETRIES:
        raise BadInput(f"{retries} is out of range. Ask for 0 to {MAX_RETRIES}.")


def _check_name(name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise BadInput(f"it has {len(name)} characters. Use 1 to {MAX_NAME_LENGTH}.")
    check_wire(name)


def _check_path(path: str) -> None:
    if not 0 < len(path) < 4096:
        raise BadInput(f"the path has {len(path)} characters. Use 1 to 4095.")
    check_wire(path)


def _check_lines(lines: list[str]) -> None:
    if not 0 < len(lines) <= MAX_LINES:
        raise BadInput(f"it has {len(lines):,} lines. A job takes 1 to {MAX_LINES:,}.")
    check_wire(" ".join(lines))


def _check_ids(ids: list[int]) -> None:
    if not all(0 < job < 1 << 62 for job in ids):
        raise BadInput("there is no job with that id. `dibs ls --all` lists them.")


def check_variables(variables: dict[str, str]) -> None:
    names = " ".join(variables)
    if "=" in names or "" in variables:
        raise BadInput("a variable's name cannot be empty or hold '='. Write it like NAME=value.")
    whole = f"{names} {' '.join(variables.values())}"
    if len(whole) > MAX_COMMAND_BYTES:
        raise BadInput(f"the variables are over the limit of {MAX_COMMAND_BYTES >> 20} MiB. Unset some.")
    check_wire(whole)


_COMMAND = Kind(_read_words, _check_command)
_CPUS = Kind(_read_number, _check_cpus)
_MEM = Kind(_read_text, _check_mem)
_ARRAY = Kind(_read_array, parse_array)
_LINES = Kind(_read_words, _check_lines)
_TIME = Kind(_read_duration, _check_time)
_GRACE = Kind(_read_duration, parse_duration)
_RETRIES = Kind(_read_count, _check_retries)
_JOBS = Kind(_read_jobs, _check_ids, repeats=True)
_SIGNAL = Kind(_read_signal, parse_signal)
_NAME = Kind(_read_text, _check_name)
_VARIABLES = Kind(_read_variables, check_variables, repeats=True)
_PATH = Kind(_read_text, _check_path)
_FLAG = Kind(_read_flag, bool)


class JobSpec(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    command: Annotated[list[str], Option(_COMMAND, "CMD...", "The program and its arguments.")]
    cpus: Annotated[
        float, Option(_CPUS, "N", "Whole CPUs are pinned; a fraction shares the rest. Default 1.")
    ] = 1.0
    mem: Annotated[str | None, Option(_MEM, "SIZE", "Memory to reserve and enforce, such as 4G.")] = None
    array: Annotated[
        str | None, Option(_ARRAY, "RANGE", "A task for each index, such as 1-100:2%10. {} is the index.")
    ] = None
    each: Annotated[
        list[str] | None, Option(_LINES, "FILE", "A task for each line (- reads stdin). {} is the line.")
    ] = None
    time: Annotated[str | None, Option(_TIME, "TIME", "Stop a task after this long, such as 1h30m.")] = None
    retries: Annotated[int, Option(_RETRIES, "N", "Run a failed task again, up to N times.")] = 0
    after: Annotated[list[int], Option(_JOBS, "ID", "Start once these jobs have succeeded.")] = []
    after_any: Annotated[list[int], Option(_JOBS, "ID", "Start once these jobs have ended.")] = []
    after_fail: Annotated[list[int], Option(_JOBS, "ID", "Start once these jobs have failed.")] = []
    signal: Annotated[
        str, Option(_SIGNAL, "NAME", "Sent at the time limit, or on a requeue. Default TERM.")
    ] = "TERM"
    grace: Annotated[str, Option(_GRACE, "TIME", "From that signal until the kill. Default 10s.")] = "10s"
    name: Annotated[str | None, Option(_NAME, "NAME", "Default: the program's name.")] = None
    hold: Annotated[bool, Option(_FLAG, "", "Start nothing until `dibs release`.")] = False
    env: Annotated[dict[str, str], Option(_VARIABLES, "K=V", "Add to the submitter's environment.")] = {}
    cwd: Annotated[str, Option(_PATH, "DIR", "The working folder. Default: the current one.")] = "/"
    output: Annotated[str | None, Option(_PATH, "PATH", "Write the output here. {} is the task's index.")] = (
        None
    )
    # Set by the client, not by options.
    umask: int = 0o022
    split_stderr: bool = False
    takes_input: bool = False

    @property
    def indices(self) -> Indices:
        return parse_array(self.array) if self.array else SINGLE

    def output_path(self, index: int) -> str | None:
        return self.output and os.path.join(self.cwd, fill(self.output, str(index)))


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in JobSpec.__annotations__.items()
    if hasattr(hint, "__metadata__")
}
_DEFAULTS = JobSpec([""])


def flag_of(name: str) -> str:
    return name if name == "command" else "--" + name.replace("_", "-")


def option_named(key: str) -> Option:
    if key not in OPTIONS:
        import difflib

        near = difflib.get_close_matches(str(key), OPTIONS, n=1, cutoff=0.5)
        fix = f"Did you mean {near[0]!r}?" if near else f"The options are: {', '.join(OPTIONS)}."
        raise BadInput(f"{key!r} is not a job option. {fix}")
    return OPTIONS[key]


def read_option(name: str, value: Any) -> Any:
    kind = option_named(name).kind
    try:
        value = kind.read(value)
        kind.check(value)
    except BadInput as error:
        raise BadInput(f"{flag_of(name)}: {error}") from None
    return value


def make_spec(options: Mapping[str, Any]) -> JobSpec:
    """A checked spec from options in any of the forms that people and programs give them."""
    fields = {name: read_option(name, value) for name, value in options.items() if value is not None}
    spec = JobSpec(fields.pop("command", None) or read_option("command", []), **fields)
    _check_together(spec)
    return spec


def check_spec(spec: JobSpec) -> None:
    """For a spec that arrived ready made."""
    for name, option in OPTIONS.items():
        value = getattr(spec, name)
        if name == "command" or value != getattr(_DEFAULTS, name):
            try:
                option.kind.check(value)
            except BadInput as error:
                raise BadInput(f"{flag_of(name)}: {error}") from None
    if not spec.cwd.startswith("/"):
        raise BadInput(f"cwd: {spec.cwd!r} is relative. Give a path that begins with /.")
    if not 0 <= spec.umask <= 0o777:
        raise BadInput("umask: it is out of range. Give 0 to 511.")
    _check_together(spec)


def _check_together(spec: JobSpec) -> None:
    if spec.array and spec.each:
        raise BadInput("--array and --each cannot go together. Use one of them.")
    tasks = len(spec.each) if spec.each else spec.indices.size
    if spec.output and tasks > 1 and spec.output != os.devnull and spec.output_path(0) == spec.output_path(1):
        raise BadInput("--output: the tasks would overwrite each other. Put {} in it, as in out/{}.log.")
