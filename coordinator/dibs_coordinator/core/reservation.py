"""Room that is kept for the target, the first job that lacks it. Others go ahead if they cannot delay it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dibs_coordinator.core import placement
from dibs_coordinator.core.cluster import NEVER, Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.model import Ask, Shape
from dibs_coordinator.core.nodes import PLENTY, Column
from dibs_coordinator.core.trial import Placement, RoughTrial, Trial

# A reservation that took more steps than this to work out is kept for a while, not worked out each round.
_CHEAP_STEPS = 500
# Tasks that end at the same moment as the last one needed add to the spare room. A few are enough.
_TIES_FOLLOWED = 32
_KEPT_SECONDS_PER_STEP = 1e-4


class _Locks(NamedTuple):
    since: float
    first: dict[int, int]
    second: dict[int, int]
    review_at: float


class Reservation:
    rows: Column

    def __init__(
        self, cluster: Cluster, line: Line, taken: list["Reservation"], before: "Reservation | None" = None
    ) -> None:
        """It keeps off the nodes of those in `taken`. `before` is the same job's last one."""
        self.job, self.ask = line.head, line.ask
        self.start_at: float | None = None  # None where tasks without limits are in the way.
        self._cluster, self._taken = cluster, [other.rows for other in taken]
        self._locks: _Locks | None = None
        by_cpu = bool(line.shape.cores or line.shape.numa == "single")  # Which CPUs are free matters too.
        with (Trial if by_cpu else RoughTrial)(cluster) as trial:
            self.tasks = self._soonest(trial, line)
            steps = trial.mark
            if self.start_at is None:
                self._locks = self._lock(line, before._locks if before else None)
            elif before and before._locks and self._may_drain_sooner(before._locks):
                self._locks = before._locks
            self.starts_on = list(self.tasks)
            for locked in (self._locks.first, self._locks.second) if self._locks else ():
                self.tasks |= {row: max(count, self.tasks.get(row, 0)) for row, count in locked.items()}
            if self._locks:
                trial.undo()
                self._vacate_loans(trial)
            self.rows, self._places = np.fromiter(self.tasks, np.int64), {row: n for n, row in enumerate(self.tasks)}
            # What the nodes will have beyond the target's needs.
            self._spare = {
                name: np.array(
                    [max(0, cluster.nodes.free_on(row, name) - count * amount) for row, count in self.tasks.items()],
                    np.int64,
                )
                for name, amount in _in_whole_cards(line.shape)
            }
            if by_cpu:
                self._spare["cpus"][:] = 0
        self._kept_until = cluster.now + steps * _KEPT_SECONDS_PER_STEP * (steps > _CHEAP_STEPS)
        self.epoch, self._together = cluster.epoch, line.gang
        self.most_millicpus_left = PLENTY  # On any one node, for tasks that it does not let pass.
        self._measure_left()

    def is_current(self, line: Line) -> bool:
        cluster = self._cluster
        is_untouched = self.epoch == cluster.epoch and self._together == line.gang and not self._locks
        return self.ask == line.ask and cluster.now < max(self._kept_until, is_untouched * (self.start_at or 0))

    def _measure_left(self) -> None:
        if "cpus" in self._spare and len(self.rows) == len(self._cluster.nodes.hosts):
            self.most_millicpus_left = max(self._spare["cpus"].data)

    def _counts(self, line: Line, when_empty: bool = False) -> Column:
        counts = placement.counts_for(self._cluster, line, when_empty)
        for rows in self._taken:
            counts[rows] = 0
        return counts

    def _soonest(self, trial: Trial, line: Line) -> dict[int, int]:
        """Lets tasks reach their limits, in order, until there is room."""
        cluster, nodes = self._cluster, self._cluster.nodes
        gone = () if line.ask.no_preempt else cluster.best_effort
        for id in gone:
            trial.vacate(cluster.slots[id].slot)
        counts, domains = self._counts(line), placement.domains_of(cluster, line)
        most, unit = self._counts(line, when_empty=True), placement.unit_of(line)
        totals = placement.by_domain(domains, counts)
        domain, at = int(totals.argmax()), cluster.now
        # One cell is reached much faster through a memoryview.
        count_on, most_on, domain_of, total_in = counts.data, most.data, domains.data, totals.data
        ties = 0
        for ends_by, id in cluster.endings:
            if total_in[domain] >= line.least and (ends_by > at or (ties := ties + 1) > _TIES_FOLLOWED):
                break
            slot = cluster.slots[id].slot
            row = nodes.rows[slot.node]
            if id in gone or not (most_on[row] and domain_of[row]):
                continue
            trial.vacate(slot)
            at = max(at, ends_by)
            if nodes.free_on(row, "cpus") >= line.shape.least_millicpus:
                count = min(most_on[row], max(0, nodes.count_on(row, line.shape)) // unit * unit)
                total_in[domain_of[row]] += count - count_on[row]
                count_on[row] = count
                if total_in[domain_of[row]] > total_in[domain]:
                    domain = domain_of[row]
        if total_in[domain] < line.least:
            return {}
        self.start_at = at
        if len(totals) > 2:
            counts *= domains == domain
        return _first_rows(counts, -counts, line.least)

    def _lock(self, line: Line, before: _Locks | None) -> _Locks:
        """The first locks stay, so that the same nodes go on draining. As a task there may never end, others are
        locked too after a while, and chosen again each time that the wait has doubled."""
        cluster, now = self._cluster, self._cluster.now
        most = self._counts(line, when_empty=True)
        if before is None or not before.first:
            wanted, lack = np.clip(most, 1, line.least), np.zeros(len(most))
            for resource, amount in _in_whole_cards(line.shape):
                np.maximum(lack, 1 - cluster.nodes.free[resource] / (wanted * amount), out=lack)
            return _Locks(now, self._best_rows(line, most, lack), {}, now + cluster.times.patience)
        if now < before.review_at:
            return before
        # The longer a task has run, the longer it is likely to go on. Ids tell their order.
        oldest = np.array([min(host.slots, default=cluster.last_id) for host in cluster.nodes.hosts])
        second = self._best_rows(line, most, oldest.argsort()[::-1].argsort() / len(oldest))
        return before._replace(second=second, review_at=2 * now - before.since)

    def _vacate_loans(self, trial: Trial) -> None:
        """A lock may open at any time, so only what is as brief as a loan counts as gone by then."""
        cluster = self._cluster
        soon = cluster.now + cluster.times.lend
        for slot in [slot for row in self.tasks for slot in cluster.nodes.hosts[row].slots.values()]:
            is_brief = (slot.ends_by or NEVER) <= min(soon + slot.ask.grace, self.start_at or NEVER)
            if (is_brief or slot.id in cluster.best_effort) and not slot.eviction:
                trial.vacate(slot)

    def _may_drain_sooner(self, locks: _Locks) -> bool:
        """A start time on other nodes is no reason to give up locks where a task might end at any moment."""
        hosts = self._cluster.nodes.hosts
        return any(slot.ends_by is None for row in locks.first | locks.second for slot in hosts[row].slots.values())

    def _best_rows(self, line: Line, most: Column, lack: NDArray[np.float64]) -> dict[int, int]:
        """Enough nodes, those that lack the least; or none, if there are not enough."""
        domains = placement.domains_of(self._cluster, line)
        if not placement.has_room(self._cluster, line, most):
            return {}
        if line.gang and line.gang.within:
            possible = placement.by_domain(domains, most) >= line.least
            has = placement.by_domain(domains, (most * (1 - lack) * 1000).astype(np.int64))
            most *= domains == np.where(possible, has, -1).argmax()
        return _first_rows(most, lack, line.least)

    def lets_pass(self, ask: Ask) -> bool:
        """Whether such a task may use even the room that is kept."""
        cluster = self._cluster
        if ask.shape.best_effort and not self.ask.no_preempt:
            return True
        if ask.time is None or (self._locks and ask.time > cluster.times.lend):
            return False
        if self.start_at is None:
            return True
        starts_by = cluster.now
        if cluster.leaving:
            starts_by = max(starts_by, *[slot.ends_by or NEVER for slot in cluster.leaving.values()])
        return starts_by + ask.time + ask.grace <= self.start_at

    def restricted(self, counts: Column, line: Line) -> Column:
        counts = counts.copy()
        for resource, amount in _in_whole_cards(line.shape):
            if resource in self._spare:
                counts[self.rows] = np.minimum(counts[self.rows], self._spare[resource] // amount)
        return counts - counts % placement.unit_of(line) if line.gang else counts

    def use_spare(self, placements: list[Placement], shape: Shape) -> None:
        for row, _ in placements:
            if row in self._places:
                for resource, amount in _in_whole_cards(shape):
                    if resource in self._spare:
                        self._spare[resource][self._places[row]] -= amount
        self._measure_left()


def _in_whole_cards(shape: Shape) -> tuple[tuple[str, int], ...]:
    """What a task takes at most: a fraction of a card may break a whole one."""
    cores = (("cpus", shape.millicpus),) * bool(shape.cores)
    return *shape.node_amounts, *cores, *(("gpus", max(1000, shape.milligpus)),) * bool(shape.milligpus)


def _first_rows(counts: Column, rank: NDArray[np.number], needed: int) -> dict[int, int]:
    rows = counts.nonzero()[0]
    if len(rows) > 1:
        rows = rows[rank[rows].argsort(kind="stable")[:needed] if needed > 1 else [rank[rows].argmin()]]
    chosen = {}
    for row, count in zip(rows.tolist(), counts[rows].tolist(), strict=True):
        if needed > 0:
            chosen[row] = min(count, needed)
            needed -= count
    return chosen
