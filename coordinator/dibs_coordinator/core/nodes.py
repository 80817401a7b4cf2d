"""What each node has and has promised, as columns, so that a filter judges all nodes in one operation."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dibs_coordinator.core.model import Node, Shape, Slot

Column = NDArray[np.int64]

# Tasks that ask for little or nothing would otherwise be limited only by the node falling over.
MAX_UNPINNED_TASKS = 1024
_COLUMNS = 8


class Nodes:
    def __init__(self) -> None:
        self.records: list[Node] = []
        self.rows: dict[str, int] = {}
        self.slots: list[dict[int, Slot]] = []
        self.total_millicpus = 0
        self._pinned: list[set[int]] = []
        self._table = np.zeros((_COLUMNS, 1), np.int64)
        self._name_columns()

    def _name_columns(self) -> None:
        columns: list[Column] = list(self._table[:, : len(self.records)])
        self.millicpus, self.mem, self.requested_millicpus, self.requested_mem = columns[:4]
        self.unpinned_tasks, self.connected, self.disk_full, self.usable = columns[4:]

    def register(self, node: Node) -> None:
        row = self.rows.setdefault(node.name, len(self.records))
        if row == len(self.records):
            self.records.append(node)
            self.slots.append({})
            self._pinned.append(set())
            if row == self._table.shape[1]:
                self._table = np.hstack([self._table, np.zeros_like(self._table)])
            self._name_columns()
        self.records[row] = node
        self.total_millicpus += 1000 * len(node.hardware.cpus) - int(self.millicpus[row])
        self.millicpus[row] = 1000 * len(node.hardware.cpus)
        self.mem[row] = node.hardware.mem
        self.__dict__.pop("largest", None)

    @cached_property
    def largest(self) -> list[tuple[int, int]]:
        """For each count of millicpus, the most memory that a node has with it."""
        return list(dict(sorted(zip(self.millicpus.tolist(), self.mem.tolist(), strict=True))).items())

    def set_health(self, row: int, connected: bool, disk_full: bool) -> None:
        self.connected[row], self.disk_full[row] = connected, disk_full
        self.usable[row] = connected and not disk_full

    def choose_cpus(self, row: int, count: int) -> tuple[int, ...]:
        pinned = self._pinned[row]
        return tuple([cpu for cpu in self.records[row].hardware.cpus if cpu not in pinned][:count])

    def reserve(self, slot: Slot) -> None:
        row = self._charge(slot, 1)
        self.slots[row][slot.id] = slot
        self._pinned[row].update(slot.limits.pinned)

    def release(self, slot: Slot) -> None:
        row = self._charge(slot, -1)
        del self.slots[row][slot.id]
        self._pinned[row].difference_update(slot.limits.pinned)

    def _charge(self, slot: Slot, sign: int) -> int:
        row, limits = self.rows[slot.node], slot.limits
        self.requested_millicpus[row] += sign * limits.millicpus
        if limits.mem:
            self.requested_mem[row] += sign * limits.mem
        if not limits.pinned:
            self.unpinned_tasks[row] += sign
        return row

    def most_room(self) -> Shape | None:
        """The most of each resource that is free on any usable node. What exceeds it fits nowhere."""
        usable = self.usable.nonzero()[0]
        if not len(usable):
            return None
        free = (self._table[0:2] - self._table[2:4]).take(usable, axis=1).max(axis=1).tolist()
        return Shape(max(free[0], 0), max(free[1], 0))

    def room_without(self, slot: Slot) -> Shape:
        """What the slot's node would have free if the slot closed."""
        row = self.rows[slot.node]
        return Shape(
            int(self.millicpus[row] - self.requested_millicpus[row]) + slot.limits.millicpus,
            max(0, int(self.mem[row] - self.requested_mem[row]) + slot.limits.mem),
        )
