"""The order of a round's turns, and which lines can be spared theirs."""

from collections.abc import Collection, Iterator

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.order import Order
from dibs_coordinator.core.queues import Queue
from dibs_coordinator.core.room import Room
from dibs_coordinator.core.targets import Targets


class Turns:
    def __init__(
        self, cluster: Cluster, targets: Targets, room: Room, refused: Collection[Line], rehearsal: bool
    ) -> None:
        self._cluster, self._targets, self._room, self._refused = cluster, targets, room, refused
        self._rehearsal, queues = rehearsal, cluster.queues
        self._contested = cluster.policy.fair and len([q for q in queues.by_name.values() if q.busy or q.slots]) > 1
        if self._contested:
            queues.divide()
        else:
            for queue in queues.by_name.values():
                queue.deserved = {}
        self._least_millicpus = min(cluster.lines.millicpus, default=0)
        self.claimants = self.queues_that_may_evict()
        self.first_call: set[tuple[Queue, str]] = set()  # What is left of a queue's due, for an earlier job.

    def __iter__(self) -> Iterator[tuple[Line, set[Line], bool]]:
        """First the target and the aged; then each queue up to its due; then the rest; then best-effort work.

        With each line come the lines that have had their turn, and whether it may only take what is due.
        """
        cluster, root = self._cluster, self._cluster.queues.root
        aged = cluster.lines.waiting_since(cluster.now - cluster.times.age) if cluster.policy.fair else ()
        for line in (*self._targets.promised(), *aged):
            if line.heap and self._is_worth_a_turn(line):
                yield line, set(), False
        for line in self._refused if self._contested else ():
            self.call_on_due(line)  # Else it would start on borrowed room, and lose that at once.
        for due_only in (True, False) if self._contested else (False,):
            # Leases go by who the target is, even where it has no room.
            if (self._refused or not (cluster.deep or cluster.hungry)) and self._is_full():
                return
            order = Order(cluster, self._is_worth_a_turn, self._is_due_any if due_only else None)
            for line in order.lines(root):
                if not self._refused or self._is_worth_a_turn(line):  # Much may have started since it was ranked.
                    yield line, order.passed, due_only
                else:
                    order.passed.add(line)
                if self._refused and self._is_full():
                    return
            self.first_call.clear()
        if cluster.lines.best_effort:
            order = Order(cluster, lambda line: line.shape.best_effort)
            for line in order.lines(root):
                yield line, order.passed, False

    def call_on_due(self, line: Line) -> int:
        """How many of its tasks its queue is still due. If too few, it has first call on what comes free."""
        most, resource = line.queue.within_deserved(line.shape.amounts)
        if most < line.least and self._targets.is_unstarted(line) and not line.is_oversize:
            self.first_call.add((line.queue, resource))
        return most

    def _is_full(self) -> bool:
        return self._least_millicpus > self._room.most_millicpus and not (
            self.claimants or self._rehearsal or self._cluster.lines.best_effort
        )

    def _is_due_any(self, queue: Queue) -> bool:
        if "cpus" not in queue.deserved or queue.explicit or not self._least_millicpus:
            return True
        left = queue.deserved["cpus"] - queue.held["cpus"] + 0.5
        return left >= self._least_millicpus and (queue, "cpus") not in self.first_call

    def _is_worth_a_turn(self, line: Line) -> bool:
        targets = self._targets
        if self._room.caps and self._is_one_more_over_a_cap(line):
            return False
        return (
            targets.is_vacant
            or (self._room.might_fit(line) and not targets.surely_bar(line))
            or (
                line.since <= targets.patient_since
                and line.pool not in targets.pools_taken
                and targets.has_place_for(line)
            )
            or self._rehearsal
            or line.queue in self.claimants
        ) and not (line.shape.best_effort or line in self._refused)

    def _is_one_more_over_a_cap(self, line: Line) -> bool:
        """Its turn would end as an earlier line's has, and give it no claim on the cap or on nodes."""
        if (known := self._room.caps.get(line.queue)) is None:
            return False
        (cap, left), cluster, head = known, self._cluster, line.heap[0]
        for resource, amount in line.shape.amounts:
            if resource == cap[1] and amount > left:
                has_no_claim = line.since > self._targets.patient_since or cap in self._targets.at_caps
                return has_no_claim and head not in cluster.leases_of and head not in cluster.targets
        return False

    def queues_that_may_evict(self) -> set[Queue]:
        """A quick test that errs on the side of yes."""
        cluster, policy, queues = self._cluster, self._cluster.policy, self._cluster.queues.by_name.values()
        if cluster.best_effort:
            return set(queues)
        claimants = {
            queue
            for queue, priority in cluster.lines.priorities
            if priority > 0 and policy.preempt and priority > min(queue.running_priorities, default=priority)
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
