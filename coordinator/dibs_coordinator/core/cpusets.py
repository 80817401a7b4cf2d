"""Which of a node's CPUs a task gets, and whose memory."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection

from dibs_coordinator.core.model import Shape
from dibs_shared.link import Hardware, NumaNode

_FEW_CPUS = 7

Core = tuple[int, ...]
Memory = tuple[tuple[int, int], ...]  # NUMA ids, each with the bytes that are counted against it.


class Zone:
    """What is free of one NUMA node."""

    __slots__ = ("_is_flat", "cpus", "id", "mem", "number", "strays", "whole")

    def __init__(self, number: int, numa: NumaNode) -> None:
        self.number, self.id, self.mem = number, numa.id, numa.mem
        self.whole: list[Core] = sorted(numa.cores)
        self.strays: list[int] = []  # Free threads of cores that are partly taken.
        self.cpus = sum(map(len, numa.cores))
        self._is_flat = self.cpus == len(self.whole)  # Each core is one CPU.

    def has(self, shape: Shape) -> int:
        return len(self.whole) if shape.cores else self.cpus

    def take(self, shape: Shape, count: int, avoid: Collection[int]) -> list[int]:
        """Whole cores first. What is left over comes from strays, before another core is broken."""
        whole, strays, taken = self.whole, self.strays, list[int]()
        if avoid:
            whole.sort(key=lambda core: any(cpu in avoid for cpu in core))
        if shape.cores or self._is_flat:
            taken = [cpu for core in whole[:count] for cpu in core]
            del whole[:count]
        while (left := 0 if shape.cores else count - len(taken)) > 0:
            if whole and len(whole[0]) <= left:
                taken += whole.pop(0)
            elif strays:
                taken.append(strays.pop(0))
            else:
                core = whole.pop(-1 if len(whole[-1]) < len(whole[0]) else 0)
                taken += core[:left]
                strays += core[left:]
                strays.sort()
        if avoid:
            whole.sort()
        self.cpus -= len(taken)
        return taken


class Cpusets:
    def __init__(self, hardware: Hardware) -> None:
        numa = [node for node in hardware.numa if node.cores]
        numa = numa or [NumaNode(-1, tuple((cpu,) for cpu in hardware.cpus), 0)]
        self.zones = [Zone(number, node) for number, node in enumerate(numa)]
        self._homes = {cpu: (zone, core) for zone in self.zones for core in zone.whole for cpu in core}
        self.threads = max(len(core) for _, core in self._homes.values())
        self._is_one = len(self.zones) == 1
        # Where the kernel gives a node no memory, its CPUs use the others'.
        self._unbound = {zone.id for zone in self.zones if not zone.mem or self._is_one}
        # A trace's machine is one node with up to a million CPUs, too many to give back one by one.
        is_plain = self._is_one and self.threads == 1 and max(self._homes) == len(self._homes) - 1
        self._plain_cores = list(self.zones[0].whole) if is_plain else []
        self._by_id = {zone.id: zone for zone in self.zones}
        for id in self._unbound:
            self._by_id[id].mem = hardware.mem

    @property
    def free(self) -> list[int]:
        return [cpu for zone in self.zones for core in (*zone.whole, zone.strays) for cpu in core]

    def numa_of(self, pinned: tuple[int, ...]) -> set[int]:
        return {self._homes[cpu][0].id for cpu in pinned if cpu in self._homes}

    def count_unsplit(self, shape: Shape) -> int:
        counts = [zone.has(shape) // shape.pinned for zone in self.zones]
        if shape.mem:
            counts = [max(0, min(count, zone.mem // shape.mem)) for count, zone in zip(counts, self.zones, strict=True)]
        return sum(counts)

    def take(self, shape: Shape, near: Collection[int], avoid: Collection[int]) -> tuple[tuple[int, ...], Memory]:
        """`near` holds the NUMA nodes that have the GPUs which the task needs."""
        if self._is_one:
            return tuple(self.zones[0].take(shape, shape.pinned, avoid)), ()
        shares = self._spread(shape) if shape.numa == "spread" else self._fewest(shape, near)
        pinned = sorted([cpu for zone, count in shares.items() for cpu in zone.take(shape, count, avoid)])
        return tuple(pinned), self._take_memory(shape, list(shares))

    def _fewest(self, shape: Shape, near: Collection[int]) -> dict[Zone, int]:
        count, mem = shape.pinned, shape.mem
        if fitting := [zone for zone in self.zones if zone.has(shape) >= count and zone.mem >= mem]:
            # The smallest hole that will do keeps the big ones big.
            return {min(fitting, key=lambda zone: (zone.id not in near, zone.cpus)): count}
        shares = {}
        for zone in sorted(self.zones, key=lambda zone: -min(zone.has(shape) / count, zone.mem / mem if mem else 1e9)):
            if (count > 0 and zone.has(shape)) or (mem > 0 and zone.mem > 0):
                shares[zone] = min(count, zone.has(shape))
                count, mem = count - shares[zone], mem - max(0, zone.mem)
                if not count and mem <= 0:
                    break
        return shares

    def _spread(self, shape: Shape) -> dict[Zone, int]:
        shares: dict[Zone, int] = {}
        for _ in range(shape.pinned):
            open_zones = [zone for zone in self.zones if zone.has(shape) > shares.get(zone, 0)]
            zone = min(open_zones, key=lambda zone: (shares.get(zone, 0), -zone.cpus))
            shares[zone] = shares.get(zone, 0) + 1
        return shares

    def _take_memory(self, shape: Shape, zones: list[Zone]) -> Memory:
        """Nothing, which means anywhere, if binding the task to these could starve it."""
        there = sum(max(0, zone.mem) for zone in zones)
        if there < shape.mem or not (shape.mem or shape.numa == "single") or any(z.id in self._unbound for z in zones):
            return ()
        memory = tuple((zone.id, shape.mem * max(0, zone.mem) // max(1, there)) for zone in zones)
        self._count_memory(memory, -1)
        return memory

    def _count_memory(self, memory: Memory, sign: int) -> None:
        for id, amount in memory:
            if id in self._by_id:
                self._by_id[id].mem += sign * amount

    def give(self, pinned: tuple[int, ...], memory: Memory) -> None:
        self._count_memory(memory, 1)
        if len(pinned) > _FEW_CPUS and (in_order := sorted(pinned))[-1] < len(self._plain_cores):
            self._give_runs(in_order)
            return
        for cpu in filter(self._homes.__contains__, pinned):  # A CPU may have gone offline meanwhile.
            zone, core = self._homes[cpu]
            zone.cpus += 1
            if len(core) == 1:
                insort(zone.whole, core)
            elif all(other == cpu or other in zone.strays for other in core):
                zone.strays = [other for other in zone.strays if other not in core]
                insort(zone.whole, core)
            else:
                insort(zone.strays, cpu)

    def _give_runs(self, cpus: list[int]) -> None:
        zone, first = self.zones[0], 0
        while first < len(cpus):
            # Along a run of neighbours, a CPU's id less its place in the list stays the same.
            stop = bisect_right(range(len(cpus)), cpus[first] - first, first, key=lambda place: cpus[place] - place)
            at = bisect_left(zone.whole, (cpus[first],))
            zone.whole[at:at] = self._plain_cores[cpus[first] : cpus[stop - 1] + 1]
            first = stop
        zone.cpus += len(cpus)

    def retake(self, pinned: tuple[int, ...], memory: Memory) -> None:
        self._count_memory(memory, -1)
        for cpu in filter(self._homes.__contains__, pinned):
            zone, core = self._homes[cpu]
            if cpu not in zone.strays:
                zone.whole.remove(core)
                zone.strays = sorted([*zone.strays, *core])
            zone.strays.remove(cpu)
            zone.cpus -= 1
