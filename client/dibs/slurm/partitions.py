"""Queues as partitions. Each has all of the nodes."""

from dibs.client import Client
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


def state_of(node: NodeInfo) -> str:
    if node.state == "silent":
        return "down*"
    if node.state != "up":
        return "draining" if node.tasks else "drained"
    return "idle" if not node.tasks else "allocated" if node.cpus_requested >= node.cpus else "mixed"
