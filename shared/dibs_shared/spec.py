"""What a job asks for. Each option is declared once, here."""

import os
import re
import signal as signals
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from dibs_shared import options as kinds
from dibs_shared.errors import BadInput
from dibs_shared.indices import SINGLE, Indices, parse_array
from dibs_shared.options import Kind, Option, Options, flag_of, read_count, read_number, read_text, read_words
from dibs_shared.patterns import Patterns, complete, facts
from dibs_shared.text import check_wire, fill
from dibs_shared.units import parse_duration, parse_size

MAX_COMMAND_BYTES = 2 << 20
MAX_SCRIPT_BYTES = 4 << 20
MAX_NOTES_LENGTH = 8192
MAX_LINES = 1_000_000
MAX_NAME_LENGTH = 200
MAX_RETRIES = 1000
MAX_GANG = 100_000
# The grace is how long a victim can keep a claimant waiting.
MAX_GRACE_SECONDS = 3600
# Below this the kernel could take the shepherd, which is in the cgroup during the spawn, for the hog.
MIN_MEM = 16 << 20


def _read_array(value: Any) -> str:
    if isinstance(value, range):
        if not value:
            raise BadInput("the range is empty.")
        return f"{value[0]}-{value[-1]}:{value.step}"
    return ",".join(read_words(value)) if kinds.is_several(value) else read_text(value)


def _read_jobs(value: Any) -> list[int]:
    given = list(value) if kinds.is_several(value) else [value]
    words = [word for one in given for word in read_text(getattr(one, "id", one)).replace(",", " ").split()]
    if (given and not words) or not all(word.removeprefix("-").isdecimal() for word in words):
        raise BadInput(f"{' '.join(words)!r} is not the id of a whole job. Write it like 12, or 12,13.")
    return list(map(kinds.read_integer, words))


def _read_variables(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {read_text(name): read_text(text) for name, text in value.items()}
    pairs = [word.partition("=") for word in read_words([value] if isinstance(value, str) else value)]
    for name, equals, _ in pairs:
        if not equals:
            raise BadInput(f"{name!r} has no value. Write it like {name}=1.")
    return {name: text for name, _, text in pairs}


def _read_signal(value: Any) -> str:
    return value.name[3:] if isinstance(value, signals.Signals) else read_text(value)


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


def _check_grace(text: str) -> None:
    if parse_duration(text) > MAX_GRACE_SECONDS:
        raise BadInput(f"{text} is over the limit of 1h.")


def _check_gpus(gpus: float) -> None:
    if not (0.001 <= gpus < 1 or (0 <= gpus <= 1024 and gpus == int(gpus))):
        raise BadInput(f"{gpus:g} will not do. Ask for a whole number, or a fraction of one card such as 0.5.")


def _read_selectors(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{read_text(key)}={','.join(kinds.read_several(values))}" for key, values in value.items()]
    # A comma begins another selector only where a key follows it.
    words = read_words([value] if isinstance(value, str) else value)
    return [part for word in words for part in re.split(r",(?=[^,]*=)", word.replace(" ", ""))]


def parse_volume(text: str) -> tuple[str, int]:
    """The name, and the size or 0. Case does not count, as it does not in the variable that names it."""
    name, colon, size = text.partition(":")
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,62}", name, re.ASCII):
        raise BadInput(f"{name[:70]!r} will not do as a volume's name. Use up to 63 letters, digits, - and _.")
    if colon and not parse_size(size):
        raise BadInput(f"{text} has no room. Write it like {name}:10G.")
    return name.lower(), parse_size(size) if colon else 0


def parse_selector(text: str) -> tuple[str, bool, list[str]]:
    """The label, whether it must be among the values or must not, and the values."""
    match = re.fullmatch(r"([^!=]+)(!?=)([^=]+)", text)
    if not match:
        raise BadInput(f"{text!r} is not a selector. Write it like rack=r1, rack!=r1 or rack=r1,r2.")
    for word in (match[1], *match[3].split(",")):
        kinds.check_word(word)
    return match[1], match[2] == "=", match[3].split(",")


def _read_deadline(value: Any) -> str:
    """A moment is fixed here, in the submitter's time zone. A length of time counts from the submission."""
    text = kinds.read_duration(value.astimezone().isoformat() if isinstance(value, datetime) else value).strip()
    if _is_length(text):
        return text.removeprefix("+")
    from dibs_shared.moments import parse_moment

    return parse_moment(text).isoformat(timespec="seconds")


def _is_length(text: str) -> bool:
    return bool(re.fullmatch(r"\+?([\d. ]+[dhms] ?)+|\d+", text[:200], re.IGNORECASE))


def _deadline_at(text: str, now: float = 0) -> float:
    if _is_length(text):
        return now + parse_duration(text.removeprefix("+"))
    from dibs_shared.moments import parse_moment

    return parse_moment(text).timestamp()


def _check_name(name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise BadInput(f"it has {len(name)} characters. Use 1 to {MAX_NAME_LENGTH}.")
    check_wire(name)


def _check_path(path: str) -> None:
    if not 0 < len(path) < 4096:
        raise BadInput(f"the path has {len(path)} characters. Use 1 to 4095.")
    check_wire(path)


def _check_output(path: str) -> None:
    _check_path(path)
    if re.fullmatch(r"-|/dev/(std(in|out|err)|tty|fd/.*)|/proc/self/.*", path):
        raise BadInput(f"a job has no {path} of yours. Leave it out: `dibs run` and `dibs logs` print the output.")


def _check_own_variables(variables: dict[str, str]) -> None:
    check_variables(variables)
    if "CUDA_VISIBLE_DEVICES" in variables:
        raise BadInput("dibs sets CUDA_VISIBLE_DEVICES to the cards that the task is given. Ask with --gpus.")


def _check_lines(lines: list[str]) -> None:
    if not 0 < len(lines) <= MAX_LINES:
        raise BadInput(f"it has {len(lines):,} lines. A job takes 1 to {MAX_LINES:,}.")
    check_wire(" ".join(lines))


def _check_ids(ids: list[int]) -> None:
    """-1 is the job before this one in its submission."""
    if not all(0 < abs(job) < 1 << 62 for job in ids):
        raise BadInput("there is no job with that id. `dibs ls --all` lists them.")


def check_variables(variables: dict[str, str]) -> None:
    names = " ".join(variables)
    if "=" in names or "" in variables:
        raise BadInput("a variable's name cannot be empty or hold '='. Write it like NAME=value.")
    whole = f"{names} {' '.join(variables.values())}"
    if len(whole) > MAX_COMMAND_BYTES:
        raise BadInput(f"the variables are over the limit of {MAX_COMMAND_BYTES >> 20} MiB. Unset some.")
    check_wire(whole)


CPUS = Kind(read_number, _check_cpus)
MEM = Kind(read_text, _check_mem)
TIME = Kind(kinds.read_duration, _check_time)
_COMMAND = Kind(read_words, _check_command)
_GPUS = Kind(read_number, _check_gpus)
_ARRAY = Kind(_read_array, parse_array)
_LINES = Kind(read_words, _check_lines)
_GRACE = Kind(kinds.read_duration, _check_grace)
_RETRIES = Kind(read_count, kinds.check_between(0, MAX_RETRIES))
_TASKS = Kind(read_count, kinds.check_between(1, MAX_GANG))
_JOBS = Kind(_read_jobs, _check_ids, repeats=True)
_SIGNAL = Kind(_read_signal, parse_signal)
_NAME = Kind(read_text, _check_name)
_VARIABLES = Kind(_read_variables, _check_own_variables, repeats=True)
_SELECTORS = Kind(_read_selectors, kinds.check_each(parse_selector, 32), repeats=True)
_PATH = Kind(read_text, _check_path)
_OUTPUT = Kind(read_text, _check_output)
_NUMA, _NETWORK = kinds.one_of("prefer", "single", "spread"), kinds.one_of("host", "bridge")
_VOLUMES = Kind(kinds.read_several, kinds.check_each(parse_volume, 16), repeats=True)
_DEADLINE = Kind(_read_deadline, _deadline_at)
_FLAG, _WORD = kinds.FLAG, kinds.WORD


class Notice(Struct, forbid_unknown_fields=True, gc=False):
    """A signal that comes some seconds before the time limit, and at an eviction in place of the job's own."""

    signal: str
    seconds: float
    to: str  # "all" of the task's processes, its "command" alone, or those of this name.


class JobSpec(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    command: Annotated[list[str], Option(_COMMAND, "CMD...", "The program and its arguments.")]

    cpus: Annotated[float | None, Option(CPUS, "N", "Whole CPUs are pinned; a fraction shares. Default 1.")] = None
    mem: Annotated[str | None, Option(MEM, "SIZE", "Memory to reserve and enforce, such as 4G.")] = None
    gpus: Annotated[float, Option(_GPUS, "N", "Whole cards, or a fraction of one.")] = 0
    gpu_type: Annotated[str | None, Option(_NAME, "MODEL", "Words of the cards' name, such as a100.")] = None
    cores: Annotated[int | None, Option(_TASKS, "N", "Whole physical cores, in place of --cpus.")] = None
    numa: Annotated[str, Option(_NUMA, "HOW", "prefer one NUMA node (default), single, or spread.")] = "prefer"
    disk: Annotated[str | None, Option(kinds.SIZE, "SIZE", "Private scratch space, at $TMPDIR.")] = None
    volume: Annotated[list[str], Option(_VOLUMES, "NAME[:SIZE]", "Lasting space, at $DIBS_VOLUME_NAME.")] = []
    network: Annotated[str, Option(_NETWORK, "MODE", "host (default), or bridge for its own address.")] = "host"
    resource: Annotated[dict[str, str], Option(kinds.RESOURCES, "NAME=N", "A named resource.")] = {}
    on: Annotated[list[str], Option(_SELECTORS, "KEY=VALUE", "Only nodes so labelled. Also != and a,b.")] = []
    tolerate: Annotated[list[str], Option(kinds.WORDS, "KEY", "Nodes with this taint too.")] = []
    node: Annotated[str | None, Option(_WORD, "NAME", "Only this node.")] = None

    array: Annotated[str | None, Option(_ARRAY, "RANGE", "A task for each index {}, as in 1-100:2%10.")] = None
    each: Annotated[list[str] | None, Option(_LINES, "FILE", "A task for each line {}. - reads stdin.")] = None
    tasks: Annotated[int | None, Option(_TASKS, "N", "A gang: tasks that start together.")] = None
    min_tasks: Annotated[int | None, Option(_TASKS, "M", "Start once this many can. Default: all.")] = None
    per_node: Annotated[int | None, Option(_TASKS, "K", "This many of the gang on each node.")] = None
    within: Annotated[str | None, Option(_WORD, "LABEL", "All on nodes with one value of this label.")] = None

    queue: Annotated[str, Option(_WORD, "QUEUE", "Default: default.")] = "default"
    priority: Annotated[int, Option(kinds.PRIORITY, "P", "Higher goes first; above 0 it may evict.")] = 0
    best_effort: Annotated[bool, Option(_FLAG, "", "Use idle capacity, and be evicted first.")] = False
    no_preempt: Annotated[bool, Option(_FLAG, "", "Never evict others.")] = False
    protected: Annotated[bool, Option(_FLAG, "", "Never be evicted.")] = False
    hold: Annotated[bool, Option(_FLAG, "", "Start nothing until `dibs release`.")] = False
    after: Annotated[list[int], Option(_JOBS, "ID", "Start once these jobs have succeeded.")] = []
    after_any: Annotated[list[int], Option(_JOBS, "ID", "Start once these jobs have ended.")] = []
    after_fail: Annotated[list[int], Option(_JOBS, "ID", "Start once these jobs have failed.")] = []

    time: Annotated[str | None, Option(TIME, "TIME", "Stop a task after this long, such as 1h30m.")] = None
    retries: Annotated[int, Option(_RETRIES, "N", "Run a failed task again, up to N times.")] = 0
    retry_mem: Annotated[str | None, Option(MEM, "SIZE", "What to ask for once a task has run out.")] = None
    signal: Annotated[str, Option(_SIGNAL, "NAME", "Sent at the time limit or an eviction: TERM.")] = "TERM"
    grace: Annotated[str, Option(_GRACE, "TIME", "From that signal until the kill. Default 10s.")] = "10s"

    deadline: Annotated[str | None, Option(_DEADLINE, "WHEN", "Run when the grid is cleanest, and end by then.")] = None
    suspendable: Annotated[bool, Option(_FLAG, "", "It checkpoints, so it may be stopped for dirty hours.")] = False
    cluster: Annotated[list[str], Option(kinds.WORDS, "NAME", "Where it may run: names, or any. Default local.")] = []

    name: Annotated[str | None, Option(_NAME, "NAME", "Default: the program's name.")] = None
    env: Annotated[dict[str, str], Option(_VARIABLES, "K=V", "Add to the submitter's environment.")] = {}
    cwd: Annotated[str, Option(_PATH, "DIR", "The working folder. Default: the current one.")] = "/"
    output: Annotated[str | None, Option(_OUTPUT, "PATH", "Write the output here. {} is the index.")] = None

    # Set by the client, not by options.
    umask: int = 0o022
    split_stderr: bool = False
    takes_input: bool = False
    worker: bool = False  # Of an Executor: each attempt gets input, and a pipe for its replies.
    window: tuple[int, int] | None = None  # Rows and columns, if it gets a terminal.
    script: bytes = b""  # It is run in place of the command's program, which then only names it.
    patterns: Patterns | None = None
    notice: Notice | None = None
    led: bool = False  # Of a gang: only rank 0 runs the command. The others keep their room until it ends.
    once: bool = False  # An eviction ends it.
    after_unsuccessful: list[int] = []  # It starts once these have failed or been cancelled.
    notes: dict[str, str] = {}  # For whatever submitted it. Every user can read them.

    @property
    def indices(self) -> Indices:
        if self.tasks:
            return parse_array(f"0-{self.tasks - 1}")
        return parse_array(self.array) if self.array else SINGLE

    @property
    def is_single(self) -> bool:
        return not (self.array or self.each or (self.tasks or 1) > 1)

    @property
    def may_leave(self) -> bool:
        return any(name != "local" for name in self.cluster)

    @property
    def is_flexible(self) -> bool:
        return bool(self.deadline or (self.cluster and self.may_leave))

    @property
    def cpu_count(self) -> float:
        return float(self.cores or not self.best_effort) if self.cpus is None else self.cpus

    def take_lines(self) -> list[str] | None:
        """Makes a job of `each` the array of its lines' numbers."""
        lines, self.each = self.each, None
        if lines:
            self.array = f"1-{len(lines)}"
        return lines

    def output_path(self, index: int) -> str | None:
        return self.output and os.path.join(self.cwd, fill(self.output, str(index)))

    def facts(self, job: int, position: int, attempt: int, node: str, hosts: str = "") -> dict[str, str]:
        """For its patterns."""
        indices = self.indices
        is_last = position == indices.size - 1 or not self.array
        return facts(job, indices.index_at(position), is_last, attempt, node, hosts)

    def output_file(self, job: int, position: int, attempt: int, node: str) -> str | None:
        """None if dibs keeps the output."""
        if self.patterns and self.patterns.stdout and not (self.led and position):
            return os.path.join(self.cwd, complete(self.patterns.stdout, self.facts(job, position, attempt, node)))
        return self.output and self.output_path(self.indices.index_at(position))


OPTIONS = Options(JobSpec, "job")
DEPENDENCIES = ("after", "after_any", "after_fail")
# What `dibs update` can change.
CHANGEABLE = (
    *("cpus", "mem", "gpus", "resource", "on", "tolerate", "node", "tasks", "min_tasks", "per_node", "within"),
    *("cores", "numa", "gpu_type", "disk", "network", "retry_mem"),
    *("queue", "priority", "best_effort", "no_preempt", "protected", "time", "retries", "name"),
    *("deadline", "suspendable", "cluster"),
)


def deadline_of(spec: JobSpec, now: float) -> float | None:
    return _deadline_at(spec.deadline, now) if spec.deadline else None


def make_spec(options: Mapping[str, Any]) -> JobSpec:
    """A checked spec from options in any of the forms that people and programs give them."""
    fields = OPTIONS.read_all(options)
    spec = JobSpec(fields.pop("command", None) or OPTIONS.read("command", []), **fields)
    _check_together(spec)
    return spec


def check_spec(spec: JobSpec) -> None:
    """For a spec that arrived ready made."""
    for name, value in msgspec.to_builtins(spec).items():  # Only what differs from the defaults.
        if name in OPTIONS and value is not None:
            try:
                OPTIONS[name].kind.check(value)
            except BadInput as error:
                raise BadInput(f"{flag_of(name)}: {error}") from None
    if not spec.cwd.startswith("/"):
        raise BadInput(f"cwd: {spec.cwd!r} is relative. Give a path that begins with /.")
    if not 0 <= spec.umask <= 0o777:
        raise BadInput("umask: it is out of range. Give 0 to 511.")
    _check_clients_fields(spec)
    _check_together(spec)


def meets_selectors(on: Iterable[str], node: str, labels: dict[str, str]) -> bool:
    """Without such a label, `node` is the node's name."""
    known = {"node": node} | labels
    return all((known.get(label) in values) == wanted for label, wanted, values in map(parse_selector, on))


def check_script_size(script: bytes) -> None:
    if len(script) > MAX_SCRIPT_BYTES:
        raise BadInput(f"The script is over the limit of {MAX_SCRIPT_BYTES >> 20} MiB. Keep its data in a file.")


def _check_clients_fields(spec: JobSpec) -> None:
    check_script_size(spec.script)
    if spec.notes and sum(map(len, (*spec.notes, *spec.notes.values()))) + len(spec.notes) > MAX_NOTES_LENGTH:
        raise BadInput(f"The job's notes are over the limit of {MAX_NOTES_LENGTH:,} characters. Shorten them.")
    if patterns := spec.patterns:
        _check_own_variables(patterns.env)
        for path in filter(None, (patterns.stdin, patterns.stdout, patterns.stderr)):
            _check_output(path)
        if patterns.stdout and (spec.output or spec.window or spec.worker):
            raise BadInput("patterns: stdout goes with neither --output, a terminal nor an Executor.")
    if spec.notice:
        parse_signal(spec.notice.signal)
        if not 0 <= spec.notice.seconds < 1 << 32:
            raise BadInput("notice: its seconds are out of range. Give 0 or more.")
    if spec.led and (not spec.tasks or spec.min_tasks):
        raise BadInput("led: it describes a gang that starts whole. Give --tasks, and no --min-tasks.")
    if spec.after_unsuccessful:
        _check_ids(spec.after_unsuccessful)
        if spec.is_flexible:
            raise BadInput("after_unsuccessful goes with neither --deadline nor --cluster.")


def _check_together(spec: JobSpec) -> None:
    if bool(spec.array) + bool(spec.each) + bool(spec.tasks) > 1:
        raise BadInput("--array, --each and --tasks cannot go together. Use one of them.")
    if (spec.min_tasks or spec.per_node or spec.within) and not spec.tasks:
        raise BadInput("--min-tasks, --per-node and --within describe a gang. Give --tasks too.")
    if (spec.min_tasks or 0) > (spec.tasks or 0):
        raise BadInput(f"--min-tasks {spec.min_tasks} is more than --tasks {spec.tasks}. Lower it.")
    if spec.cores and (spec.cpus is not None or spec.best_effort):
        raise BadInput("--cores pins whole cores, so it goes with neither --cpus nor --best-effort. Drop one.")
    if spec.numa != "prefer" and (spec.best_effort or spec.cpu_count < 1 or spec.cpu_count % 1):
        raise BadInput(f"--numa {spec.numa} places pinned CPUs. Ask for a whole number of --cpus, or for --cores.")
    if spec.gpu_type and not spec.gpus:
        raise BadInput("--gpu-type says which cards, but not how many. Give --gpus too.")
    if spec.retry_mem and not (spec.retries and parse_size(spec.retry_mem) > parse_size(spec.mem or "0")):
        raise BadInput("--retry-mem needs --retries, and must be more than --mem.")
    if len({parse_volume(text)[0].replace("-", "_") for text in spec.volume}) < len(spec.volume):
        raise BadInput("--volume: two of them would have the same variable. Name each once, and unlike the others.")
    if spec.tasks and spec.network == "bridge":
        raise BadInput("Ranks meet at their node's address, so a gang cannot use --network bridge. Drop it.")
    if spec.tasks and spec.volume and {spec.min_tasks or spec.tasks, spec.per_node or spec.tasks} != {spec.tasks}:
        raise BadInput("A volume is on one node, so all of its gang must be. Drop --per-node and --min-tasks.")
    if spec.window and not (spec.is_single and not spec.output and all(0 <= side < 1 << 16 for side in spec.window)):
        raise BadInput("--pty is for a job of one task, without --output.")
    if spec.worker and (spec.tasks or spec.window or spec.is_flexible):
        raise BadInput("An Executor's workers have no gang, terminal, deadline or other cluster.")
    if spec.suspendable and (spec.array or spec.each):
        raise BadInput("--suspendable is for one task or one gang. Drop it: an array is planned whole.")
    if spec.cluster and spec.may_leave and (spec.volume or spec.node):
        raise BadInput("--volume and --node tie a job to this cluster, so it cannot take --cluster. Drop one.")
    if spec.best_effort and spec.protected:
        raise BadInput("--best-effort work is there to be evicted, so it cannot be --protected. Drop one.")
    tasks = len(spec.each) if spec.each else spec.indices.size
    if spec.output and tasks > 1 and spec.output != os.devnull and spec.output_path(0) == spec.output_path(1):
        raise BadInput("--output: the tasks would overwrite each other. Put {} in it, as in out/{}.log.")
