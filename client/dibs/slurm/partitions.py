"""Queues as partitions. Each has all of the nodes."""

from dibs.client import Client
from dibs.slurm.values import MAX_SECONDS
from dibs_shared.api import NodeInfo, QueueInfo
from dibs_shared.units import parse_duration

DEFAULT = "default"


def of(client: Client) -> list[QueueInfo]:
    """Only a queue without children takes jobs."""
    queues = client.queues()
    parents = {queue.parent for queue in queues}
    return sorted((queue for queue in queues if queue.name not in parents), key=lambda queue: queue.name != DEFAULT)


def limit_of(queue: QueueInfo) -> float | None:
    return parse_duration(queue.max_time) if queue.max_time else None


def longest_time(client: Client, name: str) -> str | None:
    """For a job that asks for no limit. To give none would get it the queue's default."""
    queues, lineage = {queue.name: queue for queue in client.queues()}, list[QueueInfo]()
    while name in queues:
        lineage.append(queues[name])
        name = queues[name].parent or ""
    limits = [queue.max_time for queue in lineage if queue.max_time]
    if limits:
        return min(limits, key=parse_duration)
    return f"{MAX_SECONDS}s" if any(queue.default_time for queue in lineage) else None


def state_of(node: NodeInfo) -> str:
    if node.state == "silent":
        return "down*"
    if node.state != "up":
        return "draining" if node.tasks else "drained"
    return "idle" if not node.tasks else "allocated" if node.cpus_requested >= node.cpus else "mixed"
