"""What the planner needs, read off a core."""

import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.filters import lacks_labels
from dibs_coordinator.core.model import Job, Shape, Where
from dibs_coordinator.planner.model import Flexible, Wish
from dibs_shared.carbon import Amounts, Load

_UNITS = {"cpus": 1000, "mem": 1 << 30, "gpus": 1000}
_ROUNDED_SECONDS = 300
# For weighing one cluster against another, where a job gives no time limit.
_USUAL_SECONDS = 3600.0


def amounts_of(shape: Shape) -> Amounts:
    return shape.millicpus / _UNITS["cpus"], shape.mem / _UNITS["mem"], shape.milligpus / _UNITS["gpus"]


def _plain(amounts: Collection[float]) -> Amounts:
    cpus, mem, gpus = map(float, amounts)
    return cpus, mem, gpus


def load_of(cluster: Cluster, flexible: Collection[int], movable: Collection[int], part: str | None = None) -> Load:
    """The `movable` jobs are left out, since the plan places them afresh. `part` is a selector that all of the
    jobs and nodes in question have."""
    nodes = cluster.nodes
    rows = (
        np.array([not lacks_labels(one.record, Where((part,))) for one in nodes.hosts], bool) if part else slice(None)
    )

    def counts(shape: Shape) -> bool:
        return not shape.best_effort and (part is None or part in shape.where.on)

    taken: dict[bool, defaultdict[float, Counted]] = {kind: defaultdict(Counted) for kind in (False, True)}
    queued = Counted()
    for one in cluster.slots.values():
        if (job := one.first.job) not in movable and counts(one.slot.ask.shape):
            left = math.inf if one.slot.ends_by is None else max(1, one.slot.ends_by - cluster.now)
            rounded = left if left == math.inf else _ROUNDED_SECONDS * math.ceil(left / _ROUNDED_SECONDS)
            taken[job in flexible][rounded][one.slot.ask.shape] += 1
    for line in cluster.lines.by_key.values():
        tasks = line.tasks - sum(line.members[job] for job in line.members.keys() & movable)
        if line.ask.time is None:
            taken[False][math.inf][line.shape] += tasks * counts(line.shape)
            continue
        # A released job that has found no room keeps its claim on it, or later releases would pass it for ever.
        for job in line.members.keys() & flexible:
            if job not in movable and (line.members[job] == 1 or cluster.jobs[job].gang):
                taken[True][line.ask.time][line.shape] += line.members[job] * counts(line.shape)
                tasks -= line.members[job]
        queued[line.shape] += tasks * line.ask.time * counts(line.shape)
    ordinary, released = ([(seconds, counted.total()) for seconds, counted in kind.items()] for kind in taken.values())
    capacity = _plain(
        [
            (nodes.capacity[name] - nodes.free[name] * ~nodes.takes_work)[rows].sum() / unit
            for name, unit in _UNITS.items()
        ]
    )
    largest = _plain([nodes.capacity[name][rows].max(initial=0) / unit for name, unit in _UNITS.items()])
    return Load(capacity, largest, ordinary, released, queued.total())


class Counted(defaultdict[Shape, float]):
    def __init__(self) -> None:
        super().__init__(float)

    def total(self) -> Amounts:
        return _plain(sum((np.array(amounts_of(shape)) * count for shape, count in self.items()), np.zeros(3)))


def running_since(cluster: Cluster, job: int) -> float | None:
    return max((lease.started_at or 0 for lease in cluster.running(job)), default=None)


def wish_of(job: Job, record: Flexible, due_at: float | None, sites: list[str], now: float) -> Wish:
    is_running = record.phase != "planned" and not record.is_suspended
    done = record.done_seconds + (now - record.running_since if is_running and record.running_since is not None else 0)
    tasks = job.unfinished
    least, most = (tasks, tasks) if job.gang else (1, min(tasks, job.at_once or tasks))
    due_at = None if record.deadline is None or record.is_hurried else due_at
    limit, each = job.ask.time or _USUAL_SECONDS, amounts_of(job.ask.shape)
    what = job.id, job.ask.user, each, tasks, least, most, limit, done
    return Wish(
        *what,
        job.submitted_at,
        due_at,
        tuple(sites),
        record.suspendable,
        is_running,
        record.planned_at,
        is_running and record.running_since is not None,
    )
