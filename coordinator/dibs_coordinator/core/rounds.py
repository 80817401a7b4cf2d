"""A scheduling round. docs/policy.md tells the rules; `why` and dry runs rehearse this same code."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dibs_coordinator.core import gangs, placement, slots
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.eviction import Search
from dibs_coordinator.core.lines import Line, Order
from dibs_coordinator.core.model import Eviction, Shape
from dibs_coordinator.core.nodes import PLENTY, Mask
from dibs_coordinator.core.placement import Placer
from dibs_coordinator.core.queues import Headroom, Queue
from dibs_coordinator.core.reservation import Reservation
from dibs_coordinator.core.trial import Placement, Trial
from dibs_coordinator.core.victims import Rights, Victim
from dibs_shared.units import parse_duration

# About 50 ms of work. After that the round yields, so that a deep queue never stalls the API.
MAX_STEPS = 4000
# One turn takes at most this part of the cluster, which bounds how unfair a turn of many tasks can be.
_TURN_SHARE = 0.001
# A search for victims that took more steps than this, in vain, pauses all searching in proportion.
_CHEAP_SEARCH_STEPS = 2000
_PAUSE_SECONDS_PER_STEP = 5e-5


class Plan(NamedTuple):
    placements: list[Placement]
    victims: list[Victim] | tuple[()] = ()


class Blocked(NamedTuple):
    reason: str  # "room", "reserved", "queue-cap", "cap-reserved" or "queue-order"
    headroom: Headroom | None = None


_NO_ROOM = Blocked("room")


class Round:
    def __init__(self, cluster: Cluster, rehearsal: bool = False) -> None:
        """A rehearsal decides in the same way, but changes nothing."""
        self._cluster, self._nodes, self._queues = cluster, cluster.nodes, cluster.queues
        self._rehearsal, self._policy = rehearsal, cluster.policy
        self._placer, self._last_old_id = Placer(cluster), cluster.last_id
        self._patient_since = cluster.now - parse_duration(cluster.policy.patience)
        self.target: Line | None = None
        self._reservation: Reservation | None = None
        self.verdicts: dict[Line, Blocked] = {}
        self._first_call: set[tuple[Queue, str]] = set()  # What is left of a queue's due, for an earlier job.
        self._capped: dict[tuple[Queue | None, str], Line] = {}  # The first that has waited long at each cap.
        self._outrun: set[tuple[object, ...]] = set()
        self._searches: dict[Line, Search] = {}
        self._most_free: dict[str, int] = {}  # On any one node; perhaps out of date, but never too low.
        self._steps, self._claimed = 0, False
        self._queues.set_totals(self._nodes.totals, cluster.now)
        self._contested = self._policy.fair and sum(bool(q.busy or q.slots) for q in self._queues.by_name.values()) > 1
        if self._contested:
            self._queues.divide()
        else:
            for queue in self._queues.by_name.values():
                queue.deserved = {}
        self._least_millicpus = min(cluster.lines.millicpus, default=0)
        self._claimants = self._queues_that_may_evict()
        self._is_full = False

    def run(self) -> bool:
        """Returns whether there is nothing more to do."""
        cluster = self._cluster
        for line, order, due_only in self.turns():
            with Trial(cluster) as trial:
                if plan := self.turn(trial, line, order, due_only):
                    trial.keep()
                    self._start(line, plan)
            # A gang that is evicted takes its waiting ranks out of line, which voids the order.
            if self._steps > MAX_STEPS or (plan and any(victim.whole_gang for victim in plan.victims)):
                return False
        before = cluster.jobs.get(cluster.target or 0)
        cluster.target = self.target.head if self.target else None
        if before and before.is_target and before.id != cluster.target:
            before.is_target = False
            cluster.changed(before)
        # What this round has started or evicted may open the way for a claim that it had refused.
        return not (self._claimed and cluster.last_id > self._last_old_id)

    def turns(self) -> Iterator[tuple[Line, Order, bool]]:
        """First the target and the aged; then each queue up to its due; then the rest; then best-effort work."""
        cluster, root = self._cluster, self._queues.root
        order = Order(cluster.standing, self._is_worth_a_turn)
        aged = cluster.lines.waiting_since(cluster.now - parse_duration(self._policy.age))
        for line in (*self._promised(), *(aged if self._policy.fair else ())):
            if line.heap and line not in self.verdicts and not line.shape.best_effort:
                yield line, order, False
        for due_only in (True, False) if self._contested else (False,):
            order = Order(cluster.standing, self._is_worth_a_turn, self._is_due_any if due_only else bool)
            for line in order.lines(root):
                yield line, order, due_only
                if self._is_full:
                    return
            self._first_call.clear()
        if cluster.lines.best_effort:
            order = Order(cluster.standing, lambda line: line.shape.best_effort)
            for line in order.lines(root):
                yield line, order, False

    def _promised(self) -> list[Line]:
        """A target that others have been held back for keeps its place, against all but higher priority."""
        cluster = self._cluster
        line = cluster.lines.by_job.get(cluster.target or 0)
        if not line or line.head != cluster.target or not cluster.jobs[line.head].is_target:
            return []
        return [] if any(_outranks(*other, line) for other in cluster.lines.priorities) else [line]

    def _is_due_any(self, queue: Queue) -> bool:
        if "cpus" not in queue.deserved or queue.explicit or not self._least_millicpus:
            return True
        left = queue.deserved["cpus"] - queue.held["cpus"] + 0.5
        return left >= self._least_millicpus and (queue, "cpus") not in self._first_call

    def _is_worth_a_turn(self, line: Line) -> bool:
        if line.shape.best_effort or line in self.verdicts:
            return False
        return not self.target or self._rehearsal or line.queue in self._claimants or self._might_fit(line.shape)

    def _might_fit(self, shape: Shape) -> bool:
        most_free = self._most_free
        return shape.millicpus <= most_free.get("cpus", PLENTY) and shape.mem <= most_free.get("mem", 1 << 62)

    def _queues_that_may_evict(self) -> set[Queue]:
        """A quick test that errs on the side of yes."""
        cluster, policy, queues = self._cluster, self._policy, self._queues.by_name.values()
        if cluster.best_effort:
            return set(queues)
        claimants = {
            queue
            for queue, priority in cluster.lines.priorities
            if policy.preempt and priority > max(0, min(queue.running_priorities, default=priority))
        }
        if (self._contested and policy.reclaim) and any(
            queue.slots and queue.spec.reclaimable and queue.excess(tuple(queue.held.items())) > 0 for queue in queues
        ):
            claimants.update(
                queue
                for queue in queues
                if queue.busy and (queue.is_short_of("cpus") or queue.explicit or not self._least_millicpus)
            )
        return claimants

    def turn(self, trial: Trial, line: Line, order: Order, due_only: bool, evicting: bool = True) -> Plan | None:
        most = PLENTY
        if due_only:
            most, resource = line.queue.within_deserved(line.shape.amounts)
            if most < line.least:
                order.passed.add(line)
                if self._is_unstarted(line) and not self._is_oversize(line):
                    self._first_call.add((line.queue, resource))
                return None
        outcome = self.plan(trial, line, most, evicting)
        if isinstance(outcome, Plan):
            return outcome
        order.passed.add(line)
        if due_only and outcome.reason == "queue-order":
            return None
        self.verdicts[line] = outcome
        self._note_refusal(line, outcome)
        return None

    def plan(self, trial: Trial, line: Line, most: int = 1, evicting: bool = True) -> Plan | Blocked:
        if self._first_call and any((line.queue, name) in self._first_call for name, _ in line.shape.amounts):
            return Blocked("queue-order")
        headroom = self._queues.headroom(line.queue, line.ask)
        if headroom.queue and (kept := self._headroom_behind_others(line)).tasks < headroom.tasks:
            if kept.tasks < line.least <= headroom.tasks:
                return Blocked("cap-reserved", kept)
            headroom = kept if kept.tasks >= line.least else headroom
        if headroom.tasks < line.least:
            blocked = Blocked("queue-cap", headroom)
        else:
            outcome = self._place(trial, line, min(most, headroom.tasks, self._turn_size(line)))
            if isinstance(outcome, Plan):
                return outcome
            blocked = outcome
        return (evicting and line.queue in self._claimants and self._claim(trial, line)) or blocked

    def _headroom_behind_others(self, line: Line) -> Headroom:
        """What the caps allow, once the jobs that room is kept for have had theirs."""
        ahead = [other for other in self._capped.values() if other is not line and not line.shape.best_effort]
        for others in (ahead + [self.target] * (self.target not in (None, line)), ahead):
            for other in filter(None, others):
                self._queues.adjust(other.ask, other.least)
            headroom = self._queues.headroom(line.queue, line.ask)
            for other in filter(None, others):
                self._queues.adjust(other.ask, -other.least)
            if headroom.tasks >= line.least or len(others) == len(ahead) or not self._passes_target(line):
                break
        return headroom

    def _passes_target(self, line: Line) -> bool:
        return self._queues.headroom(line.queue, line.ask).tasks >= line.least and self.reservation().lets_pass(
            line.ask
        )

    def _turn_size(self, line: Line) -> int:
        waiting = line.members[line.heap[0]]
        if line.gang or waiting == 1:
            return line.least
        totals = self._queues.totals
        share = max([amount / (totals.get(resource) or 1) for resource, amount in line.shape.amounts], default=0)
        return max(1, min(waiting, MAX_STEPS, int(_TURN_SHARE / share) if share else 16))

    def _place(self, trial: Trial, line: Line, most: int) -> Plan | Blocked:
        shape, behind_target = line.shape, self.target is not None and self.target is not line
        if not self._might_fit(shape):
            return _NO_ROOM
        reservation = self._reservation if behind_target else None
        restricted = behind_target and not (reservation and reservation.lets_pass(line.ask))
        placed = [] if line.gang else self._placer.from_shortlist(trial, shape, restricted, most)
        if not placed:
            self._steps += 3
            counts = placement.counts_for(self._cluster, line)
            if behind_target and shape.amounts:
                if placement.most_at_once(self._cluster, line, counts) < line.least:
                    return self._out_of_room()
                reservation = self.reservation()
                if restricted := not reservation.lets_pass(line.ask):
                    reservation.restrict(counts, shape)
                    counts -= counts % placement.unit_of(line)
            placed = self._placer.place(trial, line, counts, restricted, most)
            if not placed:
                return Blocked("reserved") if restricted and shape.amounts else self._out_of_room()
        if restricted and reservation and not self._rehearsal:
            reservation.use_spare(placed, shape)
        return Plan(placed)

    def _out_of_room(self) -> Blocked:
        usable = self._cluster.eligible.up()
        self._most_free = {name: int(self._nodes.free[name].max(where=usable, initial=0)) for name in ("cpus", "mem")}
        lines = self._cluster.lines
        self._is_full = not (self._claimants or self._rehearsal or lines.best_effort) and (
            self._least_millicpus > self._most_free["cpus"] or not any(map(self._might_fit, lines.shapes))
        )
        return _NO_ROOM

    def reservation(self) -> Reservation:
        """Worked out only once some job could take the target's room. From then on it is a promise."""
        cluster, line = self._cluster, self.target
        assert line
        if self._reservation is None:
            before = cluster.reservation
            if before and (before.job, before.ask) != (line.head, line.ask):
                before = None
            self._reservation = (
                before if before and cluster.now < before.stale_at else Reservation(cluster, line, before)
            )
            if not self._rehearsal:
                cluster.reservation = self._reservation
                if not (job := cluster.jobs[line.head]).is_target:
                    job.is_target = True
                    cluster.effects.jobs[job.id] = job
        return self._reservation

    def _claim(self, trial: Trial, line: Line) -> Plan | None:
        cluster = self._cluster
        rights, self._claimed = Rights(cluster, line, self._last_old_id), True
        if not rights:
            return None
        if cluster.now < cluster.claims_from and not self._rehearsal:
            cluster.wake(cluster.claims_from)
            return None
        search = self._searches.get(line) or Search(cluster, line, rights, self._placer)
        self._searches[line], search.rights = search, rights
        found = search.claim(trial, self._rows_open_to(line, rights))
        self._steps += search.steps // 10
        if not found and search.steps > _CHEAP_SEARCH_STEPS and not self._rehearsal:
            cluster.claims_from = cluster.now + search.steps * _PAUSE_SECONDS_PER_STEP
        search.steps = 0
        return found and Plan(*found)

    def _rows_open_to(self, line: Line, rights: Rights) -> Mask:
        rows = np.ones(len(self._nodes.hosts), bool)
        if self.target and self.target is not line and not (reservation := self.reservation()).lets_pass(line.ask):
            # Locks may last for ever, so at first they do not bar a queue from what it is due.
            is_new_lock = reservation.start_at is None and self.target.since > self._patient_since
            rows[reservation.rows] = is_new_lock and bool(rights.priority or rights.debtors)
        return rows

    def _is_unstarted(self, line: Line) -> bool:
        return line.head not in self._cluster.leases_of

    def _is_oversize(self, line: Line) -> bool:
        """Bigger, all by itself, than what its queue is due."""
        deserved, amounts = line.queue.deserved, line.queue.counted(line.shape.amounts)
        return any(line.least * amount > deserved.get(name, 1 << 62) + 0.5 for name, amount in amounts)

    def _has_earned(self, line: Line) -> bool:
        """After a while, a job may pass what its queue is due; else a big one might never run."""
        return line.since <= self._patient_since and self._is_unstarted(line)

    def _note_refusal(self, line: Line, blocked: Blocked) -> None:
        rivalry = line.account, line.shape.where, bool(line.shape.milligpus)
        if not self._is_unstarted(line):
            self._outrun.add(rivalry)  # The user's later jobs do not get to reserve against this one.
        elif line.shape.best_effort or blocked.reason in ("queue-order", "cap-reserved") or not self._policy.reserve:
            pass
        elif blocked.headroom and blocked.headroom.queue and self._has_earned(line):
            if self._queues.headroom(
                line.queue, line.ask, when_idle=self._queues.totals
            ).tasks >= line.least and self.ever_fits(line):
                self._capped.setdefault((blocked.headroom.queue, blocked.headroom.resource), line)
        elif (
            self.target is None
            and (rivalry not in self._outrun or self._has_earned(line))
            and (blocked.headroom is None or self._lacks_room_too(line, blocked.headroom))
            and self.may_be_target(line)
        ):
            self.target = line
            self._placer.forget()

    def _lacks_room_too(self, line: Line, headroom: Headroom) -> bool:
        """On a full cluster, others' guarantees are not what holds a job back."""
        counts = placement.counts_for(self._cluster, line)
        return headroom.guarantees and placement.most_at_once(self._cluster, line, counts) < line.least

    def may_be_target(self, line: Line) -> bool:
        if not self._policy.reserve or line.shape.best_effort or not self._is_unstarted(line):
            return False
        is_due = line.queue.within_deserved(line.shape.amounts)[0] >= line.least
        return (is_due or self._has_earned(line)) and self.ever_fits(line)

    def ever_fits(self, line: Line) -> bool:
        if line.fits_at[0] != self._nodes.version:
            counts = placement.counts_for(self._cluster, line, when_empty=True)
            line.fits_at = (self._nodes.version, placement.most_at_once(self._cluster, line, counts) >= line.least)
        return line.fits_at[1]

    def _start(self, line: Line, plan: Plan) -> None:
        cluster, job = self._cluster, self._cluster.jobs[line.heap[0]]
        immune = self._contested and self._has_earned(line) and self._is_oversize(line)
        for victim in plan.victims:
            self._evict(victim, line)
        if plan.victims:
            self._placer.forget()
            self._most_free, self._reservation, self._is_full = {}, None, False
        opened = slots.open_slots(
            cluster, job, sorted(plan.placements, key=_row) if job.gang else plan.placements, immune
        )
        if job.gang:
            gangs.welcome(cluster, job, job.gang, opened)
        if job.gang or job.is_target or job.evicted_by:
            job.is_target, job.evicted_by = False, None
            cluster.effects.jobs[job.id] = job
        line.since = cluster.now
        cluster.update_line(job)
        self._steps += len(opened) + 2

    def _evict(self, victim: Victim, line: Line) -> None:
        cluster, job = self._cluster, self._cluster.jobs[victim.job]
        grounds = {
            "priority": f"its priority is {line.ask.priority}",
            "reclaim": f"queue {line.queue.name} took back what it had lent",
        }
        why = grounds.get(victim.ground, "best-effort work goes first")
        eviction = Eviction(line.head, f"Job {line.head} displaced it: {why}.")
        if victim.whole_gang and job.gang:
            job.gang.stopping, job.evicted_by = job.gang.stopping or "requeue", line.head
            cluster.changed(job)
        for slot in victim.slots:
            slots.evict(cluster, slot, eviction)


def _row(placed: Placement) -> int:
    return placed[0]


def _outranks(queue: Queue, priority: int, line: Line) -> bool:
    if queue is line.queue:
        return priority > line.ask.priority
    theirs, ours = next(
        pair for pair in zip(queue.path[::-1], line.queue.path[::-1], strict=False) if pair[0] is not pair[1]
    )
    return theirs.spec.priority > ours.spec.priority
