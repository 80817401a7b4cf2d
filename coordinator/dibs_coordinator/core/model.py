"""The core's records. The store saves them as they are, so a new field needs a default."""

from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from dibs_shared.api import State
from dibs_shared.link import Hardware, Limits, Rendezvous
from dibs_shared.settings import NodeSettings

Condition = Literal["succeeded", "failed", "unsuccessful", "ended"]
Fate = Literal["cancel", "requeue", "suspend"]
Amounts = tuple[tuple[str, int], ...]  # Bytes of memory and disk; thousandths of anything else.


class Where(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    on: tuple[str, ...] = ()
    tolerate: tuple[str, ...] = ()
    node: str | None = None
    gpu_type: str | None = None
    needs_root: bool = False  # Its user is not the cluster's owner, so its agent has to change user.


class Shape(Struct, frozen=True, omit_defaults=True, cache_hash=True, dict=True):
    """All that decides where a task fits."""

    millicpus: int
    mem: int = 0
    milligpus: int = 0
    resources: Amounts = ()
    where: Where = Where()
    best_effort: bool = False
    cores: int = 0  # With these, `millicpus` is what they come to on the widest cores.
    numa: str = "prefer"
    volumes: Amounts = ()
    inside: int = 0

    @cached_property
    def pinned(self) -> int:
        """How many CPUs, or cores, it has to itself."""
        return self.cores or (0 if self.millicpus % 1000 or self.best_effort else self.millicpus // 1000)

    @cached_property
    def least_millicpus(self) -> int:
        return 1000 * self.cores or self.millicpus

    @cached_property
    def limits(self) -> Limits:
        """Before its CPUs and cards are chosen."""
        more = dict(self.resources)
        disk, bridge = more.get("disk", 0), "bridge" in more
        return Limits((), self.millicpus, self.mem, (), self.best_effort, (), disk, self.volumes, bridge, self.inside)

    @cached_property
    def amounts(self) -> Amounts:
        """What counts towards shares and caps."""
        usual = ("cpus", self.millicpus), ("mem", self.mem), ("gpus", self.milligpus)
        return (*(pair for pair in usual if pair[1]), *self.resources)

    @cached_property
    def node_amounts(self) -> Amounts:
        """What a node must have free. GPUs and whole cores are not here: they are counted one by one."""
        amounts = tuple(pair for pair in self.amounts if pair[0] not in ("gpus", "cpus" * bool(self.cores)))
        return amounts if self.pinned else (*amounts, ("task-limit", 1))


class Ask(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """All that decides when a task starts, and what may stop it."""

    queue: str
    user: str
    shape: Shape
    priority: int = 0
    time: float | None = None
    grace: float = 0
    no_preempt: bool = False
    protected: bool = False

    @property
    def longest(self) -> float | None:
        return None if self.time is None else self.time + self.grace


class Gang(Struct, omit_defaults=True):
    minimum: int  # Ranks below this start together, and are evicted together.
    per_node: int = 0
    within: str | None = None
    domain: str | None = None  # The value of that label where it runs.
    rendezvous: Rendezvous | None = None
    failures: int = 0
    last_attempt: int = 0
    stopping: Fate | None = None
    led: bool = False  # It ends when rank 0 does, and as that does.


class Failure(Struct, frozen=True, gc=False):
    position: int
    reason: str | None
    exit_code: int | None
    message: str


class Job(Struct, omit_defaults=True, gc=False):
    id: int
    name: str
    program: str
    ask: Ask
    submitted_at: float
    size: int = 1
    at_once: int = 0
    retries: int = 0
    retry_mem: int = 0
    gang: Gang | None = None
    dependencies: list[tuple[int, Condition]] = []
    unmet: dict[int, list[Condition]] = {}
    held: bool = False
    cancelling: bool = False
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    failure: Failure | None = None  # Of the lowest position that failed.
    evicted_by: int | None = None  # Until it starts again.
    is_target: bool = False  # Room is being kept for it.
    started_at: float | None = None
    ended_at: float | None = None
    launch: int = 0  # Equal for jobs whose starts should fail or work alike; 0 where that cannot be told.
    restored: bool = False  # It is held because it may have run since the backup that it came from.
    once: bool = False  # An eviction ends it.
    is_array: bool = False  # Set only for an array of one task; any other is told by its size.

    @property
    def unfinished(self) -> int:
        return self.size - self.succeeded - self.failed - self.cancelled

    @property
    def outcome(self) -> State | None:
        if self.unfinished:
            return None
        if self.gang and self.gang.led and self.succeeded and not self.failed:
            return State.SUCCEEDED
        if self.cancelled and (self.cancelling or not self.failed):
            return State.CANCELLED
        return State.FAILED if self.failed else State.SUCCEEDED

    def count(self, state: State, tasks: int) -> None:
        if state is State.SUCCEEDED:
            self.succeeded += tasks
        elif state is State.FAILED:
            self.failed += tasks
        else:
            self.cancelled += tasks


class Span(Struct, omit_defaults=True, gc=False):
    """Unfinished tasks of one job, from position `first` up to `stop`. A span with a slot is a lease."""

    id: int
    job: int
    first: int
    stop: int
    attempt: int = 1
    failures: int = 0
    slot: int | None = None
    started_at: float | None = None  # Set while the task at `first` runs.
    output_offset: int = 0
    local_rank: int = 0
    fates: dict[int, Fate] | None = None
    in_doubt: bool = False  # The node has lost its memory, so any of these may have started.

    @property
    def size(self) -> int:
        return self.stop - self.first

    def __lt__(self, other: "Span") -> bool:
        return self.first < other.first


class Eviction(Struct, frozen=True):
    claimant: int
    message: str


class Slot(Struct, omit_defaults=True, gc=False):
    """Resources on one node, held for as long as the slot has leases."""

    id: int
    node: str
    ask: Ask
    limits: Limits
    ends_by: float | None = None
    # A deferred slot has its room on paper, and is bound once these evicted slots have really gone.
    deferred: list[int] | None = None
    eviction: Eviction | None = None
    immune: tuple[str, ...] = ()  # The grounds that its long wait has made it safe from.


class Node(Struct):
    name: str
    journal: str
    boot: str
    hardware: Hardware
    settings: NodeSettings = msgspec.field(default_factory=NodeSettings)
    abandoned: list[int] = []  # Leases that timed out, whose tasks may still run there.


class Volume(Struct):
    user: str
    name: str
    size: int
    node: str | None = None
    has_data: bool = False
    is_declared: bool = False  # By `dibs volume create`. Any other is only a wish until it is on a node.


class PastUse(Struct, gc=False):
    """A decaying mean of the dominant share of a queue, or of a user in it."""

    queue: str
    user: str = ""
    mean: float = 0
    at: float = 0
    overasked: float = 0  # A user's recent mean of log(time limit / run time).


class Attempt(NamedTuple):
    """One finished run of one task."""

    job: int
    position: int
    attempt: int
    final: bool  # False if the task went back in line.
    state: State
    reason: str | None
    exit_code: int | None
    message: str
    node: str
    started_at: float | None
    ended_at: float
    cpu_seconds: float | None
    peak_mem: int | None
    output_offset: int
    stdout_bytes: int | None
    stderr_bytes: int | None


class Finished(NamedTuple):
    """Tasks that have reached a final state, with the number that their next attempt would have."""

    job: int
    first: int
    stop: int
    next_attempt: int
    state: State
