"""Finds victims whose going lets a claimant start. Unless it will start, nobody is evicted."""

from collections import Counter
from collections.abc import Iterator
from heapq import heappop, heappush

from dibs_coordinator.core import endings, placement, slots
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.model import Eviction
from dibs_coordinator.core.nodes import Column, Mask
from dibs_coordinator.core.placement import Placer
from dibs_coordinator.core.trial import Placement, Trial
from dibs_coordinator.core.victims import Rights, Victim

# The cheapest of this many workable nodes is taken. More are looked at only when those are used up.
_NODES_COMPARED = 100
Cost = tuple[float, ...]


class Search:
    """For one line in one round. It remembers the nodes' costs from one of the line's claims to the next."""

    def __init__(self, cluster: Cluster, line: Line, rights: Rights, placer: Placer) -> None:
        self._cluster, self._nodes, self._line, self._placer = cluster, cluster.nodes, line, placer
        self._unit = placement.unit_of(line)
        self.rights = rights
        self._suspects = rights.suspects()
        self.steps = len(self._suspects) // 10
        self._unseen: Iterator[int] | None = None
        self._costs: list[tuple[Cost, int]] = []
        self._gone: set[int] = set()
        self._victims: list[Victim] = []

    def claim(self, trial: Trial, open_rows: Mask) -> tuple[list[Placement], list[Victim]] | None:
        cluster, line = self._cluster, self._line
        most = placement.counts_for(cluster, line, when_empty=True) * open_rows
        domains = placement.domains_of(cluster, line)
        possible = (placement.by_domain(domains, most) >= line.least).nonzero()[0]
        free = placement.by_domain(domains, placement.counts_for(cluster, line) * open_rows)
        for domain in sorted(possible.tolist(), key=lambda domain: -free[domain]):
            if line.gang:
                self._unseen, self._costs = None, []
            self._gone, self._victims = set(), []
            placed = self._make_room(trial, most * (domains == domain))
            if placed and self._make_headroom(trial):
                placed = self._spare(trial, placed)
                if self._victims:
                    return placed, self._victims
            trial.undo()
        return None

    def _make_room(self, trial: Trial, most: Column) -> list[Placement] | None:
        line, nodes = self._line, self._nodes
        counts = placement.counts_for(self._cluster, line) * (most > 0)
        placed = self._placer.fill(trial, line, counts, True, line.least)
        self._placer.forget()
        for row, _ in placed:
            most[row] -= 1
        if self._unseen is None:
            self._unseen = iter(dict.fromkeys(nodes.rows[slot.node] for slot in self._suspects))
        while (needed := line.least - len(placed)) > 0:
            while len(self._costs) < _NODES_COMPARED and (unseen := next(self._unseen, None)) is not None:
                self._appraise(trial, unseen, most, needed)
            if not self._costs:
                return None
            _, row = heappop(self._costs)
            mark, before = trial.mark, len(self._victims)
            cost = self._clear(trial, row, most, needed)
            if cost is None:
                continue
            if self._costs and cost[:6] > self._costs[0][0][:6]:  # Dearer than it was, by more than a tie-break.
                self._take_back(trial, mark, before)
                heappush(self._costs, (cost, row))
                continue
            count = min(self._unit, needed)
            placed += [trial.place(row, line.shape) for _ in range(count)]
            most[row] -= self._unit
            freed = {nodes.rows[slot.node] for victim in self._victims[before:] for slot in victim.slots}
            for other in sorted({row, *freed}):
                # A guess, which is checked if it comes up.
                has_room = nodes.count_on(other, line.shape) >= self._unit
                heappush(self._costs, ((-1,) if has_room else cost, other))
        return placed

    def _appraise(self, trial: Trial, row: int, most: Column, needed: int) -> None:
        mark, before = trial.mark, len(self._victims)
        if (cost := self._clear(trial, row, most, needed)) is not None:
            self._take_back(trial, mark, before)
            heappush(self._costs, (cost, row))

    def _clear(self, trial: Trial, row: int, most: Column, needed: int) -> Cost | None:
        """Evicts, in the trial, what the next tasks need gone from the node. Changes nothing if it cannot."""
        if most[row] < self._unit:
            return None
        shape, nodes, mark, before = self._line.shape, self._nodes, trial.mark, len(self._victims)
        here = nodes.hosts[row].slots.values()
        self.steps += len(here)
        if nodes.count_on(row, shape) >= self._unit:
            return (-1,)
        candidates = sorted(filter(None, [self.rights.victim(slot, self._gone) for slot in here]), key=_rank)
        for listed in candidates:
            # Those before it may have brought its queue down to its due.
            own = next(slot for slot in listed.slots if slot.node == nodes.hosts[row].record.name)
            if victim := self.rights.victim(own, self._gone):
                self._evict(trial, victim)
                if nodes.count_on(row, shape) >= self._unit:
                    break
        else:
            self._take_back(trial, mark, before)
            return None
        for victim in self._victims[before:-1][::-1]:
            self._try_sparing(trial, victim, {row: self._unit}, [])
        self._prefer_one_big_victim(trial, row, candidates, mark, before)
        taken = self._victims[before:]
        tasks = sum(len(victim.slots) for victim in taken)
        gained = min(needed, nodes.count_on(row, shape))
        if taken[-1].whole_gang:
            rows = {nodes.rows[slot.node] for slot in taken[-1].slots}
            gained = min(needed, sum(min(most[other], nodes.count_on(other, shape)) for other in rows))
        worst = max(victim.rank[:5] for victim in taken)
        return *worst, tasks / max(1, gained), *taken[0].rank[5:]

    def _prefer_one_big_victim(self, trial: Trial, row: int, candidates: list[Victim], mark: int, before: int) -> None:
        taken = self._victims[before:]
        shapes, worst = {victim.slots[0].ask.shape for victim in taken}, max(victim.rank[:5] for victim in taken)
        others = [
            one
            for one in candidates
            if one.rank[:5] <= worst and len(one.slots) == 1 and one.slots[0].ask.shape not in shapes
        ]
        if len(taken) == 1 or not others:
            return
        for attempt in (*([one] for one in others), taken):
            self._take_back(trial, mark, before)
            for victim in attempt:
                self._evict(trial, victim)
            if self._nodes.count_on(row, self._line.shape) >= self._unit:
                return

    def _make_headroom(self, trial: Trial) -> bool:
        """The nodes have room; now the caps must allow it too."""
        queues, line = self._cluster.queues, self._line
        while (headroom := queues.headroom(line.queue, line.ask)).tasks < line.least:
            self.steps += len(self._suspects)
            candidates = [
                victim
                for slot in self._suspects
                if headroom.queue in queues.by_name[slot.ask.queue].path
                and headroom.resource in dict(slot.ask.shape.amounts)
                and (victim := self.rights.victim(slot, self._gone))
            ]
            if not candidates:
                return False
            self._evict(trial, min(candidates, key=_rank))
        return True

    def _spare(self, trial: Trial, placed: list[Placement]) -> list[Placement]:
        """From the last victim to the first, puts back each one that the claimant can do without."""
        if len(self._victims) == 1:
            return placed
        by_row: dict[int, list[Placement]] = {}
        for one in placed:
            by_row.setdefault(one[0], []).append(one)
        for victim in self._victims[::-1]:
            rows = {self._nodes.rows[slot.node] for slot in victim.slots} & by_row.keys()
            lifted = [one for row in sorted(rows) for one in by_row[row]]
            if self._try_sparing(trial, victim, Counter(row for row, _ in lifted), lifted, with_caps=True):
                for row in rows:
                    by_row[row] = [trial.place(row, self._line.shape) for _ in by_row[row]]
        return [one for ones in by_row.values() for one in ones]

    def _try_sparing(
        self, trial: Trial, victim: Victim, needs: dict[int, int], lifted: list[Placement], with_caps: bool = False
    ) -> bool:
        line, mark = self._line, trial.mark
        if victim.extra_rank and any(one.whole_gang and one.job == victim.job for one in self._victims):
            return False  # An extra rank cannot stay without its gang.
        for one in lifted:
            trial.unplace(one, line.shape)
        for slot in victim.slots:
            trial.reinstate(slot)
        if all(self._nodes.count_on(row, line.shape) >= count for row, count in needs.items()) and not (
            with_caps and self._cluster.queues.headroom(line.queue, line.ask).tasks < line.least
        ):
            self._victims.remove(victim)
            self._gone.difference_update(slot.id for slot in victim.slots)
            return True
        trial.undo(mark)
        return False

    def _evict(self, trial: Trial, victim: Victim) -> None:
        self._victims.append(victim)
        for slot in victim.slots:
            self._gone.add(slot.id)
            trial.vacate(slot)

    def _take_back(self, trial: Trial, mark: int, before: int) -> None:
        trial.undo(mark)
        for victim in self._victims[before:]:
            self._gone.difference_update(slot.id for slot in victim.slots)
        del self._victims[before:]


def displace(cluster: Cluster, victim: Victim, claimant: Line) -> bool:
    """Evicts what a search has found. Returns whether any of it was still unsent, and so just went back in line."""
    job = cluster.jobs[victim.job]
    grounds = {
        "priority": f"its priority is {claimant.ask.priority}",
        "reclaim": f"queue {claimant.queue.name} took back what it had lent",
    }
    why = grounds.get(victim.ground, "best-effort work goes first")
    if victim.whole_gang and job.gang:
        job.gang.stopping, job.evicted_by = job.gang.stopping or "requeue", claimant.head
        cluster.changed(job)
    for slot in victim.slots:
        slots.evict(cluster, slot, Eviction(claimant.head, f"Job {claimant.head} displaced it: {why}."))
    unsent = [slot for slot in victim.slots if slot.id in cluster.effects.binds and slot.id > cluster.last_sent_id]
    for lease in [lease for slot in unsent for lease in cluster.slots[slot.id].leases.values()]:
        endings.take_back(cluster, lease, lease.first)
    if unsent:
        job.evicted_by = None if len(unsent) == len(victim.slots) else job.evicted_by
        endings.settle(cluster, job)
    return bool(unsent)


def _rank(victim: Victim) -> tuple[float, ...]:
    return victim.rank
