"""A scheduling round. docs/sharing.md tells the rules; `why` and dry runs rehearse this same code."""

from typing import NamedTuple

import numpy as np

from dibs_coordinator.core import gangs, placement, slots, volumes
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.eviction import Search, displace
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.nodes import PLENTY, Mask
from dibs_coordinator.core.placement import Placer
from dibs_coordinator.core.queues import Headroom
from dibs_coordinator.core.room import Room
from dibs_coordinator.core.targets import Targets
from dibs_coordinator.core.trial import Placement, Trial
from dibs_coordinator.core.turns import Turns
from dibs_coordinator.core.victims import Rights, Victim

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
        self._cluster, self._queues, self._rehearsal = cluster, cluster.queues, rehearsal
        self._queues.set_totals(cluster.nodes.totals, cluster.now)
        self._placer, self._room, self._last_old_id = Placer(cluster), Room(cluster), cluster.last_id
        self.targets = Targets(cluster, rehearsal)
        self.verdicts: dict[Line, Blocked] = {}
        self.turns = Turns(cluster, self.targets, self._room, self.verdicts, rehearsal)
        self._searches: dict[Line, Search] = {}
        self.steps, self._claimed, self._is_void = 0, False, False

    def run(self) -> bool:
        """Returns whether there is nothing more to do."""
        cluster, turns = self._cluster, self.turns
        self._room.measure()
        with Trial(cluster) as trial:
            for line, passed, due_only in turns:
                if plan := self.turn(trial, line, passed, due_only):
                    trial.keep()
                    self._start(line, plan)
                if self._is_void or self.steps > MAX_STEPS:
                    return False
        self.targets.record()
        if cluster.last_id == self._last_old_id:
            return True
        # What this round has started or evicted may open the way for a claim.
        return not (self._claimed or (self.verdicts and turns.queues_that_may_evict() - turns.claimants))

    def turn(self, trial: Trial, line: Line, passed: set[Line], due_only: bool, evicting: bool = True) -> Plan | None:
        """Without a plan, it leaves the trial as it was."""
        most, targets = PLENTY, self.targets
        if due_only:
            most = self.turns.call_on_due(line)
            if most < line.least:
                passed.add(line)
                return None
        outcome = self.plan(trial, line, most, evicting)
        if isinstance(outcome, Plan):
            return outcome
        passed.add(line)
        if not (due_only and outcome.reason == "queue-order"):
            self.verdicts[line] = outcome
            if outcome.headroom and not (self._rehearsal or line.queue in self.turns.claimants):
                self._room.note_cap(line, outcome.headroom)
            is_behind = outcome.reason in ("queue-order", "cap-reserved")
            if targets.consider(line, is_behind, outcome.headroom):
                self._placer.forget()
        return None

    def plan(self, trial: Trial, line: Line, most: int = 1, evicting: bool = True) -> Plan | Blocked:
        first_call = self.turns.first_call
        if first_call and any((line.queue, name) in first_call for name, _ in line.shape.amounts):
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
        return (evicting and line.queue in self.turns.claimants and self._claim(trial, line)) or blocked

    def _turn_size(self, line: Line) -> int:
        waiting = line.members[line.heap[0]]
        if line.gang or waiting == 1 or line.shape.volumes:
            return line.least
        share = line.width(self._queues.totals)
        return max(1, min(waiting, MAX_STEPS, int(_TURN_SHARE / share) if share else 16))

    def _place(self, trial: Trial, line: Line, most: int) -> Plan | Blocked:
        cluster, shape, targets = self._cluster, line.shape, self.targets
        if not self._room.might_fit(line):
            return _NO_ROOM
        binding, counts = [], None
        if targets.lines and shape.amounts and (ahead := targets.ahead_of(line)):
            # A reservation is a promise, so it is made only for a line that would otherwise start.
            if ahead[-1] not in targets.reservations:
                counts = placement.counts_for(cluster, line)
                if not placement.has_room(cluster, line, counts):
                    return self._out_of_room(line)
            binding = targets.binding(line)
            if binding and counts is not None and targets.surely_bar(line):
                return Blocked("reserved", behind=binding[0].job)
        placed = [] if line.gang else self._placer.from_shortlist(trial, shape, tuple(binding), most)
        if not placed:
            self.steps += 3
            counts = allowed = placement.counts_for(cluster, line) if counts is None else counts
            for reservation in binding:
                allowed = reservation.restricted(allowed, line)
            placed = self._placer.place(trial, line, allowed, tuple(binding), most)
            if not placed:
                is_kept = binding and placement.has_room(cluster, line, counts)
                return Blocked("reserved", behind=binding[0].job) if is_kept else self._out_of_room(line)
        for reservation in () if self._rehearsal else binding:
            reservation.use_spare(placed, shape)
        return Plan(placed)

    def _out_of_room(self, line: Line) -> Blocked:
        self._room.note_none_for(line)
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
        rows = np.ones(len(self._cluster.nodes.hosts), bool)
        for reservation in self.targets.binding(line):
            # Locks may last for ever, so at first they do not bar a queue from what it is due.
            since = self._cluster.lines.by_job[reservation.job].since
            is_new_lock = reservation.start_at is None and since > self.targets.patient_since
            rows[reservation.rows] &= is_new_lock and bool(rights.priority or rights.debtors)
        return rows

    def _start(self, line: Line, plan: Plan) -> None:
        cluster, job = self._cluster, self._cluster.jobs[line.heap[0]]
        immune = self.targets.immunity(line) if self.targets.has_earned(line) else ()
        for victim in plan.victims:
            # Either changes who is in line, which the order that this round follows cannot take.
            self._is_void |= displace(cluster, victim, line) or victim.whole_gang
        if plan.victims:
            cluster.growths += 1
            self._placer.forget()
            self._room.forget()
            self.targets.reservations.clear()
        self.targets.note_start(line)
        if self._cluster.nodes.are_few:
            self._room.measure()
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
