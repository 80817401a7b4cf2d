"""What the planner knows of jobs and clusters, and what it decides."""

from typing import Literal, NamedTuple

from msgspec import Struct

from dibs_shared.api import JobInfo
from dibs_shared.carbon import ANY, LOCAL, Amounts, Load, Power, Series, Stretch


class Flexible(Struct, omit_defaults=True):
    """A job that has a deadline, or may run elsewhere. The core has it as held until it is released here."""

    job: int
    deadline: float | None
    clusters: list[str]
    suspendable: bool
    # While it is handing over, the other cluster may or may not have it. Only that one's answer ends the doubt.
    phase: Literal["planned", "here", "handing", "away"] = "planned"
    cluster: str | None = None  # Once it has been released, it stays there.
    is_suspended: bool = False
    done_seconds: float = 0
    planned_at: float | None = None
    is_held: bool = False  # By its user.
    is_hurried: bool = False  # Its user wants it to start now.
    refusals: dict[str, str] = {}  # By cluster.

    key: str = ""  # From its submission on, so that a hub which is restored can still find it.
    cluster_id: str = ""
    serial: int = 0
    is_cancelled: bool = False
    cancelled_tasks: list[int] = []
    requeues: int = 0
    only_failed: bool = False
    there: JobInfo | None = None
    running_since: float | None = None
    stretches: list[Stretch] = []

    @property
    def is_elsewhere(self) -> bool:
        return self.phase in ("handing", "away")

    @property
    def is_movable(self) -> bool:
        return self.phase == "planned" or (self.suspendable and self.deadline is not None and self.phase != "handing")

    @property
    def may_leave(self) -> bool:
        return self.cluster is None and self.clusters != [LOCAL]

    def follow(self, step: "Step", now: float, stop_seconds: float) -> Literal["release", "suspend", "resume"] | None:
        """What the plan asks for now. The caller does it, and for a release sets the phase."""
        should_run, self.planned_at = step.runs_at(now) or self.is_hurried, step.start_at
        if self.phase == "planned":
            if not (should_run and self.may_use(step.cluster)):
                return None
            self.cluster = step.cluster
            return "release"
        if self.is_suspended != should_run or not self.is_movable:
            return None
        if not should_run and self.running_since is not None:
            self.done_seconds += max(0, now - self.running_since - stop_seconds)
        self.is_suspended, self.running_since = not should_run, None
        return "resume" if should_run else "suspend"

    def may_use(self, cluster: str) -> bool:
        is_allowed = cluster == self.cluster if self.cluster else cluster in self.clusters or ANY in self.clusters
        return is_allowed and cluster not in self.refusals


class Site(NamedTuple):
    name: str
    power: Power
    load: Load
    forecast: Series | None  # None if it has no source.
    is_stale: bool = False


class Wish(NamedTuple):
    job: int
    user: str
    each: Amounts  # Of one task.
    tasks: int
    least: int  # How many run at once.
    most: int
    limit: float  # Of one task.
    done: float
    submitted_at: float
    due_at: float | None
    sites: tuple[str, ...]
    suspendable: bool
    is_running: bool  # Or released, and in line.
    planned_at: float | None = None
    has_started: bool = False


class Step(NamedTuple):
    cluster: str
    pieces: list[tuple[float, float]]
    grams: float | None = None
    grams_at_once: float | None = None

    @property
    def start_at(self) -> float:
        return self.pieces[0][0]

    def runs_at(self, now: float) -> bool:
        return any(start <= now < stop for start, stop in self.pieces) or now >= self.pieces[-1][0]
