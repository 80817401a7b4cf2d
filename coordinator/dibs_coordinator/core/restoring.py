"""From saved records back to a cluster."""

from typing import NamedTuple

from dibs_coordinator.core import slots
from dibs_coordinator.core.cluster import Cluster, shared_copy
from dibs_coordinator.core.model import Job, Node, PastUse, Slot, Span, Volume
from dibs_shared.settings import Policy, QueueSpec

# Until the nodes are back, the cluster looks smaller than it is, and queues look above their due.
SETTLING_SECONDS = 30


class Saved(NamedTuple):
    policy: Policy
    queues: list[QueueSpec]
    past_use: list[PastUse]
    nodes: list[Node]
    volumes: list[Volume]
    jobs: list[Job]
    slots: list[Slot]  # These and the spans come in the order of their ids.
    spans: list[Span]
    restored_at_id: int


def restore(cluster: Cluster, saved: Saved, now: float) -> None:
    """Every node is silent at first."""
    cluster.now, queues, nodes = now, cluster.queues, cluster.nodes
    cluster.set_policy(saved.policy)
    cluster.restored_at_id = saved.restored_at_id
    queues.arrange(saved.queues)
    for past in saved.past_use:
        queue = queues.by_name[past.queue]
        (queue.account(past.user) if past.user else queue).past = past
    for node in saved.nodes:
        nodes.register(node)
    for volume in saved.volumes:
        cluster.volumes[volume.user, volume.name] = volume
        if volume.node is not None:
            nodes.set_aside(nodes.rows[volume.node], volume.size)
    nodes.set_pools(queues.root.cap)
    cluster.claims_from = now + SETTLING_SECONDS * bool(saved.nodes)

    for job in saved.jobs:
        job.ask = shared_copy(job.ask)
        cluster.add_job(job)
    for slot in saved.slots:
        slot.ask, row = shared_copy(slot.ask), nodes.rows[slot.node]
        occupancy = slots.index_slot(cluster, slot, row)
        occupancy.recalled, cluster.silent_since[slot.node] = True, now
        if slot.deferred is not None:
            cluster.deferred[slot.id] = occupancy
        if not slot.eviction:
            nodes.retake(row, slot.ask.shape, slot.limits)
            queues.adjust(slot.ask, 1)
    queues.totals = {resource: int(column.sum()) for resource, column in nodes.capacity.items()} | nodes.pools
    for queue in queues.by_name.values():
        for holder in (queue, *queue.accounts.values()):
            holder.share = queues.share_of(holder, queues.totals)
    for span in saved.spans:
        if span.slot is None:
            cluster.add_waiting(span)
        else:
            slots.index_lease(cluster, span, cluster.slots[span.slot])
    for job in saved.jobs:
        if job.unmet:  # A parent that has ended since it was saved met the conditions, or this job would have failed.
            job.unmet = {parent: conditions for parent, conditions in job.unmet.items() if parent in cluster.jobs}
        for parent in job.unmet:
            cluster.dependents.setdefault(parent, set()).add(job.id)
        cluster.targets += [job.id] * job.is_target
        cluster.update_line(job, since=job.submitted_at if job.started_at is None else now)
