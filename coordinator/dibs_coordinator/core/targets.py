"""The jobs that room is kept for in a round: on the nodes, and under their queues' caps."""

import numpy as np

from dibs_coordinator.core import placement
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.queues import Headroom, Queue
from dibs_coordinator.core.reservation import Reservation
from dibs_shared.units import parse_duration

_MAX_TARGETS = 8


class Targets:
    """The first job that lacks room; and after a long wait, others that need other nodes than it does."""

    def __init__(self, cluster: Cluster, rehearsal: bool) -> None:
        self._cluster, self._rehearsal = cluster, rehearsal
        self.lines: list[Line] = []
        self._pools: set[int] = set()
        self.reservations: dict[Line, Reservation] = {}
        self.at_caps: dict[tuple[Queue, str], Line] = {}  # The first that has waited long at each.

    def pool_of(self, line: Line) -> int:
        """Tells apart the sets of nodes that lines could use if these were empty. 0 if it would not fit then."""
        cluster = self._cluster
        if line.pool[0] != cluster.nodes.version or (line.gang and line.gang.joins):
            counts = placement.counts_for(cluster, line, when_empty=True)
            fits = placement.most_at_once(cluster, line, counts) >= line.least
            kinds = tuple(name for name, _ in line.shape.amounts if name not in ("cpus", "mem"))
            line.pool = cluster.nodes.version, fits and (hash(((counts > 0).tobytes(), kinds)) or 1)
        return line.pool[1]

    def has_place_for(self, line: Line) -> bool:
        return len(self.lines) < _MAX_TARGETS and self.pool_of(line) not in (0, *self._pools)

    def add(self, line: Line) -> None:
        self.lines.append(line)
        self._pools.add(self.pool_of(line))

    def ahead_of(self, line: Line | None) -> list[Line]:
        return self.lines[: self.lines.index(line)] if line in self.lines else self.lines

    def binding(self, line: Line) -> list[Reservation]:
        return [kept for kept in map(self.reservation, self.ahead_of(line)) if not kept.lets_pass(line.ask)]

    def reservation(self, line: Line) -> Reservation:
        """Worked out only once some job could take the target's room. From then on it is a promise."""
        cluster = self._cluster
        if line not in self.reservations:
            kept = cluster.reservations.get(line.head)
            if not (kept and kept.ask == line.ask and cluster.now < kept.stale_at):
                open_rows = np.ones(len(cluster.nodes.hosts), bool)
                for earlier in self.ahead_of(line):
                    open_rows[self.reservation(earlier).rows] = False
                kept = Reservation(cluster, line, open_rows, kept if kept and kept.ask == line.ask else None)
            self.reservations[line] = kept
            if not self._rehearsal:
                cluster.reservations[line.head] = kept
                if kept.tasks and not (job := cluster.jobs[line.head]).is_target:
                    job.is_target = True
                    cluster.effects.jobs[job.id] = job
        return self.reservations[line]

    def record(self) -> None:
        cluster, heads = self._cluster, [line.head for line in self.lines]
        for id in set(cluster.targets) - set(heads):
            cluster.reservations.pop(id, None)
            if (job := cluster.jobs.get(id)) and job.is_target:
                job.is_target = False
                cluster.changed(job)
        cluster.targets, cluster.at_caps = heads, {cap: line.head for cap, line in self.at_caps.items()}

    def recall(self) -> None:
        """Takes up what the last round recorded."""
        cluster, lines = self._cluster, self._cluster.lines.by_job
        for id in filter(lines.__contains__, cluster.targets):
            self.add(lines[id])
        self.at_caps = {cap: lines[id] for cap, id in cluster.at_caps.items() if id in lines}

    def headroom_behind(self, line: Line) -> tuple[Headroom, Line | None]:
        """What the caps allow once the jobs ahead have had theirs; and if that is nothing, the first of those."""
        ahead = [*self.ahead_of(line), *(other for other in self.at_caps.values() if other is not line)]
        headroom = self._headroom(line, ahead)
        if headroom.tasks < line.least and ahead:
            ahead = [other for other in ahead if not self._lets_pass(other, line)]
            headroom = self._headroom(line, ahead)
        return headroom, next(iter(ahead), None)

    def _headroom(self, line: Line, ahead: list[Line]) -> Headroom:
        queues = self._cluster.queues
        for other in ahead:
            queues.adjust(other.ask, other.least)
        headroom = queues.headroom(line.queue, line.ask)
        for other in ahead:
            queues.adjust(other.ask, -other.least)
        return headroom

    def _lets_pass(self, other: Line, line: Line) -> bool:
        if other in self.lines:
            return self.reservation(other).lets_pass(line.ask)
        if line.ask.time is None or line.ask.time > parse_duration(self._cluster.policy.lend):
            return False
        # As on a locked node: room is lent for as long as tasks without limits are in the way.
        queue, resource = next(cap for cap, waiting in self.at_caps.items() if waiting is other)
        endless = [slot.ask for below in queue.subtree() for slot in below.slots.values() if slot.ask.time is None]
        held = sum(dict(ask.shape.amounts).get(resource, 0) for ask in endless)
        return held + other.least * dict(other.shape.amounts)[resource] > queue.cap.get(resource, 1 << 62)
