"""Tasks that run though the core has no lease for them: it gave them up, or its store is a backup."""

from msgspec import structs

from dibs_coordinator.core import endings, slots, volumes
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import Restored
from dibs_coordinator.core.model import Slot, Span
from dibs_shared.link import Evict, Settled, Stray


def on_restored(cluster: Cluster, event: Restored) -> None:
    """Anything unfinished may have run since, so it is held until an agent or its owner says otherwise."""
    for occupancy in list(cluster.deferred.values()):
        endings.withdraw(cluster, occupancy)
    for lease in cluster.leases.values():
        lease.in_doubt, cluster.effects.spans[lease.id] = True, lease
    for job in list(cluster.jobs.values()):
        job.restored, job.held = True, True
        endings.settle(cluster, job)


def on_settled(cluster: Cluster, name: str, message: Settled) -> None:
    """For the whole node, once the leases that it no longer runs have given up their room."""
    host = cluster.nodes.hosts[row := cluster.nodes.rows[name]]
    for stray in message.strays:
        if stray.lease in cluster.leases or stray.lease in host.strays:
            continue
        is_abandoned = stray.lease >= cluster.restored_at_id or stray.lease in host.record.abandoned
        if is_abandoned:
            order = Evict(stray.slot, stray.lease, stray.position, "cancelled", kill=True)
            cluster.effects.commands.append((name, order))
        if is_abandoned or not _adopt(cluster, row, stray):
            cluster.nodes.add_stray(row, stray)
    if not {*host.record.abandoned} <= {*message.running}:
        abandoned = [id for id in host.record.abandoned if id in message.running]
        host.record = cluster.effects.nodes[name] = structs.replace(host.record, abandoned=abandoned)
    if host.is_settling:
        host.is_settling = False
        cluster.nodes.edited(row)
        cluster.rules_changed()

    leases = [cluster.leases[id] for id in message.running if id in cluster.leases]
    for job in {lease.job: cluster.jobs[lease.job] for lease in leases}.values():
        if job.restored and all(span.slot and not span.in_doubt for span in cluster.spans_of(job.id)):
            job.restored = job.held = False
            cluster.changed(job)


def _adopt(cluster: Cluster, row: int, stray: Stray) -> bool:
    """If the backup has the task as waiting, it goes on as if the core had started it."""
    job, host = cluster.jobs.get(stray.job), cluster.nodes.hosts[row]
    span = cluster.span_at(stray.job, stray.position)
    if not (job and job.restored and span and span.slot is None and stray.user == job.ask.user):
        return False
    if stray.slot in cluster.slots or not {*stray.limits.pinned} <= {*host.cpusets.free}:
        return False
    volumes.place(cluster, job.ask, host.record.name)
    cluster.drop_waiting_task(job, span, stray.position)

    slot = cluster.effects.slots[stray.slot] = Slot(stray.slot, host.record.name, job.ask, stray.limits)
    lease = Span(stray.lease, job.id, stray.position, stray.position + 1, max(span.attempt, stray.attempt))
    # Why its earlier attempts ended is not known, so each counts as a retry.
    lease.failures, lease.slot, lease.started_at = lease.attempt - 1, slot.id, cluster.now - stray.seconds
    if gang := job.gang:
        gang.failures = lease.failures
        gang.stopping = None if gang.stopping == "requeue" else gang.stopping  # That has been done since.
    cluster.effects.spans[lease.id] = lease
    cluster.nodes.retake(row, job.ask.shape, slot.limits)
    cluster.queues.charge(job.ask, 1, cluster.now)
    occupancy = slots.index_slot(cluster, slot, row)
    occupancy.recalled = True
    slots.index_lease(cluster, lease, occupancy)
    job.started_at = job.started_at or lease.started_at
    cluster.changed(job)
    return True
