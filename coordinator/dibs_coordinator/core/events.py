"""What can happen to the core."""

from msgspec import Struct

from dibs_coordinator.core.model import Finished, Job, Node
from dibs_shared.api import State
from dibs_shared.link import Reports, Settled


class Event(Struct):
    pass


class Submitted(Event):
    jobs: list[Job]
    outcomes: dict[int, State]  # Of the jobs they depend on that have left memory.


class Cancelled(Event):
    job: int
    position: int | None = None


class Held(Event):
    job: int
    held: bool


class Requeued(Event):
    job: Job  # Its `failure` is already the lowest of those that stay.
    finished: list[Finished]  # The ended tasks to run again.
    running: list[int]  # The positions to stop and run again.
    outcomes: dict[int, State]


class Paused(Event):
    """Start nothing more, and cancel what is running."""


class NodeConnected(Event):
    node: Node


class NodeSilent(Event):
    name: str


class NodeDiskChanged(Event):
    name: str
    full: bool


class NodeReported(Event):
    name: str
    message: Reports


class NodeSettled(Event):
    name: str
    message: Settled
