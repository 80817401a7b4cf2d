"""What makes a gang more than its tasks: ranks, a place to meet, and starting again whole."""

from collections import Counter

from dibs_coordinator.core.cluster import Cluster, Occupancy
from dibs_coordinator.core.model import Gang, Job
from dibs_coordinator.core.nodes import Host
from dibs_shared.link import GANG_PORTS, Rendezvous


def welcome(cluster: Cluster, job: Job, gang: Gang, opened: list[Occupancy]) -> None:
    """Gives new ranks their local ranks; a gang that has just formed, its rendezvous too."""
    first = cluster.host_of(opened[0].slot)
    if len(cluster.leases_of[job.id]) == len(opened):
        hosts = ",".join(dict.fromkeys(one.slot.node for one in opened))
        gang.rendezvous = Rendezvous(first.record.hardware.address, _free_port(cluster, first), hosts)
        gang.domain = first.record.settings.labels.get(gang.within or "")
    next_ranks: Counter[str] = Counter()
    if len(cluster.leases_of[job.id]) > len(opened):
        for one in set(cluster.slots_of(job.id)) - set(opened):
            next_ranks[one.slot.node] = max(next_ranks[one.slot.node], one.first.local_rank + 1)
    for one in opened:
        node = one.slot.node
        one.first.local_rank = rank = next_ranks.get(node, 0)
        next_ranks[node] = rank + 1


def _free_port(cluster: Cluster, host: Host) -> int:
    neighbours = (cluster.jobs[cluster.slots[id].first.job].gang for id in host.slots)
    taken = {gang.rendezvous.port for gang in neighbours if gang and gang.rendezvous}
    offered = [port for port in (host.usage.ports if host.usage else ()) if port not in taken]
    while (port := cluster.chance.choice(offered or GANG_PORTS)) in taken:
        pass
    return port


def regroup(cluster: Cluster, job: Job, gang: Gang) -> None:
    """Once the last rank has stopped, puts all of them back in line, those that had succeeded too."""
    waiting = cluster.drop_waiting(job.id)
    attempt = max([gang.last_attempt + 1, *(span.attempt for span in waiting)])
    cluster.put_in_line(job, 0, job.size, attempt)
    cluster.effects.regrouped[job.id] = attempt
    job.succeeded = job.failed = job.cancelled = 0
    job.failure = gang.stopping = gang.rendezvous = gang.domain = None
