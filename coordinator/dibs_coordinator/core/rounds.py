"""A scheduling round: open slots for whoever is first, then deepen and recall leases."""

from heapq import heapify, heappop, heapreplace

from dibs_coordinator.core import placement
from dibs_coordinator.core.cluster import Cluster, Occupancy
from dibs_coordinator.core.model import Job, Shape
from dibs_shared.link import LEASE_SECONDS

# About 50 ms of work. After that the round yields, so that a deep queue never stalls the API.
MAX_STEPS = 1000


def run_round(cluster: Cluster, max_steps: int = MAX_STEPS) -> None:
    """Leaves `round_due` set if there is more to do."""
    finished = cluster.paused or _allocate(cluster, max_steps)
    if finished and not cluster.paused:
        if cluster.claims_changed:
            _recall(cluster)
        _deepen(cluster)
    cluster.round_due = not finished


def _allocate(cluster: Cluster, max_steps: int) -> bool:
    lines, nodes = cluster.lines, cluster.nodes
    for _ in range(max_steps):
        room = nodes.most_room() if lines.by_key else None
        line = lines.first_unrefused(room) if room else None
        if line is None:
            return True
        row = placement.best_row(nodes, line.shape, cluster.chance)
        if row is None:
            lines.refuse(line)
            continue
        job = cluster.jobs[line.head]
        occupancy, depth = cluster.open_slot(job, row), cluster.pace.depth(job, cluster.now)
        cluster.grant(job, occupancy, _portion(cluster, job, depth))
        if depth > 1:
            cluster.hungry[occupancy.slot.id] = occupancy
    return False


def _portion(cluster: Cluster, job: Job, room: int) -> int:
    """Never more than one slot's share of what is left, so that an array's tail is spread out."""
    slots = job.at_once or cluster.nodes.total_millicpus // max(job.shape.millicpus, 100) or 1
    return max(1, min(room, cluster.waiting[job.id][0].size // slots))


def _deepen(cluster: Cluster) -> None:
    """Gives slots of short tasks the work that they would get next anyway."""
    groups: dict[tuple[str, Shape], list[Occupancy]] = {}
    for occupancy in list(cluster.hungry.values()):
        if cluster.now - occupancy.progress_at > LEASE_SECONDS / 4:
            del cluster.hungry[occupancy.slot.id]
        else:
            groups.setdefault((occupancy.slot.user, occupancy.slot.shape), []).append(occupancy)
    for key, group in groups.items():
        if not (line := cluster.lines.by_key.get(key)):
            continue
        # The emptiest slot takes the next job, which keeps the order of starts close to that of the line.
        takers = [
            (one.tasks, one.slot.id, cluster.lines.first_rival(cluster.nodes.room_without(one.slot), line))
            for one in group
        ]
        heapify(takers)
        while takers and line.members:
            _, slot, rival = takers[0]
            occupancy, job = cluster.slots[slot], cluster.jobs[line.head]
            room = cluster.pace.depth(job, cluster.now) - occupancy.tasks
            if room <= 0 or rival < job.id or job.at_once:
                heappop(takers)
                del cluster.hungry[slot]
            else:
                cluster.grant(job, occupancy, _portion(cluster, job, room))
                heapreplace(takers, (occupancy.tasks, slot, rival))


def _recall(cluster: Cluster) -> None:
    """Takes back unstarted tasks that stand before earlier work, or that could run elsewhere now."""
    cluster.claims_changed = False
    idle_room: dict[Shape, int] = {}
    for occupancy in list(cluster.deep.values()):
        slot = occupancy.slot
        if occupancy.tasks <= 1:
            del cluster.deep[slot.id]
            continue
        if slot.shape not in idle_room:
            idle_room[slot.shape] = len(placement.fitting_rows(cluster.nodes, slot.shape))
        last = cluster.jobs[next(reversed(occupancy.leases.values())).job]
        if idle_room[slot.shape] and not cluster.at_limit(last):
            idle_room[slot.shape] -= 1
            cluster.recall(occupancy)
        elif cluster.lines.first_rival(cluster.nodes.room_without(slot), None) < last.id:
            cluster.recall(occupancy)
