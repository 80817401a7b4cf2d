"""What users ask of their jobs."""

from heapq import heapify

from dibs_coordinator.core import endings, placement
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import Cancelled, Held, Paused, Requeued, Submitted
from dibs_coordinator.core.model import Condition, Fate, Job, Shape, Span
from dibs_shared.api import State
from dibs_shared.link import Evict
from dibs_shared.spec import MAX_NAME_LENGTH, JobSpec
from dibs_shared.units import parse_size


def make_job(id: int, user: str, spec: JobSpec, now: float) -> Job:
    program, indices = spec.command[0], spec.indices
    name = spec.name or program.rpartition("/")[2][:MAX_NAME_LENGTH]
    shape = Shape(round(spec.cpus * 1000), parse_size(spec.mem) if spec.mem else 0)
    job = Job(
        id, user, name, program, shape, now, indices.size, indices.at_once, spec.retries, held=spec.hold
    )
    if spec.after or spec.after_any or spec.after_fail:
        by_condition: dict[Condition, list[int]]
        by_condition = {"succeeded": spec.after, "ended": spec.after_any, "failed": spec.after_fail}
        job.dependencies = [(parent, kind) for kind, parents in by_condition.items() for parent in parents]
    return job


def on_submitted(cluster: Cluster, event: Submitted) -> None:
    for shape in dict.fromkeys(job.shape for job in event.jobs):
        placement.check_ever_fits(cluster.nodes, shape)
    for job in event.jobs:
        cluster.jobs[job.id] = job
        cluster.put_in_line(job, 0, job.size)
        if job.dependencies:
            endings.await_dependencies(cluster, job, event.outcomes)
        endings.settle(cluster, job)


def on_cancelled(cluster: Cluster, event: Cancelled) -> None:
    job = cluster.jobs.get(event.job)
    if job is None or not job.unfinished:
        return
    if event.position is None:
        job.cancelling = True
        endings.end_waiting(cluster, job, State.CANCELLED)
        for lease in cluster.leases_of.get(job.id, {}).values():
            cluster.recall(cluster.slot_of(lease))
            evict_if_doomed(cluster, lease)
    elif span := cluster.span_at(job.id, event.position):
        if span.slot is None:
            _cancel_waiting_task(cluster, job, span, event.position)
        else:
            _doom(cluster, span, event.position, "cancel")
    endings.settle(cluster, job)


def _cancel_waiting_task(cluster: Cluster, job: Job, span: Span, position: int) -> None:
    heap = cluster.waiting[job.id]
    heap.remove(span)
    heapify(heap)
    if not heap:
        del cluster.waiting[job.id]
    cluster.effects.spans[span.id] = None
    cluster.put_in_line(job, span.first, position, span.attempt, span.failures)
    cluster.put_in_line(job, position + 1, span.stop, span.attempt, span.failures)
    endings.end_unrun(cluster, job, span, position, position + 1, State.CANCELLED)


def on_held(cluster: Cluster, event: Held) -> None:
    job = cluster.jobs.get(event.job)
    if job is None or not job.unfinished:
        return
    job.held = event.held
    if job.held:
        for lease in cluster.leases_of.get(job.id, {}).values():
            cluster.recall(cluster.slot_of(lease))
    cluster.note_claim(job)
    cluster.changed(job)


def on_requeued(cluster: Cluster, event: Requeued) -> None:
    job = cluster.jobs.setdefault(event.job.id, event.job)
    had_ended = not job.unfinished
    for lease in cluster.leases_of.get(job.id, {}).values():
        if lease.started_at is not None and lease.first in event.running:
            _doom(cluster, lease, lease.first, "requeue")
    for tasks in event.finished:
        job.count(tasks.state, tasks.first - tasks.stop)
        cluster.put_in_line(job, tasks.first, tasks.stop, tasks.next_attempt)
    if had_ended and job.unfinished:
        # A job that comes back because its parent does keeps its hold.
        job.held = job.held and not job.cancelling
        job.started_at = job.ended_at = None
        job.cancelling = False
    if job.unfinished and job.started_at is None and job.id not in cluster.leases_of:
        # A parent that had ended may be running again too.
        endings.await_dependencies(cluster, job, event.outcomes)
    endings.settle(cluster, job)


def on_paused(cluster: Cluster, event: Paused) -> None:
    cluster.paused = True
    for lease in cluster.leases.values():
        cluster.recall(cluster.slot_of(lease))
        evict_if_doomed(cluster, lease)


def _doom(cluster: Cluster, lease: Span, position: int, fate: Fate) -> None:
    lease.fates = (lease.fates or {}) | {position: fate}
    cluster.effects.spans[lease.id] = lease
    cluster.recall(cluster.slot_of(lease))
    evict_if_doomed(cluster, lease)


def fate_of(cluster: Cluster, lease: Span, position: int) -> Fate | None:
    if cluster.jobs[lease.job].cancelling:
        return "cancel"
    return lease.fates.get(position) if lease.fates else None


def evict_if_doomed(cluster: Cluster, lease: Span) -> None:
    """Only a task that is known to run is evicted, so this is asked again whenever one starts."""
    fate = fate_of(cluster, lease, lease.first)
    if lease.started_at is not None and (fate or cluster.paused):
        slot = cluster.slot_of(lease).slot
        cluster.effects.commands.append((slot.node, Evict(slot.id, lease.id, lease.first, fate != "requeue")))
