"""A scheduling round. docs/sharing.md tells the rules; `why` and dry runs rehearse this same code."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dibs_coordinator.core import gangs, placement, slots, volumes
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.eviction import Search, displace
from dibs_coordinator.core.lines import Line, Order
from dibs_coordinator.core.model import Shape
from dibs_coordinator.core.nodes import PLENTY, Mask
from dibs_coordinator.core.placement import Placer
from dibs_coordinator.core.queues import Headroom, Queue
from dibs_coordinator.core.targets import Targets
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
    behind: int | None = None  # The job that the room is kept for.


_NO_ROOM = Blocked("room")


class Round:
    def __init__(self, cluster: Cluster, rehearsal: bool = False) -> None:
        """A rehearsal decides in the same way, but changes nothing."""
        self._cluster, self._nodes, self._queues = cluster, cluster.nodes, cluster.queues
        self._rehearsal, self._policy = rehearsal, cluster.policy
        self._placer, self._last_old_id = Placer(cluster), cluster.last_id
        self._patient_since = cluster.now - parse_duration(cluster.policy.patience)
        self.targets = Targets(cluster, rehearsal)
        self.verdicts: dict[Line, Blocked] = {}
        self._first_call: set[tuple[Queue, str]] = set()  # What is left of a queue's due, for an earlier job.
        self._outrun: set[tuple[object, ...]] = set()
        self._searches: dict[Line, Search] = {}
        self._most_free: dict[str, int] = {}  # On any one node; perhaps out of date, but never too low.
        self.steps, self._claimed = 0, False
        self._queues.set_totals(self._nodes.totals, cluster.now)
        self._contested = self._policy.fair and sum(bool(q.busy or q.slots) for q in self._queues.by_name.values()) > 1
        if self._contested:
            self._queues.divide()
        else:
            for queue in self._queues.by_name.values():
                queue.deserved = {}
        self._least_millicpus = min(cluster.lines.millicpus, default=0)
        self._claimants = self._queues_that_may_evict()
        self._is_full = self._is_void = False

    def run(self) -> bool:
        """Returns whether there is nothing more to do."""
        cluster = self._cluster
        for line, order, due_only in self.turns():
            with Trial(cluster) as trial:
                if plan := self.turn(trial, line, order, due_only):
                    trial.keep()
                    self._start(line, plan)
            if self._is_void or self.steps > MAX_STEPS:
                return False
        self.targets.record()
        if cluster.last_id == self._last_old_id:
            return True
        # What this round has started or evicted may open the way for a claim.
        return not (self._claimed or (self.verdicts and self._queues_that_may_evict() - self._claimants))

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
        lines = [cluster.lines.by_job[id] for id in cluster.targets if id in cluster.lines.by_job]
        return [
            line
            for line in lines
            if line.head in cluster.targets
            and cluster.jobs[line.head].is_target
            and not any(_outranks(*other, line) for other in cluster.lines.priorities)
        ]

    def _is_due_any(self, queue: Queue) -> bool:
        if "cpus" not in queue.deserved or queue.explicit or not self._least_millicpus:
            return True
        left = queue.deserved["cpus"] - queue.held["cpus"] + 0.5
        return left >= self._least_millicpus and (queue, "cpus") not in self._first_call

    def _is_worth_a_turn(self, line: Line) -> bool:
        if line.shape.best_effort or line in self.verdicts:
            return False
        if not self.targets.lines or self._rehearsal or line.queue in self._claimants or self._might_fit(line.shape):
            return True
        return line.since <= self._patient_since and self.targets.has_place_for(line)

    def _might_fit(self, shape: Shape) -> bool:
        most_free = self._most_free
        return shape.least_millicpus <= most_free.get("cpus", PLENTY) and shape.mem <= most_free.get("mem", 1 << 62)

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
                if self._is_unstarted(line) and not self.is_oversize(line):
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
        if headroom.queue and headroom.tasks >= line.least and not line.shape.best_effort:
            headroom, ahead = self.targets.headroom_behind(line)
            if ahead and headroom.tasks < line.least:
                return Blocked("cap-reserved", headroom, ahead.head)
        if headroom.tasks < line.least:
            blocked = Blocked("queue-cap", headroom)
        else:
            outcome = self._place(trial, line, min(most, headroom.tasks, self._turn_size(line)))
            if isinstance(outcome, Plan):
                return outcome
            blocked = outcome
        return (evicting and line.queue in self._claimants and self._claim(trial, line)) or blocked

    def _turn_size(self, line: Line) -> int:
        waiting = line.members[line.heap[0]]
        if line.gang or waiting == 1 or line.shape.volumes:
            return line.least
        totals = self._queues.totals
        share = max([amount / (totals.get(resource) or 1) for resource, amount in line.shape.amounts], default=0)
        return max(1, min(waiting, MAX_STEPS, int(_TURN_SHARE / share) if share else 16))

    def _place(self, trial: Trial, line: Line, most: int) -> Plan | Blocked:
        shape, targets = line.shape, self.targets
        if not self._might_fit(shape):
            return _NO_ROOM
        binding, counts = [], None
        if targets.lines and shape.amounts and (ahead := targets.ahead_of(line)):
            if ahead[-1] not in targets.reservations:
                counts = placement.counts_for(self._cluster, line)
                if placement.most_at_once(self._cluster, line, counts) < line.least:
                    return self._out_of_room()
            binding = targets.binding(line)
        placed = [] if line.gang else self._placer.from_shortlist(trial, shape, tuple(binding), most)
        if not placed:
            self.steps += 3
            counts = placement.counts_for(self._cluster, line) if counts is None else counts
            if binding and placement.most_at_once(self._cluster, line, counts) < line.least:
                return self._out_of_room()
            for reservation in binding:
                reservation.restrict(counts, shape)
                counts -= counts % placement.unit_of(line)
            placed = self._placer.place(trial, line, counts, tuple(binding), most)
            if not placed:
                return Blocked("reserved", behind=binding[0].job) if binding else self._out_of_room()
        for reservation in () if self._rehearsal else binding:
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
        self.steps += search.steps // 10
        if not found and search.steps > _CHEAP_SEARCH_STEPS and not self._rehearsal:
            cluster.claims_from = cluster.now + search.steps * _PAUSE_SECONDS_PER_STEP
        search.steps = 0
        return found and Plan(*found)

    def _rows_open_to(self, line: Line, rights: Rights) -> Mask:
        rows = np.ones(len(self._nodes.hosts), bool)
        for reservation in self.targets.binding(line):
            # Locks may last for ever, so at first they do not bar a queue from what it is due.
            since = self._cluster.lines.by_job[reservation.job].since
            is_new_lock = reservation.start_at is None and since > self._patient_since
            rows[reservation.rows] &= is_new_lock and bool(rights.priority or rights.debtors)
        return rows

    def _is_unstarted(self, line: Line) -> bool:
        return line.head not in self._cluster.leases_of

    def is_oversize(self, line: Line) -> bool:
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
            when_idle = self._queues.headroom(line.queue, line.ask, when_idle=self._queues.totals)
            if when_idle.tasks >= line.least and self.targets.pool_of(line):
                self.targets.at_caps.setdefault((blocked.headroom.queue, blocked.headroom.resource), line)
        elif (
            (self._has_earned(line) or not (self.targets.lines or rivalry in self._outrun))
            and (blocked.headroom is None or self._lacks_room_too(line, blocked.headroom))
            and self.may_be_target(line)
            and self.targets.has_place_for(line)
        ):
            self.targets.add(line)
            self._placer.forget()

    def _lacks_room_too(self, line: Line, headroom: Headroom) -> bool:
        """On a full cluster, others' guarantees are not what holds a job back."""
        counts = placement.counts_for(self._cluster, line)
        return headroom.guarantees and placement.most_at_once(self._cluster, line, counts) < line.least

    def may_be_target(self, line: Line) -> bool:
        if not self._policy.reserve or line.shape.best_effort or not self._is_unstarted(line):
            return False
        is_due = line.queue.within_deserved(line.shape.amounts)[0] >= line.least
        return (is_due or self._has_earned(line)) and bool(self.targets.pool_of(line))

    def _start(self, line: Line, plan: Plan) -> None:
        cluster, job = self._cluster, self._cluster.jobs[line.heap[0]]
        immune: tuple[str, ...] = ()
        if self._has_earned(line):
            # Else a job that was aged to the front would be evicted at once, each time.
            is_aged = job.evicted_by and line.since <= cluster.now - parse_duration(self._policy.age)
            immune = ("reclaim", "priority") if is_aged else ("reclaim",) * self.is_oversize(line)
        for victim in plan.victims:
            # Either changes who is in line, which the order that this round follows cannot take.
            self._is_void |= displace(cluster, victim, line) or victim.whole_gang
        if plan.victims:
            self._placer.forget()
            self._most_free, self._is_full = {}, False
            self.targets.reservations.clear()
        placements = sorted(plan.placements, key=_row) if job.gang else plan.placements
        if line.shape.volumes and line.ask != job.ask:
            placements, self._is_void = volumes.without_space(cluster, line.shape, job.ask, placements), True
        opened = slots.open_slots(cluster, job, placements, immune)
        if plan.victims:
            cluster.effects.won.update(one.slot.id for one in opened)
        if job.gang:
            gangs.welcome(cluster, job, job.gang, opened)
        if job.gang or job.is_target or job.evicted_by:
            job.is_target, job.evicted_by = False, None
            cluster.effects.jobs[job.id] = job
        line.since = cluster.now
        cluster.update_line(job)
        self.steps += len(opened) + 2


def _row(placed: Placement) -> int:
    return placed[0]


def _outranks(queue: Queue, priority: int, line: Line) -> bool:
    if queue is line.queue:
        return priority > line.ask.priority
    theirs, ours = next(
        pair for pair in zip(queue.path[::-1], line.queue.path[::-1], strict=False) if pair[0] is not pair[1]
    )
    return theirs.spec.priority > ours.spec.priority
