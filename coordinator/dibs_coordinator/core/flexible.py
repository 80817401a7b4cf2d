"""What the planner does to the core, besides holding and releasing."""

from dibs_coordinator.core import commands, endings
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import EndedElsewhere, Held, Suspended
from dibs_shared.api import State


def on_suspended(cluster: Cluster, event: Suspended) -> None:
    """Unlike a requeue, it does not run again what ends by itself before the order arrives."""
    job = cluster.jobs.get(event.job)
    if job is None or not job.unfinished or job.cancelling:
        return
    commands.on_held(cluster, Held(job.id, True))
    if job.gang and job.id in cluster.leases_of:
        job.gang.stopping = job.gang.stopping or "requeue"
        endings.stop_all(cluster, job)
    for lease in [] if job.gang else list(cluster.leases_of.get(job.id, {}).values()):
        if not lease.fates:
            commands.doom(cluster, lease, lease.first, "suspend")
    endings.settle(cluster, job)


def on_ended_elsewhere(cluster: Cluster, event: EndedElsewhere) -> None:
    """Which of its tasks ended how is known only there. Here they are counted."""
    job, first = cluster.jobs[event.job], 0
    span = cluster.drop_waiting(job.id)[0]
    for state in (State.FAILED, State.CANCELLED, State.SUCCEEDED):
        if count := event.counts.get(state, 0):
            endings.end_unrun(cluster, job, span, first, first + count, state)
            first += count
    job.failure, job.started_at, job.cancelling = event.failure, event.started_at, event.outcome is State.CANCELLED
    cluster.round_due = True
    endings.settle(cluster, job)
