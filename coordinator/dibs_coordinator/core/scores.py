"""Which of the nodes that fit is best. A new score is a function and a line in `SCORES`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dibs_coordinator.core.model import Shape
from dibs_coordinator.core.nodes import DISK_FREE, MEM_AVAILABLE, OUTSIDE_LOAD, Nodes

Scores = NDArray[np.float64]


def least_requested(nodes: Nodes, shape: Shape) -> Scores:
    """The mean of the parts of its CPUs and of its memory that a node would have left."""
    per_millicpu, per_byte = nodes.halves
    return (nodes.free["cpus"] - shape.millicpus) * per_millicpu + (nodes.free["mem"] - shape.mem) * per_byte


def most_requested(nodes: Nodes, shape: Shape) -> Scores:
    return 1 - least_requested(nodes, shape)


def penalties(nodes: Nodes, shape: Shape) -> Scores:
    """Whatever the score, work keeps away from load that is not dibs's, and from real shortages."""
    free = nodes.free
    is_short = (free[MEM_AVAILABLE] < shape.mem) | (free[DISK_FREE] < shape.limits.disk)
    return free[OUTSIDE_LOAD] / nodes.capacity["cpus"] + is_short


class Score(NamedTuple):
    of: Callable[[Nodes, Shape], Scores]  # From 0 to 1; higher wins.
    falls_with_use: bool  # If not, the best node stays the best until it is full.


SCORES = {"spread": Score(least_requested, True), "pack": Score(most_requested, False)}
