"""Which node takes a task: the filters refuse, the score ranks the rest, and chance breaks ties."""

from collections.abc import Callable
from random import Random

import numpy as np
from numpy.typing import NDArray

from dibs_coordinator.core.model import Shape
from dibs_coordinator.core.nodes import MAX_UNPINNED_TASKS, Nodes
from dibs_shared.errors import NeverFits
from dibs_shared.units import count_of, format_size

Mask = NDArray[np.bool_]
# True for each node that it refuses; None if it has nothing to say about this shape.
Filter = Callable[[Nodes, Shape], Mask | None]


def silent(nodes: Nodes, shape: Shape) -> Mask:
    return np.logical_not(nodes.connected)


def disk_full(nodes: Nodes, shape: Shape) -> Mask:
    return nodes.disk_full.astype(bool)


def cpus_taken(nodes: Nodes, shape: Shape) -> Mask | None:
    # One sum serves whole and fractional requests: what fits in it leaves enough CPUs unpinned.
    return nodes.requested_millicpus + shape.millicpus > nodes.millicpus if shape.millicpus else None


def mem_taken(nodes: Nodes, shape: Shape) -> Mask | None:
    return nodes.requested_mem + shape.mem > nodes.mem if shape.mem else None


def too_many_tasks(nodes: Nodes, shape: Shape) -> Mask | None:
    return None if shape.pinned_cpus else nodes.unpinned_tasks >= MAX_UNPINNED_TASKS


def too_small(nodes: Nodes, shape: Shape) -> Mask:
    return (nodes.millicpus < shape.millicpus) | (nodes.mem < shape.mem)


# A node's reason is the first filter that refuses it.
FILTERS: dict[str, Filter] = {
    "too-small": too_small,
    "node-silent": silent,
    "disk-full": disk_full,
    "cpus": cpus_taken,
    "mem": mem_taken,
    "task-limit": too_many_tasks,
}


def least_requested(nodes: Nodes, shape: Shape) -> NDArray[np.float64]:
    """Higher wins: the share of CPUs and of memory that would be left."""
    cpus = (nodes.requested_millicpus + shape.millicpus) / nodes.millicpus
    return 2 - cpus - (nodes.requested_mem + shape.mem) / nodes.mem


def fitting_rows(nodes: Nodes, shape: Shape) -> NDArray[np.intp]:
    refused = np.zeros(len(nodes.records), bool)
    for judge in FILTERS.values():
        if (mask := judge(nodes, shape)) is not None:
            refused |= mask
    return (~refused).nonzero()[0]


def best_row(nodes: Nodes, shape: Shape, chance: Random) -> int | None:
    rows = fitting_rows(nodes, shape)
    if len(rows) > 1:
        scores = least_requested(nodes, shape)[rows]
        rows = rows[scores == scores.max()]
    return int(rows[chance.randrange(len(rows))]) if len(rows) else None


def refusals(nodes: Nodes, shape: Shape) -> dict[str, NDArray[np.intp]]:
    """The rows of the nodes that refuse the shape, by reason."""
    by_reason = {}
    unexplained = np.ones(len(nodes.records), bool)
    for reason, judge in FILTERS.items():
        mask = judge(nodes, shape)
        if mask is not None and len(rows := (mask & unexplained).nonzero()[0]):
            by_reason[reason] = rows
            unexplained &= ~mask
    return by_reason


def check_ever_fits(nodes: Nodes, shape: Shape) -> None:
    if not nodes.records or any(shape.millicpus <= cpus and shape.mem <= mem for cpus, mem in nodes.largest):
        return
    cpus = count_of(shape.millicpus / 1000, "CPU")
    enough_cpus = nodes.millicpus >= shape.millicpus
    if not enough_cpus.any():
        most = nodes.millicpus.max() // 1000
        raise NeverFits(f"This job asks for {cpus}, but the largest node has {most}. Lower --cpus.")
    raise NeverFits(
        f"This job asks for {format_size(shape.mem)} of memory, but the largest node with {cpus} "
        f"has {format_size(int(nodes.mem[enough_cpus].max()))}. Lower --mem."
    )
