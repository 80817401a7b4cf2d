"""The node time-out. Only work that has agreed to be run again is given up on."""

from msgspec import structs

from dibs_coordinator.core import endings, reports, slots
from dibs_coordinator.core.cluster import NEVER, Cluster
from dibs_coordinator.core.events import NodeTurnedAway
from dibs_coordinator.core.model import Span
from dibs_shared.units import format_duration

# A task that is kept at first may be asked to run again later.
_LOOK_AGAIN_SECONDS = 10


def on_turned_away(cluster: Cluster, event: NodeTurnedAway) -> None:
    """Its tasks are known to go on, so the time-out starts again."""
    if event.name in cluster.silent_since:
        cluster.silent_since[event.name] = cluster.now


def call_roll(cluster: Cluster) -> None:
    nodes, now = cluster.nodes, cluster.now
    cluster.roll_call_at = NEVER
    # With no node at all it may be the coordinator that is cut off, and there is nowhere to rerun anything.
    for name, since in list(cluster.silent_since.items()) if nodes.connected else ():
        host, due_at = nodes.hosts[nodes.rows[name]], max(since, cluster.heard_since) + cluster.node_timeout
        if now >= due_at:
            abandoned = []
            for lease in [lease for id in host.slots for lease in cluster.slots[id].leases.values()]:
                if lease.size and _may_run_again(cluster, lease):
                    abandoned.append(lease.id)
                    while lease.size:
                        reports.lose_first(cluster, lease, f"was silent for {format_duration(round(now - since))}")
                    endings.settle(cluster, cluster.jobs[lease.job])
            if abandoned:
                host.record = structs.replace(host.record, abandoned=host.record.abandoned + abandoned)
                cluster.effects.nodes[name] = host.record
            due_at = now + _LOOK_AGAIN_SECONDS
        if host.slots:
            cluster.roll_call_at = min(cluster.roll_call_at, due_at)
        else:
            del cluster.silent_since[name]


def _may_run_again(cluster: Cluster, lease: Span) -> bool:
    job, fate = cluster.jobs[lease.job], slots.fate_of(cluster, lease, lease.first)
    if not job.retries or fate == "cancel" or job.ask.shape.volumes or job.ask.shape.where.node:
        return False
    return fate == "requeue" or (job.gang or lease).failures < job.retries
