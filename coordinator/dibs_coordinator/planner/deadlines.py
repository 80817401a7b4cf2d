"""Whether a deadline can be met, and when a job is due in order to meet it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Job, Shape
from dibs_coordinator.core.nodes import PLENTY
from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.planner.reading import amounts_of
from dibs_shared.carbon import Load
from dibs_shared.errors import BadInput
from dibs_shared.moments import format_moment
from dibs_shared.units import format_duration


def check(job: Job, deadline: float, loads: Iterable[Load | None], now: float) -> None:
    """A cluster that does not answer, or has no nodes up, is taken to have room for all the tasks."""
    when, each = format_moment(deadline, now), amounts_of(job.ask.shape)
    if deadline <= now:
        raise BadInput(f"--deadline: {when} is past. Give a later one.")
    if job.ask.time is None:
        raise BadInput("--deadline needs --time, so that the planner can tell when the job must start.")
    room = max((load.room_for(each) if load else 0) or job.size for load in loads)
    waves = 1 if job.gang else -(-job.size // min(room, job.at_once or room))
    if now + waves * job.ask.time > deadline:
        needs = format_duration(waves * job.ask.time) + f", in {waves:,} waves of tasks" * (waves > 1)
        left = format_duration(deadline - now)
        raise BadInput(f"--deadline: {when} cannot be met. It is {left} away, and the job may take {needs}.")


def due_times(
    cluster: Cluster, records: Mapping[int, Flexible], margin: float, home_of: Callable[[Flexible], Load | None]
) -> dict[int, float]:
    """Jobs are due earlier than their deadlines where the plan, which sees one pool, would be too hopeful, and where
    others with deadlines wait for them. `home_of` gives the pool of this core's nodes, if the job may run on them."""
    due = {id: record.deadline for id, record in records.items() if record.deadline is not None}
    fitting, lengths = cache(partial(_fitting, cluster)), {id: cluster.jobs[id].ask.time or 0 for id in due}
    crowds: defaultdict[object, list[_Part]] = defaultdict(list)
    for id in due:
        job = cluster.jobs[id]
        if (home := home_of(records[id])) and (pooled := home.room_for(amounts_of(job.ask.shape))):
            rooms: dict[object, int] = {job.ask.shape.where: fitting(job.ask.shape)}
            for queue in cluster.queues.by_name[job.ask.queue].path:
                caps = [queue.cap[name] // amount for name, amount in job.ask.shape.amounts if name in queue.cap]
                rooms |= {queue: min(caps)} if caps else {}
            for narrows, room in rooms.items():
                crowds[narrows].append(_Part(id, job.unfinished / max(1, min(room, pooled)), job.unfinished / pooled))
            lengths[id] *= 1 if job.gang else math.ceil(job.unfinished / min(pooled, job.at_once or pooled))
    earlier: dict[int, float] = {}
    for parts in crowds.values():
        _, waves, planned = (math.ceil(sum(column) - 1e-9) for column in zip(*parts, strict=True))
        seconds = (waves - planned) * max(cluster.jobs[one.job].ask.time or 0 for one in parts)
        earlier |= {one.job: max(seconds, earlier.get(one.job, 0)) for one in parts}
    due = {id: at - earlier.get(id, 0) for id, at in due.items()}

    for parent in sorted(cluster.dependents, reverse=True):  # A child's id is above its parent's.
        children = [cluster.jobs[id] for id in cluster.dependents[parent] if id in due]
        if starts := [due[child.id] - lengths.get(child.id, child.ask.time or 0) - margin for child in children]:
            due[parent] = min(due.get(parent, math.inf), *starts)
    return due


class _Part(NamedTuple):
    """How many waves of its crowd a job fills."""

    job: int
    really: float
    in_the_plan: float


def _fitting(cluster: Cluster, shape: Shape) -> int:
    """How many such tasks the nodes that it may use could run at once."""
    nodes = cluster.nodes
    counts = [nodes.capacity[name] // amount for name, amount in shape.amounts if name in nodes.capacity]
    return int(np.min(counts, axis=0)[cluster.eligible.usable(shape.where)].sum()) if counts else PLENTY
