"""The core's state, and the few moves that keep its indexes and its saved form in step."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from random import Random

from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.lines import Lines
from dibs_coordinator.core.model import Job, Node, Slot, Span
from dibs_coordinator.core.nodes import Nodes
from dibs_coordinator.core.pace import Pace
from dibs_shared.link import Limits, Recall


class Occupancy:
    """What a slot holds. Unlike the slot, this is worked out again after a restart."""

    __slots__ = ("leases", "progress_at", "recalled", "slot", "tasks")

    def __init__(self, slot: Slot, now: float) -> None:
        self.slot = slot
        self.leases: dict[int, Span] = {}  # In the order that they run.
        self.tasks = 0
        self.progress_at = now
        self.recalled = False


class Cluster:
    def __init__(self, seed: int = 0, last_id: int = 0) -> None:
        self.now = 0.0
        self.chance = Random(seed)
        self.last_id = last_id  # Of spans and slots.
        self.paused = False
        self.effects = Effects()

        self.nodes = Nodes()
        self.jobs: dict[int, Job] = {}  # Ended jobs leave when their effects are taken.
        self.waiting: dict[int, list[Span]] = {}  # A heap for each job that has tasks without a slot.
        self.leases_of: dict[int, dict[int, Span]] = {}  # By job.
        self.leases: dict[int, Span] = {}
        self.slots: dict[int, Occupancy] = {}
        self.dependents: dict[int, set[int]] = {}
        self.lines = Lines()

        self.pace = Pace()
        self.hungry: dict[int, Occupancy] = {}  # Slots of short tasks that may have room for more.
        self.deep: dict[int, Occupancy] = {}  # Slots that were given more than one task.
        self.newest_leased_job = 0
        self.claims_changed = False  # Since the last round, room came free or an earlier job came back.
        self.round_due = False

    def restore(
        self, nodes: Iterable[Node], jobs: Iterable[Job], slots: Iterable[Slot], spans: Iterable[Span]
    ) -> None:
        """Takes up saved records; spans come in the order of their ids. Every node is silent at first."""
        for node in nodes:
            self.nodes.register(node)
        self.jobs = {job.id: job for job in jobs}
        for slot in slots:
            self._occupy(slot).recalled = True
        for span in spans:
            if span.slot is None:
                heappush(self.waiting.setdefault(span.job, []), span)
            else:
                self._index_lease(span, self.slots[span.slot])
        for job in self.jobs.values():
            for parent in job.unmet:
                self.dependents.setdefault(parent, set()).add(job.id)
            self.update_line(job)

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def spans_of(self, job: int) -> Iterator[Span]:
        yield from self.leases_of.get(job, {}).values()
        yield from self.waiting.get(job, ())

    def span_at(self, job: int, position: int) -> Span | None:
        return next((span for span in self.spans_of(job) if span.first <= position < span.stop), None)

    def slot_of(self, lease: Span) -> Occupancy:
        assert lease.slot is not None
        return self.slots[lease.slot]

    def changed(self, job: Job) -> None:
        self.effects.jobs[job.id] = job
        self.update_line(job)

    def at_limit(self, job: Job) -> bool:
        # A lease runs one task at a time, so counting leases bounds the running tasks.
        return 0 < job.at_once <= len(self.leases_of.get(job.id, ()))

    def update_line(self, job: Job) -> None:
        if job.id in self.waiting and not (job.held or job.unmet or self.at_limit(job)):
            self.lines.add(job)
            self.round_due = True
        else:
            self.lines.discard(job)

    def put_in_line(self, job: Job, first: int, stop: int, attempt: int = 1, failures: int = 0) -> None:
        if first < stop:
            span = Span(self.new_id(), job.id, first, stop, attempt, failures)
            heappush(self.waiting.setdefault(job.id, []), span)
            self.effects.spans[span.id] = span
            self.note_claim(job)

    def note_claim(self, job: Job) -> None:
        if job.id < self.newest_leased_job:
            self.claims_changed = True

    def room_grew(self) -> None:
        self.lines.room_grew()
        self.claims_changed = self.round_due = True

    def open_slot(self, job: Job, row: int) -> Occupancy:
        limits = Limits(self.nodes.choose_cpus(row, job.shape.pinned_cpus), *job.shape)
        slot = Slot(self.new_id(), self.nodes.records[row].name, job.user, limits)
        self.effects.slots[slot.id] = slot
        return self._occupy(slot)

    def _occupy(self, slot: Slot) -> Occupancy:
        self.nodes.reserve(slot)
        occupancy = self.slots[slot.id] = Occupancy(slot, self.now)
        return occupancy

    def grant(self, job: Job, occupancy: Occupancy, most: int) -> None:
        """Leases the job's first waiting tasks to the slot."""
        heap, slot, spans = self.waiting[job.id], occupancy.slot, self.effects.spans
        span = heap[0]
        stop = min(span.stop, span.first + most)
        lease = Span(self.new_id(), job.id, span.first, stop, span.attempt, span.failures, slot.id)
        span.first = stop
        spans[span.id], spans[lease.id] = span if span.size else None, lease
        if not span.size:
            heappop(heap)
            if not heap:
                del self.waiting[job.id]
        self._index_lease(lease, occupancy)
        self.effects.binds.setdefault(slot.id, (slot, []))[1].append(lease)
        if occupancy.tasks > 1:
            self.deep[slot.id] = occupancy
            self.newest_leased_job = max(self.newest_leased_job, job.id)
        self.update_line(job)

    def _index_lease(self, lease: Span, occupancy: Occupancy) -> None:
        self.leases[lease.id] = occupancy.leases[lease.id] = lease
        self.leases_of.setdefault(lease.job, {})[lease.id] = lease
        occupancy.tasks += lease.size

    def shrink(self, lease: Span, first: int, stop: int) -> None:
        """Leaves the lease these positions. An empty lease goes, and so does a slot without leases."""
        occupancy = self.slot_of(lease)
        occupancy.tasks -= lease.size - (stop - first)
        lease.first, lease.stop = first, stop
        self.effects.spans[lease.id] = lease if first < stop else None
        if first < stop:
            return
        del self.leases[lease.id], occupancy.leases[lease.id], self.leases_of[lease.job][lease.id]
        if not self.leases_of[lease.job]:
            del self.leases_of[lease.job]
        if not occupancy.leases:
            slot = occupancy.slot
            self.stop_leasing(occupancy)
            del self.slots[slot.id]
            self.nodes.release(slot)
            self.effects.slots[slot.id] = None
            self.room_grew()

    def stop_leasing(self, occupancy: Occupancy) -> None:
        occupancy.recalled = True
        self.hungry.pop(occupancy.slot.id, None)
        self.deep.pop(occupancy.slot.id, None)

    def recall(self, occupancy: Occupancy) -> None:
        """Asks for the unstarted tasks back. They stay leased until the shepherd confirms it."""
        if not occupancy.recalled:
            self.stop_leasing(occupancy)
            self.effects.commands.append((occupancy.slot.node, Recall(occupancy.slot.id)))

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        for job in effects.jobs.values():
            if job.ended_at is not None:
                del self.jobs[job.id]
        return effects
