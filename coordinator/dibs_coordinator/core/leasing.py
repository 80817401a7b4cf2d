"""Gives slots of short tasks the work that they would get next anyway, and takes it back when they would not."""

from heapq import heapify, heappop, heapreplace

from dibs_coordinator.core import placement, slots
from dibs_coordinator.core.cluster import Cluster, Occupancy
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.model import Ask, Job
from dibs_coordinator.core.order import Order
from dibs_coordinator.core.rounds import Round
from dibs_coordinator.core.trial import Trial
from dibs_shared.link import LEASE_SECONDS

_NOBODY, _ANYONE = 1 << 62, 0
_LINES_CONSIDERED = 64


def _first_rival(cluster: Cluster, round: Round, occupancy: Occupancy) -> int:
    """Were the slot free, it would go to the user's like jobs that are older than the job with this id."""
    slot, queues = occupancy.slot, cluster.queues
    row, own, account = (
        cluster.nodes.rows[slot.node],
        cluster.lines.by_key.get((slot.ask, None)),
        queues.account(slot.ask),
    )
    if cluster.nodes.refusal(cluster.nodes.hosts[row]) or queues.headroom(account.queue, slot.ask).tasks < 0:
        return _ANYONE
    if len(cluster.lines.by_key) == (own is not None):
        return _NOBODY
    for target in round.targets.ahead_of(own):
        if cluster.jobs[target.head].is_target and row in round.targets.reservation(target).tasks:
            return _ANYONE
    if any(queue in account.queue.path for queue, _ in round.targets.at_caps):
        return _ANYONE

    with Trial(cluster) as trial:
        trial.vacate(slot)
        is_due = account.queue.within_deserved(slot.ask.shape.amounts)[0] > 0

        def competes(line: Line) -> bool:
            if line is own:
                return True
            if line.shape.best_effort and not slot.ask.shape.best_effort:
                return False
            if is_due and line.queue.within_deserved(line.shape.amounts)[0] < line.least:
                return False
            if (
                queues.headroom(line.queue, line.ask).tasks < line.least
                or not cluster.eligible.usable(line.shape.where)[row]
            ):
                return False
            return (not line.gang and cluster.nodes.count_on(row, line.shape) > 0) or round.targets.may_be_one(line)

        order, reached_own = Order(cluster, competes, in_trial=True), False
        for _, line in zip(range(_LINES_CONSIDERED), order.lines(queues.root), strict=False):
            order.passed.add(line)
            if line is own:
                reached_own = True
            elif line.account is account and line.ask.priority == slot.ask.priority:
                return line.head
            elif (
                not reached_own
                or slot.ask.shape.best_effort > line.shape.best_effort
                or (not is_due and line.queue.within_deserved(line.shape.amounts)[0] >= line.least)
            ):
                return _ANYONE
    return _NOBODY


def deepen(cluster: Cluster, round: Round) -> None:
    groups: dict[Ask, list[Occupancy]] = {}
    for occupancy in list(cluster.hungry.values()):
        if cluster.now - occupancy.progress_at > LEASE_SECONDS / 4:
            del cluster.hungry[occupancy.slot.id]
        else:
            groups.setdefault(occupancy.slot.ask, []).append(occupancy)
    for ask, group in groups.items():
        line = cluster.lines.by_key.get((ask, None))
        if not line or cluster.pace.depth(cluster.jobs[line.head], cluster.now) == 1:
            continue
        # The emptiest slot takes the next job, which keeps the order of starts close to that of the line.
        takers = [(one.tasks, one.slot.id, _first_rival(cluster, round, one)) for one in group]
        heapify(takers)
        while takers and line.heap:
            _, id, rival = takers[0]
            occupancy, job = cluster.slots[id], cluster.jobs[line.head]
            room = cluster.pace.depth(job, cluster.now) - occupancy.tasks
            if room <= 0 or rival < job.id or job.at_once:
                heappop(takers)
                del cluster.hungry[id]
            else:
                _add_lease(cluster, job, occupancy, slots.portion(cluster, job, room))
                line.since = cluster.now
                heapreplace(takers, (occupancy.tasks, id, rival))


def _add_lease(cluster: Cluster, job: Job, occupancy: Occupancy, most: int) -> None:
    slot = occupancy.slot
    lease = cluster.take_waiting(job.id, slot.id, most)
    slots.index_lease(cluster, lease, occupancy)
    if slot.id not in cluster.effects.binds and slot.ask.longest is not None:
        slots.set_ends_by(cluster, slot, cluster.now + LEASE_SECONDS + slot.ask.longest)
    cluster.effects.binds.setdefault(slot.id, (slot, []))[1].append(lease)
    cluster.deep[slot.id] = occupancy
    cluster.update_line(job)


def recall(cluster: Cluster, round: Round) -> None:
    """Takes back unstarted tasks that stand before better claims, or that could run elsewhere now."""
    idle_room: dict[Ask, int] = {}
    for occupancy in list(cluster.deep.values()):
        ask = occupancy.slot.ask
        if occupancy.tasks <= 1:
            del cluster.deep[occupancy.slot.id]
            continue
        own, last = (cluster.lines.by_key.get((ask, None)), cluster.jobs[next(reversed(occupancy.leases.values())).job])
        if ask not in idle_room:
            line = Line(ask, None, cluster.queues.account(ask), cluster.now)
            headroom = 0 if own or round.targets.lines else cluster.queues.headroom(line.queue, ask).tasks
            idle_room[ask] = headroom and min(headroom, int(placement.counts_for(cluster, line).sum()))
        if idle_room[ask] > 0 and not cluster.at_limit(last):
            idle_room[ask] -= 1
            slots.recall(cluster, occupancy)
        elif min(own.head if own else _NOBODY, _first_rival(cluster, round, occupancy)) < last.id:
            slots.recall(cluster, occupancy)
