"""A slot's life: opened for a task, perhaps deferred, given leases, perhaps evicted, and closed."""

from bisect import bisect_left, insort

from dibs_coordinator.core import volumes
from dibs_coordinator.core.cluster import Cluster, Occupancy
from dibs_coordinator.core.lines import bump
from dibs_coordinator.core.model import Eviction, Fate, Job, Slot, Span
from dibs_coordinator.core.trial import Placement
from dibs_shared.link import LEASE_SECONDS, Evict, Recall


def open_slots(
    cluster: Cluster, job: Job, placements: list[Placement], immune: tuple[str, ...] = ()
) -> list[Occupancy]:
    """Gives each placement, which has taken its room, a slot and the job's next tasks."""
    ask, hosts, effects, now = job.ask, cluster.nodes.hosts, cluster.effects, cluster.now
    depth, opened = cluster.pace.depth(job, now), []
    ends_by = None if ask.time is None else now + ask.time + ask.grace + LEASE_SECONDS * (depth > 1)
    cluster.queues.charge(ask, len(placements), now)
    if ask.shape.volumes:
        volumes.place(cluster, ask, hosts[placements[0][0]].record.name)
    for row, limits in placements:
        cluster.last_id += 1
        slot = effects.slots[cluster.last_id] = Slot(cluster.last_id, hosts[row].record.name, ask, limits, ends_by)
        slot.immune = immune
        occupancy = index_slot(cluster, slot, row)
        index_lease(cluster, cluster.take_waiting(job.id, slot.id, 1), occupancy)
        opened.append(occupancy)
    if cluster.leaving:
        _defer(cluster, job, opened)
    for occupancy in opened:
        if occupancy.slot.deferred is None:
            if depth > 1:
                _extend_first_lease(cluster, job, occupancy, depth)
            effects.binds[occupancy.slot.id] = occupancy.slot, list(occupancy.leases.values())
    return opened


def _extend_first_lease(cluster: Cluster, job: Job, occupancy: Occupancy, depth: int) -> None:
    cluster.hungry[occupancy.slot.id] = occupancy
    lease, backlog = occupancy.first, cluster.waiting.get(job.id)
    if job.at_once and backlog and backlog[0].first == lease.stop and backlog[0].attempt == lease.attempt:
        # A job with a limit gets no second lease in a slot, so its first one is made long.
        more = cluster.take_waiting(job.id, occupancy.slot.id, portion(cluster, job, depth))
        del cluster.effects.spans[more.id]
        lease.stop, occupancy.tasks = more.stop, occupancy.tasks + more.size
        cluster.deep[occupancy.slot.id] = occupancy


def portion(cluster: Cluster, job: Job, room: int) -> int:
    """Never more than one slot's share of what is left, so that an array's tail is spread out."""
    slots = job.at_once or cluster.queues.totals["cpus"] // max(job.ask.shape.millicpus, 100) or 1
    return max(1, min(room, cluster.waiting[job.id].tasks // slots))


def index_slot(cluster: Cluster, slot: Slot, row: int) -> Occupancy:
    ask, host = slot.ask, cluster.nodes.hosts[row]
    occupancy = cluster.slots[slot.id] = Occupancy(slot, cluster.now)
    host.slots[slot.id] = slot
    if slot.eviction:
        cluster.leaving[slot.id] = host.leaving[slot.id] = slot
        return occupancy
    if not ask.shape.best_effort:
        queue = cluster.queues.by_name[ask.queue]
        queue.slots[slot.id] = slot
        queue.running_priorities[ask.priority] += 1
    elif ask.shape.amounts:
        cluster.best_effort[slot.id] = slot
    if slot.ends_by is not None:
        insort(cluster.endings, (slot.ends_by, slot.id))
    return occupancy


def _give_up_room(cluster: Cluster, slot: Slot) -> None:
    ask = slot.ask
    cluster.queues.charge(ask, -1, cluster.now)
    cluster.best_effort.pop(slot.id, None)
    if not ask.shape.best_effort:
        queue = cluster.queues.by_name[ask.queue]
        del queue.slots[slot.id]
        bump(queue.running_priorities, ask.priority, -1)
    set_ends_by(cluster, slot, None)


def set_ends_by(cluster: Cluster, slot: Slot, ends_by: float | None) -> None:
    if slot.ends_by is not None:
        del cluster.endings[bisect_left(cluster.endings, (slot.ends_by, slot.id))]
    if ends_by is not None:
        insort(cluster.endings, (ends_by, slot.id))
    slot.ends_by = ends_by
    cluster.effects.slots[slot.id] = slot


def index_lease(cluster: Cluster, lease: Span, occupancy: Occupancy) -> None:
    cluster.leases[lease.id] = occupancy.leases[lease.id] = lease
    if (of_job := cluster.leases_of.get(lease.job)) is None:
        of_job = cluster.leases_of[lease.job] = {}
    of_job[lease.id] = lease
    occupancy.tasks += lease.stop - lease.first


def _defer(cluster: Cluster, job: Job, opened: list[Occupancy]) -> None:
    """Holds back the binds of tasks whose room, on a node or under a cap, is still in use."""
    nodes, ask = cluster.nodes, job.ask
    under_caps = []
    for queue in cluster.queues.by_name[ask.queue].path:
        for resource, _ in ask.shape.amounts:
            if resource in queue.cap:
                leaving = [s for s in cluster.leaving.values() if queue in cluster.queues.by_name[s.ask.queue].path]
                in_use = sum(dict(slot.ask.shape.amounts).get(resource, 0) for slot in leaving)
                if queue.held[resource] + queue.lent[resource] + in_use > queue.cap[resource]:
                    under_caps += [slot.id for slot in leaving]
    waits = [under_caps + nodes.obstacles(nodes.rows[one.slot.node], ask.shape, one.slot.limits) for one in opened]
    with_gang = bool(job.gang) and (
        any(waits) or any(one.slot.deferred is not None for one in cluster.slots_of(job.id))
    )
    for occupancy, obstacles in zip(opened, waits, strict=True):
        if obstacles or with_gang:
            occupancy.slot.deferred, occupancy.recalled = obstacles, True
            cluster.deferred[occupancy.slot.id] = occupancy
            if ask.longest is not None:
                free_by = max([cluster.leaving[id].ends_by or 0 for id in obstacles], default=0)
                set_ends_by(cluster, occupancy.slot, max(free_by, cluster.now) + ask.longest)


def bind_deferred(cluster: Cluster) -> None:
    """Binds the slots whose room is now really free; a gang's all at once."""
    blocked = {
        id
        for id, one in cluster.deferred.items()
        if any(other in cluster.slots for other in one.slot.deferred or ()) or not cluster.host_of(one.slot).connected
    }
    blocked_jobs = {cluster.deferred[id].first.job for id in blocked}
    for id, occupancy in list(cluster.deferred.items()):
        job = cluster.jobs[occupancy.first.job]
        if id not in blocked and not (job.gang and job.id in blocked_jobs):
            del cluster.deferred[id]
            occupancy.slot.deferred = None
            cluster.effects.won.add(id)
            set_ends_by(cluster, occupancy.slot, job.ask.longest and cluster.now + job.ask.longest)
            bind_again(cluster, occupancy.first)


def bind_again(cluster: Cluster, old: Span) -> None:
    """Under a new id, which nothing that the agent has said or will say of older leases can cover."""
    occupancy = cluster.slot_of(old)
    lease = Span(cluster.new_id(), old.job, old.first, old.stop, old.attempt, old.failures, old.slot)
    lease.local_rank, cluster.effects.spans[lease.id] = old.local_rank, lease
    index_lease(cluster, lease, occupancy)
    shrink(cluster, old, old.first, old.first)
    cluster.effects.binds[occupancy.slot.id] = occupancy.slot, [lease]


def shrink(cluster: Cluster, lease: Span, first: int, stop: int) -> None:
    """Leaves the lease these positions. An empty lease goes, and so does a slot without leases."""
    occupancy = cluster.slot_of(lease)
    occupancy.tasks -= lease.size - (stop - first)
    lease.first, lease.stop = first, stop
    cluster.effects.spans[lease.id] = lease if first < stop else None
    if first < stop:
        return
    del cluster.leases[lease.id], occupancy.leases[lease.id], cluster.leases_of[lease.job][lease.id]
    if not cluster.leases_of[lease.job]:
        del cluster.leases_of[lease.job]
    if not occupancy.leases:
        _close(cluster, occupancy)


def _close(cluster: Cluster, occupancy: Occupancy) -> None:
    slot, host = occupancy.slot, cluster.host_of(occupancy.slot)
    stop_leasing(cluster, occupancy)
    del cluster.slots[slot.id], host.slots[slot.id]
    for by_slot in (cluster.deferred, cluster.usage, cluster.gpus_idle_since):
        by_slot.pop(slot.id, None)
    if slot.ask.shape.volumes:
        volumes.revert_if_unused(cluster, slot)
    if slot.eviction:
        del cluster.leaving[slot.id], host.leaving[slot.id]
        cluster.evict_at.pop(slot.id, None)
    else:
        cluster.nodes.give(cluster.nodes.rows[slot.node], slot.ask.shape, slot.limits)
        _give_up_room(cluster, slot)
    cluster.effects.slots[slot.id] = None
    cluster.effects.binds.pop(slot.id, None)
    cluster.room_grew()


def stop_leasing(cluster: Cluster, occupancy: Occupancy) -> None:
    occupancy.recalled = True
    cluster.hungry.pop(occupancy.slot.id, None)
    cluster.deep.pop(occupancy.slot.id, None)


def recall(cluster: Cluster, occupancy: Occupancy) -> None:
    """Asks for the unstarted tasks back. They stay leased until the shepherd confirms it."""
    if not occupancy.recalled:
        stop_leasing(cluster, occupancy)
        cluster.effects.commands.append((occupancy.slot.node, Recall(occupancy.slot.id)))


def evict(cluster: Cluster, slot: Slot, eviction: Eviction) -> None:
    """For a slot that a trial has vacated. Its room is the claimant's from now on."""
    occupancy, now = cluster.slots[slot.id], cluster.now
    cluster.queues.adjust(slot.ask, 1)
    _give_up_room(cluster, slot)
    slot.eviction, slot.ends_by = eviction, now + slot.ask.grace
    cluster.leaving[slot.id] = cluster.host_of(slot).leaving[slot.id] = slot
    if cluster.pace.depth(cluster.jobs[occupancy.first.job], now) > 1 and now - occupancy.progress_at < LEASE_SECONDS:
        cluster.evict_at[slot.id] = now + LEASE_SECONDS
        cluster.wake(now + LEASE_SECONDS)
    recall(cluster, occupancy)
    stop_if_doomed(cluster, occupancy.first)


def evict_overdue(cluster: Cluster) -> None:
    for id, at in list(cluster.evict_at.items()):
        if at > cluster.now:
            cluster.wake(at)
        else:
            del cluster.evict_at[id]
            stop_if_doomed(cluster, cluster.slots[id].first)


def fate_of(cluster: Cluster, lease: Span, position: int) -> Fate | None:
    job = cluster.jobs[lease.job]
    if job.cancelling:
        return "cancel"
    if job.gang and job.gang.stopping:
        return job.gang.stopping
    return lease.fates.get(position) if lease.fates else None


def stop_if_doomed(cluster: Cluster, lease: Span) -> None:
    """Only a task that is known to run is stopped, so this is asked again whenever one starts."""
    if lease.started_at is None:
        return
    fate, slot = fate_of(cluster, lease, lease.first), cluster.slot_of(lease).slot
    if fate == "cancel" or (cluster.paused and not fate and not slot.eviction):
        order = Evict(slot.id, lease.id, lease.first, "cancelled")
    elif slot.eviction and slot.id not in cluster.evict_at:
        order = Evict(slot.id, lease.id, lease.first, "evicted", slot.eviction.message)
    elif fate:
        order = Evict(slot.id, lease.id, lease.first, "requeued", "The planner has suspended it." * (fate == "suspend"))
    else:
        return
    if (gang := cluster.jobs[lease.job].gang) and gang.led:  # With rank 0 gone, the others have nothing to wait for.
        order.kill = all(one.first for one in cluster.leases_of[lease.job].values())
    cluster.effects.commands.append((slot.node, order))
