"""What each node has and has free, as columns, so that all nodes are judged in one operation."""

from functools import cached_property
from itertools import chain, repeat
from operator import mul

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from dibs_coordinator.core.cards import Cards
from dibs_coordinator.core.cpusets import Cpusets
from dibs_coordinator.core.model import Node, Shape, Slot
from dibs_shared.link import Limits, Stray, Usage
from dibs_shared.units import parse_amount

Column = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Tasks that ask for little or nothing would otherwise be limited only by the node falling over.
MAX_UNPINNED_TASKS = 1024
PLENTY = 1 << 40
BUILT_IN = ("cpus", "mem", "gpus", "disk", "bridge", "task-limit")
# Columns that are not resources. Their names hold a space, which no resource's can.
GPUS_LEFT = "gpus left"  # With the rest of cards that are partly taken, which "gpus" leaves out.
_THREADS = "core threads"
_TAKES_WORK = "takes work"
OUTSIDE_LOAD, MEM_AVAILABLE, DISK_FREE = _MEASURED = "outside load", "mem available", "disk free"


class Host:
    """One row's details, which do not fit in columns."""

    __slots__ = (
        "cards",
        "changed_at",
        "connected",
        "cpusets",
        "is_settling",
        "leaving",
        "record",
        "release",
        "slots",
        "strays",
        "usage",
        "volumes",
    )
    cpusets: Cpusets
    cards: Cards

    def __init__(self, record: Node) -> None:
        self.record = record
        self.connected = False
        self.release: str | None = None  # Of its agent's dibs.
        self.is_settling = False  # It runs tasks that it has yet to describe.
        self.strays: dict[int, Stray] = {}  # By lease. They hold room, but are no job's.
        self.usage: Usage | None = None
        self.slots: dict[int, Slot] = {}
        self.leaving: dict[int, Slot] = {}  # Evicted: their room is free on paper, but still in use.
        self.volumes = 0  # Bytes.
        self.changed_at = 0

    @property
    def barred_cards(self) -> dict[str, str]:
        return {uuid: gpu.barred for uuid, gpu in self.usage.gpus.items() if gpu.barred} if self.usage else {}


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
        self.is_measured = False
        self.connected = 0
        self.zones: list[tuple[str, str, str]] = []  # For each NUMA node, its columns: CPUs, whole cores, memory.
        self.scraps = ["scrap 0"]  # Columns of the amounts that are left on partly taken cards, largest first.
        self._tables: dict[str, Column] = {}
        self._cells: dict[str, memoryview] = {}  # `free` again: one cell is reached faster this way.
        self._width = 1
        for column in (*BUILT_IN, *self.scraps, GPUS_LEFT, _THREADS, _TAKES_WORK, *_MEASURED):
            self.add_resource(column)

    def add_resource(self, resource: str) -> None:
        if resource not in self._tables:
            self._tables[resource] = np.zeros((2, self._width), np.int64)
            self._name_columns()

    def _name_columns(self) -> None:
        # NumPy is several times quicker with these than with plain numbers.
        self.zeros, self.ones = np.zeros(len(self.hosts), np.int64), np.ones(len(self.hosts), np.int64)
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
        self.recount(row)
        return row

    def add_stray(self, row: int, stray: Stray) -> None:
        self.hosts[row].strays[stray.lease] = stray
        self.recount(row)

    def drop_strays(self, row: int, leases: list[int]) -> None:
        for lease in leases:
            del self.hosts[row].strays[lease]
        if leases:
            self.recount(row)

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
        offered = {*BUILT_IN, *(name for host in self.hosts for name in host.record.settings.resources)}
        before, self.pools = self.pools, {name: cap for name, cap in caps.items() if name not in offered}
        for row in range(len(self.hosts)) if before != self.pools else ():
            self.recount(row)

    def set_aside(self, row: int, volume_bytes: int) -> None:
        self.hosts[row].volumes += volume_bytes
        self._tables["disk"][:, row] -= volume_bytes
        self.edited(row)

    def recount(self, row: int) -> None:
        host = self.hosts[row]
        hardware = host.record.hardware
        host.cpusets, host.cards = Cpusets(hardware), Cards(hardware.gpus, host.barred_cards)
        has = {name: parse_amount(name, text) for name, text in host.record.settings.resources.items()}
        has |= {"cpus": 1000 * len(hardware.cpus), "mem": hardware.mem, "gpus": 1000 * len(hardware.gpus)}
        has |= {"disk": hardware.disk - host.volumes, "bridge": 1000 * hardware.addresses}
        has |= {"task-limit": MAX_UNPINNED_TASKS, _THREADS: host.cpusets.threads} | dict.fromkeys(self.pools, PLENTY)
        for zone in host.cpusets.zones:
            if zone.number == len(self.zones):
                self.zones.append((f"cpus {zone.number}", f"cores {zone.number}", f"mem {zone.number}"))
            has.update(zip(self.zones[zone.number], (zone.cpus, len(zone.whole), zone.mem), strict=True))
        for resource in has:
            self.add_resource(resource)
        for resource, table in self._tables.items():
            table[:, row] = has.get(resource, 0)
        self._count_cards(row, host.cards.charge((), 0))
        self.measure(row)
        for slot in host.slots.values():
            if not slot.eviction:
                self.retake(row, slot.ask.shape, slot.limits)
        for stray in host.strays.values():
            limits = structs.replace(stray.limits, pinned=tuple({*stray.limits.pinned} & {*host.cpusets.free}))
            self.retake(row, Shape(limits.millicpus, limits.mem, 1000 * len(limits.gpus)), limits)
        self.edited(row)

    def measure(self, row: int) -> None:
        usage = self.hosts[row].usage
        values = (usage.outside_millicpus, usage.mem_available, usage.disk_free) if usage else (0, 1 << 62, 1 << 62)
        for column, value in zip(_MEASURED, values, strict=True):
            self._cells[column][row] = value
        self.is_measured |= usage is not None

    def edited(self, row: int) -> None:
        self.version += 1
        self.edits.append(row)
        if len(self.edits) > 2 * len(self.hosts) + 64:
            del self.edits[: len(self.edits) // 2]
        if row >= 0:
            self._cells[_TAKES_WORK][row] = self.refusal(self.hosts[row]) is None
        for derived in ("totals", "halves", "halves_of_largest", "takes_work"):
            self.__dict__.pop(derived, None)

    @cached_property
    def takes_work(self) -> Mask:
        return self.free[_TAKES_WORK] > 0

    @cached_property
    def totals(self) -> dict[str, int]:
        """What there is to share: all of the nodes that take work, and what tasks hold on the others."""
        totals = {
            resource: int(np.where(self.takes_work, capacity, capacity - self.free[resource]).sum())
            for resource, capacity in self.capacity.items()
            if " " not in resource
        }
        return totals | self.pools

    @cached_property
    def halves(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Half of one over each node's CPUs, and over its memory: scores multiply faster than they divide."""
        return 0.5 / self.capacity["cpus"], 0.5 / self.capacity["mem"]

    @cached_property
    def halves_of_largest(self) -> tuple[float, float]:
        """The same for the most CPUs, and the most GPUs, that any node has."""
        return 0.5 / self.capacity["cpus"].max(initial=1), 0.5 / self.capacity["gpus"].max(initial=1)

    @property
    def widest_core(self) -> int:
        return int(self.capacity[_THREADS].max(initial=1))

    @staticmethod
    def refusal(host: Host) -> str | None:
        """Why the node takes no work at all."""
        if not host.connected or host.is_settling:
            return "node-silent"
        if host.record.settings.drained is not None:
            return "drained"
        if host.usage and host.usage.disk_full:
            return "disk-full"
        return "mem-short" if host.usage and host.usage.mem_short else None

    def counts_by_resource(self, shape: Shape, when_empty: bool = False) -> list[tuple[str, Column]]:
        """How many such tasks each node has room for, as far as each resource goes."""
        have = self.capacity if when_empty else self.free
        counts = []
        if shape.cores:
            cores = sum((have[names[1]] for names in self.zones), 0 * have["cpus"])
            counts.append(("cores", np.minimum(cores, have["cpus"] // (1000 * have[_THREADS])) // shape.cores))
        for resource, amount in shape.node_amounts:
            if resource not in have:
                self.add_resource(resource)
            counts.append((resource, have[resource] // amount))
        if shape.milligpus >= 1000:
            counts.append(("gpus", have["gpus"] // shape.milligpus))
        elif shape.milligpus:
            per_card = 1000 // shape.milligpus
            counts.append(("gpus", have["gpus"] // 1000 * per_card + have[self.scraps[0]] // shape.milligpus))
        for row, host in enumerate(self.hosts) if shape.where.gpu_type else ():
            if host.cards.is_mixed:
                counts[-1][1][row] = host.cards.count(shape, when_empty)
        if shape.numa == "single":
            counts.append(("numa", self.counts_unsplit(shape, when_empty)))
        return counts

    def counts_unsplit(self, shape: Shape, when_empty: bool = False) -> Column:
        """How many fit with each inside one NUMA node."""
        have = self.capacity if when_empty else self.free
        total = 0 * have["cpus"]
        for names in self.zones:
            counts = have[names[bool(shape.cores)]] // shape.pinned
            total += np.minimum(counts, have[names[2]] // shape.mem) if shape.mem else counts
        return total

    def zones_needed(self, shape: Shape, rows: Column) -> Column:
        """Over how many NUMA nodes a task would be split."""
        needed = []
        for which, amount in ((bool(shape.cores), shape.pinned), (2, shape.mem)):
            roomiest_first = -np.sort([-self.free[names[which]][rows] for names in self.zones], axis=0)
            needed.append((roomiest_first.cumsum(axis=0) < amount).sum(axis=0) + 1)
        most: Column = np.maximum(*needed)
        return most

    def count_on(self, row: int, shape: Shape, when_empty: bool = False) -> int:
        """The same for one node, at a fraction of the cost."""
        for resource, _ in shape.resources:
            self.add_resource(resource)
        have, host = self.capacity if when_empty else self._cells, self.hosts[row]
        counts = [have[resource][row] // amount for resource, amount in shape.node_amounts]
        if shape.milligpus >= 1000 and not shape.where.gpu_type:
            counts.append(have["gpus"][row] // shape.milligpus)
        elif shape.milligpus:
            counts.append(host.cards.count(shape, when_empty))
        if shape.cores or shape.numa == "single":
            cpusets = Cpusets(host.record.hardware) if when_empty else host.cpusets
            if shape.cores:
                cores = sum(len(zone.whole) for zone in cpusets.zones)
                counts.append(min(cores, have["cpus"][row] // (1000 * cpusets.threads)) // shape.cores)
            if shape.numa == "single":
                counts.append(cpusets.count_unsplit(shape))
        return int(min(counts))

    def take(self, row: int, shape: Shape) -> Limits:
        """Picks CPUs, memory and cards for a task that fits."""
        host, limits = self.hosts[row], shape.limits
        near = host.cards.homes(shape) if shape.milligpus else ()
        if shape.pinned:
            avoid = {cpu for slot in host.leaving.values() for cpu in slot.limits.pinned} if host.leaving else ()
            pinned, numa = host.cpusets.take(shape, near, avoid)
            limits = structs.replace(limits, pinned=pinned, millicpus=1000 * len(pinned), numa=numa)
        if shape.milligpus:
            limits = structs.replace(limits, gpus=host.cards.choose(shape, host.cpusets.numa_of(limits.pinned) or near))
        self._charge(row, shape, limits, -1)
        return limits

    def retake(self, row: int, shape: Shape, limits: Limits) -> None:
        self.hosts[row].cpusets.retake(limits.pinned, limits.numa)
        for resource, _ in shape.resources:
            self.add_resource(resource)
        self._charge(row, shape, limits, -1)

    def give(self, row: int, shape: Shape, limits: Limits) -> None:
        self.hosts[row].cpusets.give(limits.pinned, limits.numa)
        self._charge(row, shape, limits, 1)

    def _charge(self, row: int, shape: Shape, limits: Limits, sign: int) -> None:
        cells, host = self._cells, self.hosts[row]
        self.count(row, shape, limits, sign)
        for zone in host.cpusets.zones if limits.pinned else ():
            cpus, cores, mem = self.zones[zone.number]
            cells[cpus][row], cells[cores][row], cells[mem][row] = zone.cpus, len(zone.whole), max(0, zone.mem)
        self.clock = host.changed_at = self.clock + 1

    def count(self, row: int, shape: Shape, limits: Limits, sign: int) -> None:
        """Changes the amounts that are free, but not which CPUs."""
        cells = self._cells
        for resource, amount in shape.node_amounts:
            cells[resource][row] += sign * amount
        if shape.cores:
            cells["cpus"][row] += sign * limits.millicpus
        if limits.gpus:
            self._count_cards(row, self.hosts[row].cards.charge(limits.gpus, sign * shape.milligpus))

    def _count_cards(self, row: int, left: list[int]) -> None:
        cells, scraps = self._cells, sorted({*left} - {0, 1000}, reverse=True)
        while len(self.scraps) < len(scraps):
            self.scraps.append(f"scrap {len(self.scraps)}")
            self.add_resource(self.scraps[-1])
        cells["gpus"][row], cells[GPUS_LEFT][row] = 1000 * left.count(1000), sum(left)
        for name, scrap in zip(self.scraps, chain(scraps, repeat(0)), strict=False):
            cells[name][row] = scrap

    @property
    def are_few(self) -> bool:
        """Then a plain loop over them is quicker than a call to NumPy."""
        return len(self.hosts) <= 16

    def most_free(self, resource: str) -> int:
        """On any one node that takes work."""
        if self.are_few:
            return int(max(map(mul, self._cells[resource], self._cells[_TAKES_WORK])))
        return int((self.free[resource] * self.free[_TAKES_WORK]).max())

    def free_on(self, row: int, resource: str) -> int:
        return int(self._cells[resource][row])

    def obstacles(self, row: int, shape: Shape, limits: Limits) -> list[int]:
        """The evicted slots that must really be gone before a task that has taken this room can start."""
        leaving = self.hosts[row].leaving.values()
        in_use = [dict(slot.ask.shape.node_amounts, cpus=slot.limits.millicpus) for slot in leaving]
        in_the_way = any(
            {*limits.pinned, *limits.gpus} & {*slot.limits.pinned, *slot.limits.gpus} for slot in leaving
        ) or any(
            amount and sum(one.get(resource, 0) for one in in_use) > self._cells[resource][row]
            for resource, amount in (
                {"disk": len(shape.volumes)} | dict(shape.node_amounts, cpus=limits.millicpus)
            ).items()
        )
        return [slot.id for slot in leaving] if in_the_way else []
