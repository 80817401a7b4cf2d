"""The core's records. The store saves them as they are, so a new field needs a default."""

from typing import Literal, NamedTuple

from msgspec import Struct

from dibs_shared.api import State
from dibs_shared.link import Hardware, Limits

Condition = Literal["succeeded", "failed", "ended"]
Fate = Literal["cancel", "requeue"]


class Shape(NamedTuple):
    """All that decides where a task fits."""

    millicpus: int
    mem: int

    @property
    def pinned_cpus(self) -> int:
        return 0 if self.millicpus % 1000 else self.millicpus // 1000


class Failure(Struct, frozen=True, gc=False):
    position: int
    reason: str | None
    exit_code: int | None
    message: str


class Job(Struct, omit_defaults=True, gc=False):
    id: int
    user: str
    name: str
    program: str
    shape: Shape
    submitted_at: float
    size: int = 1
    at_once: int = 0
    retries: int = 0
    dependencies: list[tuple[int, Condition]] = []
    unmet: dict[int, list[Condition]] = {}
    held: bool = False
    cancelling: bool = False
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    failure: Failure | None = None  # Of the lowest position that failed.
    started_at: float | None = None
    ended_at: float | None = None

    @property
    def unfinished(self) -> int:
        return self.size - self.succeeded - self.failed - self.cancelled

    @property
    def outcome(self) -> State | None:
        if self.unfinished:
            return None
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
    fates: dict[int, Fate] | None = None
    in_doubt: bool = False  # The node has lost its memory, so any of these may have started.

    @property
    def size(self) -> int:
        return self.stop - self.first

    def __lt__(self, other: "Span") -> bool:
        return self.first < other.first


class Slot(Struct, gc=False):
    """Resources on one node, held for as long as the slot has leases."""

    id: int
    node: str
    user: str
    limits: Limits

    @property
    def shape(self) -> Shape:
        return Shape(self.limits.millicpus, self.limits.mem)


class Node(Struct):
    name: str
    journal: str
    boot: str
    hardware: Hardware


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
