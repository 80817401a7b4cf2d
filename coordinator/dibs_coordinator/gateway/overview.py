"""Nodes, volumes and queues as users see them."""

from collections.abc import Mapping

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Slot
from dibs_coordinator.core.nodes import Host, Nodes
from dibs_coordinator.core.queues import Queue, amounts_of
from dibs_coordinator.core.volumes import exists, users
from dibs_shared.api import GpuInfo, NodeInfo, NumaInfo, QueueInfo, StrayInfo, VolumeInfo
from dibs_shared.link import Gpu, NumaNode, Usage
from dibs_shared.units import plain_amount

_AS_SET = [
    *("weight", "priority", "reclaimable", "users", "max_priority", "max_time"),
    *("default_cpus", "default_mem", "default_time", "gpu_idle", "allow_protected"),
]


def _plain(amounts: Mapping[str, float], with_zeros: bool = True) -> dict[str, float]:
    return {name: plain_amount(name, round(amount)) for name, amount in sorted(amounts.items()) if amount or with_zeros}


def node_state(host: Host) -> str:
    state = (Nodes.refusal(host) or "up").removeprefix("node-")
    return "draining" if state == "drained" and host.slots else state


def node(cluster: Cluster, name: str) -> NodeInfo:
    host = cluster.nodes.hosts[cluster.nodes.rows[name]]
    hardware, settings, usage = host.record.hardware, host.record.settings, host.usage
    slots = [slot for slot in host.slots.values() if slot.deferred is None]
    shapes = [slot.ask.shape for slot in slots]
    return NodeInfo(
        name=name,
        state=node_state(host),
        reason=settings.drained or None,
        enforcement=hardware.enforcement,
        version=host.release,
        cpus=len(hardware.cpus),
        cpus_requested=sum(slot.limits.millicpus for slot in slots) / 1000,
        cpus_used=sum(usage.cpu_percent) / 100 if usage else None,
        cpus_used_outside=usage.outside_millicpus / 1000 if usage else None,
        cpu_percent=dict(zip(hardware.cpus, usage.cpu_percent if usage else (), strict=False)),
        disk_requested=host.volumes + sum(slot.limits.disk for slot in slots),
        sockets=hardware.sockets,
        numa=[_numa(numa, slots, usage) for numa in hardware.numa],
        cards=[_card(gpu, slots, usage) for gpu in hardware.gpus],
        addresses=hardware.addresses,
        mem=hardware.mem,
        mem_requested=sum(shape.mem for shape in shapes),
        mem_available=usage.mem_available if usage else None,
        disk=hardware.disk,
        disk_free=usage.disk_free if usage else None,
        tasks=len(shapes),
        gpus=len(hardware.gpus),
        gpus_requested=sum(shape.milligpus for shape in shapes) / 1000,
        labels=settings.labels,
        taints=settings.taints,
        resources=_plain(amounts_of(settings.resources)),
        address=hardware.address,
        strays=[
            StrayInfo(one.job, one.user, one.limits.millicpus / 1000, one.limits.mem) for one in host.strays.values()
        ],
    )


def _numa(numa: NumaNode, slots: list[Slot], usage: Usage | None) -> NumaInfo:
    pinned = {cpu for slot in slots for cpu in slot.limits.pinned} & {cpu for core in numa.cores for cpu in core}
    requested = sum(dict(slot.limits.numa).get(numa.id, 0) for slot in slots)
    return NumaInfo(
        numa.id, numa.cores, sorted(pinned), numa.mem, requested, usage.numa_used.get(numa.id) if usage else None
    )


def _card(gpu: Gpu, slots: list[Slot], usage: Usage | None) -> GpuInfo:
    requested = sum(min(1000, slot.ask.shape.milligpus) for slot in slots if gpu.uuid in slot.limits.gpus) / 1000
    now = usage.gpus.get(gpu.uuid) if usage else None
    used = (now.percent, now.mem, now.barred or None) if now else (None, None, None)
    return GpuInfo(gpu.uuid, gpu.model, gpu.mem, gpu.numa, requested, *used)


def volumes(cluster: Cluster) -> list[VolumeInfo]:
    jobs = users(cluster)
    return [
        VolumeInfo(one.name, one.user, one.size, one.node, jobs[key])
        for key, one in sorted(cluster.volumes.items())
        if exists(cluster, one, jobs[key])
    ]


def queues(cluster: Cluster) -> list[QueueInfo]:
    """Each after its parent. The root is left out unless something is set on it."""
    tree = cluster.queues
    tree.set_totals(cluster.nodes.totals, cluster.now)
    tree.divide()
    root_is_plain = tree.root.spec == type(tree.root.spec)(tree.root.name)
    return [_queue(cluster, queue) for queue in list(tree.root.subtree())[root_is_plain:]]


def _queue(cluster: Cluster, queue: Queue) -> QueueInfo:
    tree, below = cluster.queues, list(queue.subtree())
    waiting = {name: sum(one.waiting.get(name, 0) for one in below) for name in tree.root.deserved}
    used = {name: queue.held.get(name, 0) + queue.lent.get(name, 0) for name in (*queue.held, *queue.lent)}
    return QueueInfo(
        name=queue.name,
        parent=None if queue is tree.root else queue.spec.parent,
        state=queue.state,
        cap=_plain(queue.cap),
        guarantee=_plain(queue.guarantee),
        deserved=_plain(queue.deserved, with_zeros=False) | _plain(queue.explicit),
        guarantee_as_set=_plain(amounts_of(queue.spec.guarantee)),
        deserved_as_set=_plain(queue.explicit),
        max_job=_plain(amounts_of(queue.spec.max_job)),
        used=_plain(used, with_zeros=False),
        waiting=_plain(waiting, with_zeros=False),
        share=tree.share_of(queue, cluster.nodes.totals),
        past_use=queue.past_at(cluster.now, tree.half_life),
        jobs=sum(one.jobs for one in below),
        **{name: getattr(queue.spec, name) for name in _AS_SET},
    )
