"""Who may be evicted for a claimant, and who goes first."""

from typing import NamedTuple

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.model import Slot
from dibs_coordinator.core.placement import unit_of
from dibs_coordinator.core.queues import Queue


class Victim(NamedTuple):
    """One task, or a whole gang."""

    rank: tuple[float, ...]  # Lower goes first. The first five entries are what evicting it costs.
    slots: tuple[Slot, ...]
    job: int
    whole_gang: bool
    extra_rank: bool
    ground: str


class Rights:
    """The grounds on which a line's job may evict."""

    def __init__(self, cluster: Cluster, line: Line, last_old_id: int) -> None:
        self._cluster, self._line, self._last_old_id = cluster, line, last_old_id
        self._unit = unit_of(line)
        ask, queue, policy = line.ask, line.queue, cluster.policy
        evicts = not (ask.no_preempt or line.shape.best_effort or not line.shape.amounts)
        self.best_effort = evicts and bool(cluster.best_effort)
        # Priority evicts only to start a job, or a gang's minimum; never for a gang's extra ranks.
        evicts = evicts and not (cluster.jobs[line.head].gang and (not line.gang or line.gang.joins))
        self.priority = (
            evicts and policy.preempt and ask.priority > max(0, min(queue.running_priorities, default=ask.priority))
        )
        self.debtors: dict[Queue, list[Queue]] = {}  # Each with its path up to the fork.
        if evicts and policy.reclaim and self._is_due(queue):
            for other in cluster.queues.by_name.values():
                if other.slots and other is not queue and other.excess(line.shape.amounts) > 0:
                    theirs = [above for above in other.path if above not in queue.path]
                    ours = [above for above in queue.path if above not in other.path]
                    if all(above.spec.reclaimable for above in theirs) and all(map(self._is_due, ours)):
                        self.debtors[other] = theirs

    def __bool__(self) -> bool:
        return self.best_effort or self.priority or bool(self.debtors)

    def _is_due(self, queue: Queue) -> bool:
        return queue.is_owed(self._line.shape.amounts, self._line.least)

    def suspects(self) -> list[Slot]:
        """Every slot that could be a victim, roughly the likeliest first."""
        cluster, line = self._cluster, self._line
        slots = list(cluster.best_effort.values()) if self.best_effort else []
        for queue in sorted(self.debtors, key=lambda queue: -queue.excess(line.shape.amounts)):
            slots += sorted(queue.slots.values(), key=_priority, reverse=True)[::-1]
        if self.priority:
            lower = [slot for slot in reversed(line.queue.slots.values()) if _priority(slot) < line.ask.priority]
            slots += sorted(lower, key=_priority)
        return slots

    def victim(self, slot: Slot, gone: set[int]) -> Victim | None:
        """What evicting the slot would take, if that is allowed as things stand in the trial."""
        cluster, line, ask = self._cluster, self._line, slot.ask
        if slot.id in gone or not self._is_settled(slot):
            return None
        lease = cluster.slots[slot.id].first
        job, queue = cluster.jobs[lease.job], cluster.queues.by_name[ask.queue]
        excess = 0.0
        if job.cancelling:
            ground, turn = "cancelled", 0  # It is going anyway.
        elif ask.protected or job.id == line.head:
            return None
        elif ask.shape.best_effort:
            ground, turn = "best-effort", 1
        elif queue in self.debtors and "reclaim" not in slot.immune and (excess := self._excess(queue, slot)) > 0:
            ground, turn = "reclaim", 2
        elif (
            self.priority and queue is line.queue and ask.priority < line.ask.priority and "priority" not in slot.immune
        ):
            ground, turn = "priority", 2
        else:
            return None

        slots: tuple[Slot, ...] = (slot,)
        whole = bool(job.gang and lease.first < job.gang.minimum and not job.cancelling and job.size > 1)
        if whole:
            slots = tuple(one.slot for one in cluster.slots_of(job.id) if not one.slot.eviction)
            if not all(map(self._is_settled, slots)):
                return None
            slots = tuple(one for one in slots if one.id not in gone)
        if ground == "reclaim" and not self._keeps_guarantees(queue, slot, len(slots)):
            return None
        distance = len(self.debtors[queue]) if ground == "reclaim" else 1 << 10
        share = cluster.queues.share_of(cluster.queues.account(ask), cluster.queues.totals)
        rank = turn, whole, distance, -round(excess, 2), ask.priority, -share, -job.id, -lease.first
        return Victim(rank, slots, job.id, whole, bool(job.gang) and not whole, ground)

    def _is_settled(self, slot: Slot) -> bool:
        """Not on its way in or out."""
        is_new = slot.id > self._last_old_id or slot.id in self._cluster.effects.won
        return not (slot.eviction or is_new) and slot.deferred is None

    def _excess(self, queue: Queue, slot: Slot) -> float:
        """Its queue must be above its due, all the way up, in something that it holds and the claimant lacks."""
        nodes, amounts = self._cluster.nodes, self._line.shape.amounts
        row = nodes.rows[slot.node]
        lacking = {name for name, amount in amounts if nodes.free_on(row, name) < self._unit * amount} or dict(amounts)
        contested = tuple(pair for pair in queue.counted(slot.ask.shape.amounts) if pair[0] in lacking)
        return min(above.excess(contested) for above in self.debtors[queue])

    def _keeps_guarantees(self, queue: Queue, slot: Slot, tasks: int) -> bool:
        wanted = dict(self._line.shape.amounts)
        return all(
            above.held[resource] - tasks * amount >= above.guarantee.get(resource, 0)
            for above in self.debtors[queue]
            for resource, amount in slot.ask.shape.amounts
            if resource in wanted
        )


def _priority(slot: Slot) -> int:
    return slot.ask.priority
