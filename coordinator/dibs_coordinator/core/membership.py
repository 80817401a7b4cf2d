"""Nodes coming, going and changing."""

from msgspec import structs

from dibs_coordinator.core import endings, recovery, reports, slots, volumes
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import (
    NodeConfigured,
    NodeConnected,
    NodeMeasured,
    NodeRemoved,
    NodeSettled,
    NodeSilent,
)
from dibs_coordinator.core.model import Node
from dibs_coordinator.core.restoring import SETTLING_SECONDS
from dibs_shared.link import Evict
from dibs_shared.units import parse_duration


def on_connected(cluster: Cluster, event: NodeConnected) -> None:
    node, nodes = event.node, cluster.nodes
    known = nodes.hosts[nodes.rows[node.name]] if node.name in nodes.rows else None
    before = known.record if known else node
    node = structs.replace(node, settings=before.settings, abandoned=before.abandoned)
    row = nodes.rows[node.name] if known and node == before else _register(cluster, node)
    host = nodes.hosts[row]
    if not nodes.connected:
        cluster.heard_since = cluster.roll_call_at = cluster.now
    nodes.connected += not host.connected
    host.connected, host.is_settling, host.release = True, event.has_strays, event.release
    cluster.silent_since.pop(node.name, None)
    nodes.drop_strays(row, list(host.strays))
    nodes.edited(row)
    cluster.rules_changed()
    for occupancy in [cluster.slots[id] for id in host.slots]:
        # The agent takes back all unstarted tasks before it says hello.
        slots.stop_leasing(cluster, occupancy)
        if (before.boot, before.journal) != (node.boot, node.journal) and occupancy.slot.deferred is None:
            for lease in occupancy.leases.values():
                lease.in_doubt = True
                cluster.effects.spans[lease.id] = lease
    if 0 < cluster.claims_from - cluster.now <= SETTLING_SECONDS and nodes.connected == len(nodes.hosts):
        cluster.claims_from = 0


def on_settled(cluster: Cluster, event: NodeSettled) -> None:
    reports.settle_leases(cluster, event)
    if event.message.slot is None:
        recovery.on_settled(cluster, event.name, event.message)
    elif event.message.problem:
        cluster.blame.could_not_try(event.name, event.message.problem, cluster.now)


def drain_the_blamed(cluster: Cluster) -> None:
    nodes, verdicts, cluster.blame.verdicts = cluster.nodes, cluster.blame.verdicts, {}
    for name in [name for name in verdicts if name in nodes.rows]:
        settings, (reason, is_hearsay) = nodes.hosts[nodes.rows[name]].record.settings, verdicts[name]
        if is_hearsay and sum(host.record.settings.is_blamed for host in nodes.hosts) >= max(1, len(nodes.hosts) // 10):
            continue
        # The last node stays, or one mistake could stop the whole cluster.
        if (settings.drained is None and nodes.takes_work.sum() > 1) if reason else settings.is_blamed:
            settings = structs.replace(settings, drained=reason, is_blamed=bool(reason))
            on_configured(cluster, NodeConfigured(name, settings))


def _register(cluster: Cluster, node: Node) -> int:
    nodes = cluster.nodes
    row = nodes.register(node)
    if cluster.queues.root.cap:
        nodes.set_pools(cluster.queues.root.cap)
    cluster.effects.nodes[node.name] = node
    cluster.rules_changed()
    return row


def on_silent(cluster: Cluster, event: NodeSilent) -> None:
    row = cluster.nodes.rows[event.name]
    host = cluster.nodes.hosts[row]
    cluster.nodes.connected -= host.connected
    host.connected, host.usage = False, None
    if host.slots:
        cluster.silent_since.setdefault(event.name, cluster.now)
        cluster.roll_call_at = min(cluster.roll_call_at, cluster.now + cluster.node_timeout)
    for slot in host.slots:
        cluster.usage.pop(slot, None)
        cluster.gpus_idle_since.pop(slot, None)
    _stop_giving_work(cluster, row)


def on_measured(cluster: Cluster, event: NodeMeasured) -> None:
    nodes, message = cluster.nodes, event.message
    host = nodes.hosts[row := nodes.rows[event.name]]
    refusal, barred = nodes.refusal(host), host.barred_cards
    host.usage = message.usage or host.usage
    nodes.measure(row)
    if message.hardware or host.barred_cards.keys() != barred.keys():
        _register(cluster, structs.replace(host.record, hardware=message.hardware or host.record.hardware))
    if message.hardware or nodes.refusal(host) != refusal or host.barred_cards.keys() - barred.keys():
        _stop_giving_work(cluster, row)
    for slot in message.tasks.keys() & host.slots.keys():
        usage = cluster.usage[slot] = message.tasks[slot]
        if usage.gpu_percent != 0:
            cluster.gpus_idle_since.pop(slot, None)
        elif slot not in cluster.gpus_idle_since:
            cluster.gpus_idle_since[slot], cluster.round_due = cluster.now, True


def take_back_idle_gpus(cluster: Cluster) -> None:
    for id, since in list(cluster.gpus_idle_since.items()):
        slot, lease = cluster.slots[id].slot, cluster.slots[id].first
        limit = cluster.queues.by_name[slot.ask.queue].inherited("gpu_idle")
        if limit is None or lease.started_at is None:
            continue
        if (due_at := max(since, lease.started_at) + parse_duration(limit)) > cluster.now:
            cluster.wake(due_at)
        else:
            message = f"Its GPUs were idle for {limit}, which is all that queue {slot.ask.queue} allows."
            cluster.effects.commands.append((slot.node, Evict(id, lease.id, lease.first, "gpu-idle", message)))
            del cluster.gpus_idle_since[id]


def on_configured(cluster: Cluster, event: NodeConfigured) -> None:
    row = cluster.nodes.rows[event.name]
    _register(cluster, structs.replace(cluster.nodes.hosts[row].record, settings=event.settings))
    _stop_giving_work(cluster, row)


def _stop_giving_work(cluster: Cluster, row: int) -> None:
    """Takes back what has not started there, to be placed afresh by the node's new state."""
    cluster.nodes.edited(row)
    cluster.rules_changed()
    for id in list(cluster.nodes.hosts[row].slots):
        if occupancy := cluster.slots.get(id):
            job = cluster.jobs[occupancy.first.job]
            if not job.gang:
                endings.withdraw(cluster, occupancy)
            elif occupancy.slot.deferred is not None:
                for other in cluster.slots_of(job.id):
                    if other.slot.deferred is not None:
                        endings.withdraw(cluster, other)
            endings.settle(cluster, job)


def on_removed(cluster: Cluster, event: NodeRemoved) -> None:
    on_silent(cluster, NodeSilent(event.name))
    host = cluster.nodes.hosts[cluster.nodes.rows[event.name]]
    while host.slots:
        lease = cluster.slots[next(iter(host.slots))].first
        reports.lose_first(cluster, lease, "was removed")
        endings.settle(cluster, cluster.jobs[lease.job])
    for volume in cluster.volumes.values():
        if volume.node == event.name:
            volumes.move(cluster, volume, None)
    cluster.nodes.remove(event.name)
    cluster.silent_since.pop(event.name, None)
    cluster.effects.nodes[event.name] = None
    cluster.rules_changed()
