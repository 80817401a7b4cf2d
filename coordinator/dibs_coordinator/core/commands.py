"""What users and admins ask for."""

from dibs_coordinator.core import endings, queue_rules, slots, volumes
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import (
    Cancelled,
    Dismissed,
    Held,
    Paused,
    PolicyChanged,
    QueuesChanged,
    Requeued,
    Submitted,
    Updated,
)
from dibs_coordinator.core.model import Fate, Span
from dibs_shared.api import State

# `dibs down` renews the pause until it is done. If it is interrupted, the cluster carries on.
_PAUSE_SECONDS = 3


def on_submitted(cluster: Cluster, event: Submitted) -> None:
    for job in event.jobs:
        cluster.add_job(job)
        cluster.put_in_line(job, 0, job.size)
        for volume in volumes.of(cluster, job.ask) if job.ask.shape.volumes else ():
            volumes.record(cluster, volume)
        if job.ask.shape.inside:  # It needs no room, and no turn.
            row = cluster.nodes.rows[cluster.slots[job.ask.shape.inside].slot.node]
            slots.open_slots(cluster, job, [(row, cluster.nodes.take(row, job.ask.shape))])
        if job.dependencies:
            endings.await_dependencies(cluster, job, event.outcomes)
            endings.settle(cluster, job)
        else:
            cluster.changed(job)


def on_cancelled(cluster: Cluster, event: Cancelled) -> None:
    job = cluster.jobs.get(event.job)
    if job is None or not job.unfinished:
        return
    if event.position is None:
        job.cancelling = True
        endings.stop_all(cluster, job)
        endings.end_waiting(cluster, job, State.CANCELLED)
    elif span := cluster.span_at(job.id, event.position):
        if span.slot is None:
            cluster.drop_waiting_task(job, span, event.position)
            endings.end_unrun(cluster, job, span, event.position, event.position + 1, State.CANCELLED)
        else:
            doom(cluster, span, event.position, "cancel")
    endings.settle(cluster, job)


def on_dismissed(cluster: Cluster, event: Dismissed) -> None:
    job = cluster.jobs[event.job]
    endings.end_waiting(cluster, job, State.SUCCEEDED)
    endings.settle(cluster, job)


def doom(cluster: Cluster, lease: Span, position: int, fate: Fate) -> None:
    lease.fates = (lease.fates or {}) | {position: fate}
    cluster.effects.spans[lease.id] = lease
    endings.withdraw(cluster, cluster.slot_of(lease))
    if lease.size:
        slots.stop_if_doomed(cluster, lease)


def on_held(cluster: Cluster, event: Held) -> None:
    job = cluster.jobs.get(event.job)
    if job is None or not job.unfinished:
        return
    job.held, job.restored, cluster.round_due = event.held, False, True
    for occupancy in cluster.slots_of(job.id) if job.held else ():
        # A gang that is on its way to the nodes goes on, since half of it may have started.
        if not job.gang or occupancy.slot.deferred is not None:
            endings.withdraw(cluster, occupancy)
    cluster.changed(job)


def on_requeued(cluster: Cluster, event: Requeued) -> None:
    job, had_ended = event.job, not event.job.unfinished
    if had_ended:
        cluster.add_job(job)
    if job.gang:
        job.gang.stopping = "requeue" if event.running else None if had_ended else job.gang.stopping
        if had_ended or event.running:
            job.gang.failures = 0
        if event.running:
            endings.stop_all(cluster, job)
    for lease in cluster.running(job.id):
        if not job.gang and lease.first in event.running:
            doom(cluster, lease, lease.first, "requeue")
    for tasks in event.finished:
        job.count(tasks.state, tasks.first - tasks.stop)
        cluster.put_in_line(job, tasks.first, tasks.stop, tasks.next_attempt)
    if had_ended:
        # A job that comes back because its parent does keeps its hold.
        job.held, job.restored = job.held and not (job.cancelling or job.restored), False
        job.started_at = job.ended_at = job.evicted_by = None
        job.cancelling = False
    if job.started_at is None and job.id not in cluster.leases_of:
        # A parent that had ended may be running again too.
        endings.await_dependencies(cluster, job, event.outcomes)
    endings.settle(cluster, job)


def on_updated(cluster: Cluster, event: Updated) -> None:
    new, job = event.job, cluster.jobs[event.job.id]
    cluster.count_job(job, -1)
    job.ask, job.name, job.retries, job.is_target = new.ask, new.name, new.retries, False
    job.retry_mem = new.retry_mem
    cluster.add_job(job)
    if job.gang and new.gang and job.id not in cluster.leases_of:
        job.gang.minimum, job.gang.per_node, job.gang.within = (new.gang.minimum, new.gang.per_node, new.gang.within)
        if new.size != job.size:
            attempt = max(span.attempt for span in cluster.drop_waiting(job.id))
            job.size = new.size
            cluster.put_in_line(job, 0, job.size, attempt)
    cluster.changed(job)


def on_paused(cluster: Cluster, event: Paused) -> None:
    cluster.paused_until, cluster.round_due = cluster.now + _PAUSE_SECONDS, True
    for job in [cluster.jobs[id] for id in cluster.leases_of]:
        if job.gang and any(one.slot.deferred is None for one in cluster.slots_of(job.id)):
            on_cancelled(cluster, Cancelled(job.id))  # What is left of a gang is no use.
        else:
            endings.stop_all(cluster, job)
            endings.settle(cluster, job)


def on_queues_changed(cluster: Cluster, event: QueuesChanged) -> None:
    queue_rules.check_queues(cluster, event.specs, event.deleted)
    cluster.queues.arrange(event.specs, event.deleted)
    cluster.nodes.set_pools(cluster.queues.root.cap)
    cluster.effects.queues |= {spec.name: spec for spec in event.specs}
    if event.deleted:
        cluster.effects.queues[event.deleted] = None
    cluster.rules_changed()


def on_policy_changed(cluster: Cluster, event: PolicyChanged) -> None:
    cluster.set_policy(event.policy)
    cluster.effects.policy = event.policy
    cluster.rules_changed()
