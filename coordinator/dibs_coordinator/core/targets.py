"""The jobs that room is kept for in a round: on the nodes, and under their queues' caps."""

from dibs_coordinator.core import placement
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.queues import Headroom, Queue
from dibs_coordinator.core.reservation import Reservation

_MAX_TARGETS = 8


class Targets:
    """The first job that lacks room; and after a long wait, others that need other nodes than it does."""

    def __init__(self, cluster: Cluster, rehearsal: bool) -> None:
        self._cluster, self._rehearsal = cluster, rehearsal
        self.lines: list[Line] = []
        self.pools_taken, self._most = {(cluster.nodes.version, 0)}, _MAX_TARGETS * cluster.policy.reserve
        self.reservations: dict[Line, Reservation] = {}
        self.at_caps: dict[tuple[Queue, str], Line] = {}  # The first that has waited long at each.
        self.patient_since = cluster.now - cluster.times.patience
        self.is_vacant = cluster.policy.reserve
        self._outrun: set[tuple[object, ...]] = set()

    def promised(self) -> list[Line]:
        """A target that others have been held back for keeps its place, against all but higher priority."""
        cluster, priorities = self._cluster, self._cluster.lines.priorities
        return [
            line
            for line in map(cluster.lines.by_job.get, cluster.targets)
            if line
            and line.heap[0] in cluster.targets
            and cluster.jobs[line.heap[0]].is_target
            and not (len(priorities) > 1 and any(_outranks(*other, line) for other in priorities))
        ]

    def is_unstarted(self, line: Line) -> bool:
        return line.heap[0] not in self._cluster.leases_of

    def has_earned(self, line: Line) -> bool:
        """After a while, a job may pass what its queue is due; else a big one might never run."""
        return line.since <= self.patient_since and self.is_unstarted(line)

    def immunity(self, line: Line) -> tuple[str, ...]:
        """For a job that has earned its start. One that was aged to the front would else be evicted each time."""
        cluster, priorities = self._cluster, self._cluster.lines.priorities
        job = cluster.jobs[line.head]
        # Each start resets the line's wait, though it was evicted; so a target's counts from its submission.
        is_aged = (job.submitted_at if job.is_target else line.since) <= cluster.now - cluster.times.age
        if is_aged and job.evicted_by:
            return "reclaim", "priority"
        is_outranked = any(queue is line.queue and priority > line.ask.priority for queue, priority in priorities)
        is_borrowing = line.is_oversize or (is_aged and not line.is_due)
        return ("reclaim",) * is_borrowing + ("priority",) * (is_aged and is_outranked)

    def may_be_one(self, line: Line) -> bool:
        if not self._cluster.policy.reserve or line.shape.best_effort or not self.is_unstarted(line):
            return False
        return (line.is_due or self.has_earned(line)) and bool(self.pool_of(line))

    def consider(self, line: Line, is_behind: bool, headroom: Headroom | None) -> bool:
        """For a line that was refused, perhaps for an earlier job or at a cap. Returns whether it is now a target."""
        cluster, rivalry = self._cluster, (line.account, line.shape.where, bool(line.shape.milligpus))
        if not self.is_unstarted(line):
            self._outrun.add(rivalry)  # The user's later jobs do not get to reserve against this one.
            return False
        if line.shape.best_effort or is_behind or not cluster.policy.reserve:
            return False
        has_earned = self.has_earned(line)
        if headroom and headroom.queue and has_earned:
            when_idle = cluster.queues.headroom(line.queue, line.ask, when_idle=cluster.queues.totals)
            if when_idle.tasks < line.least or not self.pool_of(line):
                return False
            # A target keeps its nodes too, or it might lose them and the cap by turns, and never have both.
            if not (cluster.jobs[line.head].is_target and self.has_place_for(line)):
                self.at_caps.setdefault((headroom.queue, headroom.resource), line)
                return False
        elif not (
            (has_earned or not (self.lines or rivalry in self._outrun))
            and self.has_place_for(line)
            # On a full cluster, others' guarantees are not what holds a job back.
            and (headroom is None or (headroom.guarantees and not placement.has_room(cluster, line)))
            and self.may_be_one(line)
        ):
            return False
        self.add(line)
        if len(self.lines) == 1 and (kept := cluster.reservations.get(line.heap[0])) and kept.is_current(line):
            self.reservations[line] = kept
        return True

    def pool_of(self, line: Line) -> int:
        """Tells apart the sets of nodes that lines could use if these were empty. 0 if it would not fit then."""
        cluster = self._cluster
        if line.pool[0] != cluster.nodes.version:
            counts = placement.counts_for(cluster, line, when_empty=True)
            fits = placement.has_room(cluster, line, counts)
            kinds = tuple(name for name, _ in line.shape.amounts if name not in ("cpus", "mem"))
            version = -1 if line.gang and line.gang.joins else cluster.nodes.version  # Its gang may move at any time.
            line.pool = version, fits and (hash(((counts > 0).tobytes(), kinds)) or 1)
        return line.pool[1]

    def has_place_for(self, line: Line) -> bool:
        return (
            len(self.lines) < self._most and (self._cluster.nodes.version, self.pool_of(line)) not in self.pools_taken
        )

    def add(self, line: Line) -> None:
        self.lines.append(line)
        self.is_vacant = False
        self.pools_taken.add((self._cluster.nodes.version, self.pool_of(line)))

    def ahead_of(self, line: Line | None) -> list[Line]:
        return self.lines[: self.lines.index(line)] if line in self.lines else self.lines

    def binding(self, line: Line) -> list[Reservation]:
        return [kept for kept in map(self.reservation, self.ahead_of(line)) if not kept.lets_pass(line.ask)]

    def surely_bar(self, line: Line) -> bool:
        """A quick test that errs on the side of no."""
        for target, kept in self.reservations.items():
            if target is line:
                break
            if line.shape.least_millicpus > kept.most_millicpus_left and not kept.lets_pass(line.ask):
                return True
        return False

    def note_start(self, line: Line) -> None:
        """A reservation lasts into later rounds only while every start has been counted against it."""
        if self._cluster.reservations:
            behind = self.reservations.values() if line not in self.lines and line.shape.amounts else ()
            for kept in self._cluster.reservations.values():
                kept.epoch = kept.epoch if kept in behind else -1

    def reservation(self, line: Line) -> Reservation:
        """Worked out only once some job could take the target's room. From then on it is a promise."""
        cluster = self._cluster
        if line not in self.reservations:
            kept = cluster.reservations.get(line.head)
            if not (kept and kept.is_current(line)):
                earlier = list(map(self.reservation, self.ahead_of(line)))
                kept = Reservation(cluster, line, earlier, kept if kept and kept.ask == line.ask else None)
            self.reservations[line] = kept
            if not self._rehearsal:
                cluster.reservations[line.head] = kept
                if kept.tasks and not (job := cluster.jobs[line.head]).is_target:
                    job.is_target = True
                    cluster.effects.jobs[job.id] = job
        return self.reservations[line]

    def record(self) -> None:
        cluster, heads = self._cluster, [line.head for line in self.lines]
        for id in set(cluster.targets) - set(heads) if heads != cluster.targets else ():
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
        if line.ask.time is None or line.ask.time > self._cluster.times.lend:
            return False
        # As on a locked node: room is lent for as long as tasks without limits are in the way.
        queue, resource = next(cap for cap, waiting in self.at_caps.items() if waiting is other)
        endless = [slot.ask for below in queue.subtree() for slot in below.slots.values() if slot.ask.time is None]
        held = sum(dict(ask.shape.amounts).get(resource, 0) for ask in endless)
        return held + other.least * dict(other.shape.amounts)[resource] > queue.cap.get(resource, 1 << 62)


def _outranks(queue: Queue, priority: int, line: Line) -> bool:
    if queue is line.queue:
        return priority > line.ask.priority
    theirs, ours = next(
        pair for pair in zip(queue.path[::-1], line.queue.path[::-1], strict=False) if pair[0] is not pair[1]
    )
    return theirs.spec.priority > ours.spec.priority
