"""The core's state, and the moves of waiting tasks that keep its indexes and its saved form in step."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from dibs_coordinator.core.blame import Blame
from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.filters import Eligibility
from dibs_coordinator.core.fragmentation import Fragmentation
from dibs_coordinator.core.lines import Lines, Together
from dibs_coordinator.core.model import Ask, Job, Slot, Span, Volume
from dibs_coordinator.core.nodes import Host, Nodes
from dibs_coordinator.core.pace import Pace
from dibs_coordinator.core.queues import Holder, Queue, Queues
from dibs_shared.link import TaskUsage
from dibs_shared.settings import Policy
from dibs_shared.units import parse_duration

if TYPE_CHECKING:
    from dibs_coordinator.core.reservation import Reservation

NEVER = float("inf")
_first_of = attrgetter("first")


@lru_cache(maxsize=4096)
def shared_copy(ask: Ask) -> Ask:
    """Equal asks become one object, which is smaller, and works out its hash and amounts once."""
    return ask


class Times(NamedTuple):
    """The policy's, in seconds."""

    lend: float
    patience: float
    age: float


class Backlog(list[Span]):
    """A job's tasks that have no slot, in order."""

    __slots__ = ("tasks",)

    def __init__(self) -> None:
        self.tasks = 0


def _holding(spans: Sequence[Span], position: int) -> Span | None:
    after = bisect_right(spans, position, key=_first_of)
    return spans[after - 1] if after and position < spans[after - 1].stop else None


class Occupancy:
    """What a slot holds. Unlike the slot, this is worked out again after a restart."""

    __slots__ = ("leases", "progress_at", "recalled", "slot", "tasks")

    def __init__(self, slot: Slot, now: float) -> None:
        self.slot = slot
        self.leases: dict[int, Span] = {}  # In the order that they run.
        self.tasks = 0
        self.progress_at = now
        self.recalled = False

    @property
    def first(self) -> Span:
        return next(iter(self.leases.values()))


class Cluster:
    def __init__(self, seed: int = 0, last_id: int = 0, leasing: bool = True) -> None:
        self.now = 0.0
        self.chance = Random(seed)
        self.last_id = last_id  # Of spans and slots.
        self.last_sent_id = last_id  # Slots after this one are not yet known to any agent.
        self.paused_until = -NEVER
        self.effects = Effects()
        self.round_due = False
        self.wake_at = NEVER  # When a round is due though nothing has happened.

        self.nodes, self.queues = Nodes(), Queues()
        self.eligible, self.lines = Eligibility(self.nodes), Lines(self.queues)
        self.fragmentation = Fragmentation(self.nodes, self.eligible)
        self.set_policy(Policy())

        self.owner: str | None = None  # The user that an agent without root stands for.
        self.node_timeout = self.roll_call_at = NEVER
        self.silent_since: dict[str, float] = {}  # The silent nodes that have slots.
        self.heard_since = 0.0  # Since then, some node has always been connected.
        self.restored_at_id = 0  # Leases before it may have been granted by a store that is lost.
        self.blame = Blame()

        self.volumes: dict[tuple[str, str], Volume] = {}
        self.jobs: dict[int, Job] = {}  # Ended jobs leave when their effects are taken.
        self.jobs_by_user: defaultdict[str, int] = defaultdict(int)
        self.waiting: dict[int, Backlog] = {}
        self.dependents: dict[int, set[int]] = {}
        self.leases: dict[int, Span] = {}
        self.leases_of: dict[int, dict[int, Span]] = {}  # By job.
        self._ordered_leases: tuple[tuple[int, int], list[Span]] = (0, 0), []

        self.slots: dict[int, Occupancy] = {}
        self.endings: list[tuple[float, int]] = []  # The slots that have a time limit, soonest first.
        self.best_effort: dict[int, Slot] = {}  # Those that hold something.
        self.deferred: dict[int, Occupancy] = {}
        self.leaving: dict[int, Slot] = {}
        self.evict_at: dict[int, float] = {}  # Slots of short tasks get a moment to empty by themselves.
        self.usage: dict[int, TaskUsage] = {}
        self.gpus_idle_since: dict[int, float] = {}
        self.claims_from = 0.0  # Searching for victims in vain is dear, so it pauses the search.

        self.targets: list[int] = []  # As the last round left them.
        self.at_caps: dict[tuple[Queue, str], int] = {}
        self.reservations: dict[int, Reservation] = {}

        self.growths = 0  # How often room has come free.

        self.pace = Pace(leasing)
        self.hungry: dict[int, Occupancy] = {}  # Slots of short tasks that may have room for more.
        self.deep: dict[int, Occupancy] = {}  # Slots that were given more than one task.
        self.claims_changed = False  # Since the last round, room came free or a line has a new head.

    @property
    def paused(self) -> bool:
        return self.now < self.paused_until

    @property
    def epoch(self) -> int:
        """While this stays the same, nodes only fill up."""
        return self.growths + self.nodes.version

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.times = Times(*(parse_duration(getattr(policy, name)) for name in Times._fields))
        self.queues.half_life = parse_duration(policy.half_life)

    def standing(self, holder: Holder) -> float:
        """Lower goes first: what it holds now, plus what it has used."""
        return holder.share + holder.past_at(self.now, self.queues.half_life) if self.policy.fair else 0

    def standing_in_trial(self, holder: Holder) -> float:
        share = self.queues.share_of(holder, self.queues.totals)
        return self.standing(holder) + share - holder.share if self.policy.fair else 0

    def wake(self, at: float) -> None:
        self.wake_at = min(self.wake_at, at)

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def spans_of(self, job: int) -> Iterator[Span]:
        yield from self.leases_of.get(job, {}).values()
        yield from self.waiting.get(job, ())

    def running(self, job: int) -> list[Span]:
        """The job's leases whose first task has started."""
        return [lease for lease in self.leases_of.get(job, {}).values() if lease.started_at is not None]

    def span_at(self, job: int, position: int) -> Span | None:
        return _holding(self.waiting.get(job, ()), position) or _holding(self._leases_in_order(job), position)

    def _leases_in_order(self, job: int) -> list[Span]:
        """Kept for the next question. Ids are never used again, so the count and the newest show any change."""
        leases = self.leases_of.get(job, {})
        if (state := (len(leases), next(reversed(leases), 0))) != self._ordered_leases[0]:
            self._ordered_leases = state, sorted(leases.values(), key=_first_of)
        return self._ordered_leases[1]

    def slot_of(self, lease: Span) -> Occupancy:
        assert lease.slot is not None
        return self.slots[lease.slot]

    def slots_of(self, job: int) -> list[Occupancy]:
        return [self.slot_of(lease) for lease in self.leases_of.get(job, {}).values()]

    def host_of(self, slot: Slot) -> Host:
        return self.nodes.hosts[self.nodes.rows[slot.node]]

    def add_job(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.count_job(job, 1)
        if job.ask.shape.milligpus:
            self.fragmentation.learn(job.ask.shape, job.size)

    def count_job(self, job: Job, change: int) -> None:
        self.queues.by_name[job.ask.queue].jobs += change
        self.jobs_by_user[job.ask.user] += change

    def changed(self, job: Job) -> None:
        self.effects.jobs[job.id] = job
        self.update_line(job)

    def at_limit(self, job: Job) -> bool:
        # A lease runs one task at a time, so counting leases bounds the running tasks.
        return 0 < job.at_once <= len(self.leases_of.get(job.id, ()))

    def update_line(self, job: Job, since: float | None = None) -> None:
        backlog, gang = self.waiting.get(job.id), job.gang
        if not backlog or job.held or job.unmet or (gang and gang.stopping) or (job.at_once and self.at_limit(job)):
            self.lines.discard(job.id)
            return
        tasks, together = backlog.tasks, None
        if job.at_once:
            tasks = min(tasks, job.at_once - len(self.leases_of.get(job.id, ())))
        elif gang and backlog[0].first < gang.minimum:
            least = sum(max(0, min(span.stop, gang.minimum) - span.first) for span in backlog)
            together = Together(least, gang.per_node, gang.within)
        elif gang:
            # Extra ranks join by the node, or in a group that brings the gang back up to its minimum.
            running = len(self.leases_of.get(job.id, ()))
            least = min(tasks, max(1, gang.per_node, gang.minimum - running))
            if least > 1 or gang.per_node or gang.within:
                together = Together(least, gang.per_node, gang.within, joins=job.id if running else 0)
        if job.id not in self.lines.by_job:
            self.claims_changed = True
        ask = self.with_space(job.ask, job.size if gang else 1) if job.ask.shape.volumes else job.ask
        self.lines.put(job.id, ask, together, tasks, self.now if since is None else since)
        self.round_due = True

    def with_space(self, ask: Ask, tasks: int) -> Ask:
        """In line, tasks also ask for the disk that their volumes need, until those are on a node."""
        placed = {name for name, _ in ask.shape.volumes if (one := self.volumes.get((ask.user, name))) and one.node}
        if not (space := sum(size for name, size in ask.shape.volumes if name not in placed)):
            return ask
        resources = dict(ask.shape.resources, disk=ask.shape.limits.disk + -(-space // tasks))
        return shared_copy(
            structs.replace(ask, shape=structs.replace(ask.shape, resources=tuple(sorted(resources.items()))))
        )

    def put_in_line(self, job: Job, first: int, stop: int, attempt: int = 1, failures: int = 0) -> None:
        if first < stop:
            self.last_id += 1
            span = self.effects.spans[self.last_id] = Span(self.last_id, job.id, first, stop, attempt, failures)
            self.add_waiting(span)

    def add_waiting(self, span: Span) -> None:
        backlog = self.waiting.get(span.job)
        if backlog is None:
            backlog = self.waiting[span.job] = Backlog()
        insort(backlog, span, key=_first_of)
        backlog.tasks += span.stop - span.first

    def take_waiting(self, job: int, slot: int, most: int) -> Span:
        """Splits a lease off the job's first waiting tasks."""
        backlog, spans = self.waiting[job], self.effects.spans
        span, self.last_id = backlog[0], self.last_id + 1
        stop = min(span.stop, span.first + most)
        lease = spans[self.last_id] = Span(self.last_id, job, span.first, stop, span.attempt, span.failures, slot)
        backlog.tasks -= stop - span.first
        span.first = stop
        spans[span.id] = span if stop < span.stop else None
        if stop == span.stop:
            del backlog[0]
            if not backlog:
                del self.waiting[job]
        return lease

    def drop_waiting(self, job: int) -> list[Span]:
        dropped = list(self.waiting.pop(job, ()))
        for span in dropped:
            self.effects.spans[span.id] = None
        return dropped

    def drop_waiting_task(self, job: Job, span: Span, position: int) -> None:
        """The rest of its span stays in line."""
        backlog, self.effects.spans[span.id] = self.waiting[job.id], None
        del backlog[bisect_left(backlog, span.first, key=_first_of)]
        backlog.tasks -= span.size
        if not backlog:
            del self.waiting[job.id]
        self.put_in_line(job, span.first, position, span.attempt, span.failures)
        self.put_in_line(job, position + 1, span.stop, span.attempt, span.failures)

    def room_grew(self) -> None:
        self.growths += 1
        self.claims_changed = self.round_due = True

    def rules_changed(self) -> None:
        """Nodes, queues or the policy have changed, so whatever was worked out from them is void."""
        self.reservations.clear()
        self.room_grew()

    def take_effects(self) -> Effects:
        effects, self.effects, self.last_sent_id = self.effects, Effects(), self.last_id
        for job in effects.jobs.values():
            if job.ended_at is not None:
                del self.jobs[job.id]
        effects.past_use = [holder.past for holder in self.queues.changed if holder.past.queue in self.queues.by_name]
        self.queues.changed.clear()
        return effects
