"""What each node has and has free, as columns, so that all nodes are judged in one operation."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dibs_coordinator.core.model import Node, Shape, Slot
from dibs_shared.link import Limits, Usage
from dibs_shared.units import parse_amount

Column = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Tasks that ask for little or nothing would otherwise be limited only by the node falling over.
MAX_UNPINNED_TASKS = 1024
PLENTY = 1 << 40
_SCRAP = "gpu-scrap"  # The most that is left on one card that is partly taken.


class Host:
    """One row's details, which do not fit in columns."""

    __slots__ = ("cards", "changed_at", "connected", "leaving", "record", "slots", "unpinned", "usage")

    def __init__(self, record: Node) -> None:
        self.record = record
        self.connected = False
        self.usage: Usage | None = None
        self.slots: dict[int, Slot] = {}
        self.leaving: dict[int, Slot] = {}  # Evicted: their room is free on paper, but still in use.
        self.unpinned: list[int] = []
        self.cards: dict[str, int] = {}  # What is free of each.
        self.changed_at = 0


class Nodes:
    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self.rows: dict[str, int] = {}
        self.capacity: dict[str, Column] = {}
        self.free: dict[str, Column] = {}
        self.pools: dict[str, int] = {}  # Resources that are counted for the whole cluster.
        self.clock = 0  # Ticks when a task takes or gives room.
        self.edits: list[int] = []  # The rows whose record or health has changed, oldest first.
        self.version = 0  # Ticks with each edit.
        self._tables: dict[str, Column] = {}
        self._cells: dict[str, memoryview] = {}  # `free` again: one cell is reached faster this way.
        self._width = 1
        for resource in ("cpus", "mem", "gpus", "task-limit", _SCRAP):
            self.add_resource(resource)

    def add_resource(self, resource: str) -> None:
        if resource not in self._tables:
            self._tables[resource] = np.zeros((2, self._width), np.int64)
            self._name_columns()

    def _name_columns(self) -> None:
        for resource, table in self._tables.items():
            self.capacity[resource], self.free[resource] = table[:, : len(self.hosts)]
            self._cells[resource] = table[1].data

    def register(self, node: Node) -> int:
        row = self.rows.setdefault(node.name, len(self.hosts))
        if row == len(self.hosts):
            self.hosts.append(Host(node))
            if row == self._width:
                self._width *= 2
                self._tables = {name: np.hstack([old, 0 * old]) for name, old in self._tables.items()}
            self._name_columns()
        self.hosts[row].record = node
        self._recount(row)
        return row

    def remove(self, name: str) -> None:
        """Rows after it move up, so whatever remembers rows must start afresh."""
        row = self.rows[name]
        del self.hosts[row]
        self.rows = {host.record.name: number for number, host in enumerate(self.hosts)}
        for resource, table in self._tables.items():
            self._tables[resource] = np.hstack([np.delete(table, row, axis=1), 0 * table[:, :1]])
        self._name_columns()
        self.edited(-1)

    def set_pools(self, caps: dict[str, int]) -> None:
        """What the root queue caps and no node offers, any node may draw on."""
        offered = {"cpus", "mem", "gpus", "disk"}
        offered.update(name for host in self.hosts for name in host.record.settings.resources)
        before, self.pools = self.pools, {name: cap for name, cap in caps.items() if name not in offered}
        for row in range(len(self.hosts)) if before != self.pools else ():
            self._recount(row)

    def _recount(self, row: int) -> None:
        host = self.hosts[row]
        hardware = host.record.hardware
        has = {name: parse_amount(name, text) for name, text in host.record.settings.resources.items()}
        has |= {"cpus": 1000 * len(hardware.cpus), "mem": hardware.mem, "gpus": 1000 * len(hardware.gpus)}
        has |= {"task-limit": MAX_UNPINNED_TASKS} | dict.fromkeys(self.pools, PLENTY)
        for resource in has:
            self.add_resource(resource)
        for resource, table in self._tables.items():
            table[:, row] = has.get(resource, 0)
        host.unpinned, host.cards = list(hardware.cpus), {gpu.uuid: 1000 for gpu in hardware.gpus}
        for slot in host.slots.values():
            if not slot.eviction:
                self.retake(row, slot.ask.shape, slot.limits)
        self.edited(row)

    def edited(self, row: int) -> None:
        self.version += 1
        self.edits.append(row)
        del self.edits[:-64]
        self.__dict__.pop("totals", None)

    @cached_property
    def totals(self) -> dict[str, int]:
        """What there is to share: all of the nodes that take work, and what tasks hold on the others."""
        usable = np.array([self.refusal(host) is None for host in self.hosts], bool)
        totals = {
            resource: int(np.where(usable, capacity, capacity - self.free[resource]).sum())
            for resource, capacity in self.capacity.items()
        }
        return totals | self.pools

    @staticmethod
    def refusal(host: Host) -> str | None:
        """Why the node takes no work at all."""
        if not host.connected:
            return "node-silent"
        if host.record.settings.drained is not None:
            return "drained"
        return "disk-full" if host.usage and host.usage.disk_full else None

    def counts_by_resource(self, shape: Shape, when_empty: bool = False) -> list[tuple[str, Column]]:
        """How many such tasks each node has room for, as far as each resource goes."""
        have = self.capacity if when_empty else self.free
        counts = []
        for resource, amount in shape.node_amounts:
            if resource not in have:
                self.add_resource(resource)
            counts.append((resource, have[resource] // amount))
        if shape.milligpus >= 1000:
            counts.append(("gpus", have["gpus"] // shape.milligpus))
        elif shape.milligpus:
            per_card = 1000 // shape.milligpus
            counts.append(("gpus", have["gpus"] // 1000 * per_card + have[_SCRAP] // shape.milligpus))
        return counts

    def count_on(self, row: int, shape: Shape, when_empty: bool = False) -> int:
        """The same for one node, at a fraction of the cost."""
        for resource, _ in shape.resources:
            self.add_resource(resource)
        have = self.capacity if when_empty else self._cells
        count = int(min([have[resource][row] // amount for resource, amount in shape.node_amounts]))
        if shape.milligpus >= 1000:
            return min(count, int(have["gpus"][row]) // shape.milligpus)
        if shape.milligpus:
            cards = self.hosts[row].cards.values()
            return min(count, sum((1000 if when_empty else free) // shape.milligpus for free in cards))
        return count

    def take(self, row: int, shape: Shape) -> Limits:
        """Picks CPUs and cards for a task that fits."""
        host = self.hosts[row]
        pinned: tuple[int, ...] = ()
        cards: tuple[str, ...] = ()
        if count := shape.pinned_cpus:
            if host.leaving:
                in_use = {cpu for slot in host.leaving.values() for cpu in slot.limits.pinned}
                host.unpinned.sort(key=in_use.__contains__)
            pinned = tuple(host.unpinned[:count])
            del host.unpinned[:count]
        if shape.milligpus:
            share = min(1000, shape.milligpus)
            fullest_first = sorted(
                (free, n, uuid) for n, (uuid, free) in enumerate(host.cards.items()) if free >= share
            )
            cards = tuple(uuid for _, _, uuid in fullest_first[: shape.milligpus // share])
        self._charge(row, shape, cards, -1)
        return Limits(pinned, shape.millicpus, shape.mem, cards, shape.best_effort)

    def retake(self, row: int, shape: Shape, limits: Limits) -> None:
        host = self.hosts[row]
        if limits.pinned:
            host.unpinned = [cpu for cpu in host.unpinned if cpu not in limits.pinned]
        for resource, _ in shape.resources:
            self.add_resource(resource)
        self._charge(row, shape, limits.gpus, -1)

    def give(self, row: int, shape: Shape, limits: Limits) -> None:
        host = self.hosts[row]
        if limits.pinned:
            present = host.record.hardware.cpus  # A CPU may have gone offline meanwhile.
            host.unpinned += [cpu for cpu in limits.pinned if cpu in present]
            host.unpinned.sort()
        self._charge(row, shape, limits.gpus, 1)

    def _charge(self, row: int, shape: Shape, cards: tuple[str, ...], sign: int) -> None:
        cells, host = self._cells, self.hosts[row]
        for resource, amount in shape.node_amounts:
            cells[resource][row] += sign * amount
        if cards:
            for uuid in filter(host.cards.__contains__, cards):
                host.cards[uuid] += sign * min(1000, shape.milligpus)
            cells["gpus"][row] = sum(free for free in host.cards.values() if free == 1000)
            cells[_SCRAP][row] = max([free for free in host.cards.values() if free < 1000], default=0)
        self.clock = host.changed_at = self.clock + 1

    def free_on(self, row: int, resource: str) -> int:
        return int(self._cells[resource][row])

    def obstacles(self, row: int, shape: Shape, limits: Limits) -> list[int]:
        """The evicted slots that must really be gone before a task that has taken this room can start."""
        leaving = self.hosts[row].leaving.values()
        in_the_way = any(
            {*limits.pinned, *limits.gpus} & {*slot.limits.pinned, *slot.limits.gpus} for slot in leaving
        ) or any(
            sum(dict(slot.ask.shape.node_amounts).get(resource, 0) for slot in leaving) > self._cells[resource][row]
            for resource, _ in shape.node_amounts
        )
        return [slot.id for slot in leaving] if in_the_way else []
