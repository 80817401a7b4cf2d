"""Which of the nodes that fit is best. A new score is a function and a line in `SCORES`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Shape
from dibs_coordinator.core.nodes import DISK_FREE, GPUS_LEFT, MEM_AVAILABLE, OUTSIDE_LOAD, Nodes

Scores = NDArray[np.float64]

# In GPUs. Only among nodes that cost about the same does the fuller win.
_FULLNESS = 0.01


def least_requested(cluster: Cluster, shape: Shape) -> Scores:
    """The mean of the parts of its CPUs and of its memory that a node would have left."""
    free, (per_millicpu, per_byte) = cluster.nodes.free, cluster.nodes.halves
    cpus, mem = (free["cpus"] - shape.millicpus).astype(float), (free["mem"] - shape.mem).astype(float)
    cpus *= per_millicpu  # In place and in one type, which is twice as quick.
    mem *= per_byte
    scores: Scores = cpus + mem
    return scores


def most_requested(cluster: Cluster, shape: Shape) -> Scores:
    return 1 - least_requested(cluster, shape)


def least_left(cluster: Cluster, shape: Shape) -> Scores:
    """Of CPUs and of GPUs, each against the largest node's."""
    free, (per_millicpu, per_milligpu) = cluster.nodes.free, cluster.nodes.halves_of_largest
    left: Scores = (free["cpus"] - shape.millicpus) * per_millicpu + (free[GPUS_LEFT] - shape.milligpus) * per_milligpu
    return 1 - left


def least_fragmenting(cluster: Cluster, shape: Shape) -> Scores:
    """A task without GPUs goes to nodes without them if it can, and is spread over those."""
    cost = cluster.fragmentation.cost(shape) * 0.001 - _FULLNESS * least_left(cluster, shape)
    scores: Scores = 0.25 - 0.25 * cost / (1 + np.abs(cost))
    if shape.milligpus:
        return 2 * scores
    return np.where(cluster.nodes.capacity["gpus"], scores, 0.5 + 0.5 * least_requested(cluster, shape))


def penalties(nodes: Nodes, shape: Shape) -> Scores:
    """Whatever the score, work keeps away from load that is not dibs's, and from real shortages."""
    free = nodes.free
    is_short = (free[MEM_AVAILABLE] < shape.mem) | (free[DISK_FREE] < shape.limits.disk)
    return free[OUTSIDE_LOAD] / nodes.capacity["cpus"] + is_short


class Score(NamedTuple):
    of: Callable[[Cluster, Shape], Scores]  # From 0 to 1; higher wins.
    falls_with_use: bool  # If not, the best node stays the best until it is full.


SCORES = {
    "spread": Score(least_requested, True),
    "pack": Score(most_requested, False),
    "best-fit": Score(least_left, False),
}


def score_for(cluster: Cluster, shape: Shape) -> Score:
    if cluster.policy.placement != "auto":
        return SCORES[cluster.policy.placement]
    if cluster.fragmentation.mix and cluster.nodes.totals["gpus"]:
        return Score(least_fragmenting, not shape.milligpus)
    return SCORES["spread"]
