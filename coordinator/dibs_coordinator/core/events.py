"""What can happen to the core."""

from collections.abc import Collection

from msgspec import Struct

from dibs_coordinator.core.model import Failure, Finished, Job, Node, Volume
from dibs_shared.api import State
from dibs_shared.link import Measured, Reports, Settled
from dibs_shared.settings import NodeSettings, Policy, QueueSpec


class Event(Struct):
    pass


class Submitted(Event):
    jobs: list[Job]
    outcomes: dict[int, State]  # Of the jobs they depend on that have left memory.


class Cancelled(Event):
    job: int
    position: int | None = None


class Dismissed(Event):
    """Its waiting tasks are not needed, and end without failing it."""

    job: int


class Held(Event):
    job: int
    held: bool


class Requeued(Event):
    job: Job  # Its `failure` is already the lowest of those that stay.
    finished: list[Finished]  # The ended tasks to run again.
    running: Collection[int]  # The positions to stop and run again.
    outcomes: dict[int, State]


class Updated(Event):
    job: Job  # Made afresh from the changed options.


class Suspended(Event):
    """Hold the job, and stop what runs of it, to go on later."""

    job: int


class EndedElsewhere(Event):
    job: int
    outcome: State
    counts: dict[str, int]
    failure: Failure | None
    started_at: float | None = None


class Paused(Event):
    """Start nothing for a few seconds, and cancel what is running."""


class Restored(Event):
    """What has been loaded is a backup."""


class QueuesChanged(Event):
    specs: list[QueueSpec]  # New or changed.
    deleted: str | None = None


class PolicyChanged(Event):
    policy: Policy


class VolumeChanged(Event):
    volume: Volume
    node: str | None
    deleted: bool = False


class NodeConnected(Event):
    node: Node
    has_strays: bool = False
    release: str | None = None


class NodeSilent(Event):
    name: str


class NodeTurnedAway(Event):
    """Its agent is alive, but speaks another version."""

    name: str


class NodeMeasured(Event):
    name: str
    message: Measured


class NodeConfigured(Event):
    name: str
    settings: NodeSettings


class NodeRemoved(Event):
    name: str


class NodeReported(Event):
    name: str
    message: Reports


class NodeSettled(Event):
    name: str
    message: Settled
