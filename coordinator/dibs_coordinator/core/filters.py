"""Which nodes a task may go to at all. A new filter is a function and a line in `FILTERS`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dibs_coordinator.core.cards import is_of_type
from dibs_coordinator.core.model import Node, Shape, Where
from dibs_coordinator.core.nodes import Column, Mask, Nodes
from dibs_shared.spec import meets_selectors

_MAX_REMEMBERED = 1000


def is_another_node(node: Node, where: Where) -> bool:
    return where.node not in (None, node.name)


def lacks_labels(node: Node, where: Where) -> bool:
    return bool(where.on) and not meets_selectors(where.on, node.name, node.settings.labels)


def has_other_taints(node: Node, where: Where) -> bool:
    return not all(taint in where.tolerate for taint in node.settings.taints)


def lacks_gpu_type(node: Node, where: Where) -> bool:
    return where.gpu_type is not None and not any(is_of_type(gpu, where.gpu_type) for gpu in node.hardware.gpus)


def cannot_change_user(node: Node, where: Where) -> bool:
    return where.needs_root and not node.hardware.serves_anyone


class Filter(NamedTuple):
    refuses: Callable[[Node, Where], bool]
    wording: str  # Completes "3 nodes ...".
    option: str  # The one to change.


FILTERS = {
    "other-node": Filter(is_another_node, "not the node asked for", "--node"),
    "labels": Filter(lacks_labels, "without the labels asked for", "--on"),
    "taints": Filter(has_other_taints, "with a taint that it does not tolerate", "--tolerate"),
    "gpu-type": Filter(lacks_gpu_type, "without that type of GPU", "--gpu-type"),
    "owner-only": Filter(cannot_change_user, "for the cluster's owner alone", "that an agent runs as root"),
}


def first_refusal(node: Node, where: Where) -> str | None:
    return next((name for name, one in FILTERS.items() if one.refuses(node, where)), None)


class Eligibility:
    """The filters' verdicts as masks. They are worked out once, and then only for the nodes that change."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._masks: dict[Where, tuple[int, Mask, Mask]] = {}
        self._kinds: dict[Where, tuple[int, list[int]]] = {}  # One row for each size of node.
        self._domains: dict[str, tuple[int, Column, list[str]]] = {}

    def matching(self, where: Where) -> Mask:
        """Whether they are up or not."""
        return self._current(where)[1]

    def named(self, where: Where) -> Mask:
        """The nodes that the filters need be asked about. Else a job for each node would be quadratic."""
        named = np.full(len(self._nodes.hosts), where.node is None)
        if where.node in self._nodes.rows:
            named[self._nodes.rows[where.node]] = True
        return named

    def usable(self, where: Where) -> Mask:
        return self._current(where)[2]

    def up(self) -> Mask:
        """The nodes that take work of some kind."""
        return self._nodes.takes_work

    def fits_somewhere(self, shape: Shape) -> int:
        """The most such tasks that one node, up or not, could take if it were empty."""
        nodes, known = self._nodes, self._kinds.get(shape.where)
        if not known or known[0] != nodes.version:
            if len(self._kinds) > _MAX_REMEMBERED:
                self._kinds.clear()
            rows = self.matching(shape.where).nonzero()[0]
            _, firsts = np.unique([column[rows] for column in nodes.capacity.values()], axis=1, return_index=True)
            known = self._kinds[shape.where] = nodes.version, (rows if shape.where.gpu_type else rows[firsts]).tolist()
        return max([nodes.count_on(row, shape, when_empty=True) for row in known[1]], default=0)

    def _current(self, where: Where) -> tuple[int, Mask, Mask]:
        nodes, known = self._nodes, self._masks.get(where)
        if known and known[0] == nodes.version:
            return known
        count, behind = len(nodes.hosts), nodes.version - known[0] if known else 0
        if known and behind <= len(nodes.edits) and -1 not in nodes.edits[-behind:]:
            rows, matching = set(nodes.edits[-behind:]), np.resize(known[1], count)
        else:
            rows, matching = set(self.named(where).nonzero()[0].tolist()), np.zeros(count, bool)
        for row in rows:
            matching[row] = first_refusal(nodes.hosts[row].record, where) is None
        if len(self._masks) > _MAX_REMEMBERED:
            self._masks.clear()
        known = self._masks[where] = nodes.version, matching, matching & nodes.takes_work
        return known

    def domains(self, label: str) -> tuple[Column, list[str]]:
        """Each node's value of the label as a number, and the values by number. 0 is for none."""
        known = self._domains.get(label)
        if not known or known[0] != self._nodes.version:
            numbers = {"": 0}
            values = [host.record.settings.labels.get(label, "") for host in self._nodes.hosts]
            column = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)
            if len(self._domains) > _MAX_REMEMBERED:
                self._domains.clear()
            known = self._domains[label] = self._nodes.version, column, list(numbers)
        return known[1:]
