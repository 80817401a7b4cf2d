"""Measures the node and its tasks, and tells only what has changed."""

import os
import random
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from dibs_agent.cells.base import descendants, read
from dibs_agent.handle import Handle
from dibs_agent.layout import DISK_RESERVE
from dibs_agent.machine import topology
from dibs_agent.machine.offer import Offer
from dibs_shared.link import GANG_PORTS, GpuUsage, Measured, TaskUsage, Usage

_PORTS_OFFERED = 32
_TICKS = os.sysconf("SC_CLK_TCK")


def _rounded(size: int) -> int:
    """Up, to about a hundredth."""
    step = 1 << max(20, size.bit_length() - 8)
    return -(-max(0, size) // step) * step


def _cpu_seconds(pids: list[int]) -> float:
    """Of these processes and of all that they have reaped. The first, the shepherd, counts only the latter."""
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            ticks += sum(
                map(int, read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[13 if pid == pids[0] else 11 : 15])
            )
    return ticks / _TICKS


class Meter:
    def __init__(self, root: Path, offer: Offer) -> None:
        self._root, self._offer = root, offer
        self._at, self._cpu_times = time.monotonic(), _busy_ticks()
        self._cpu_seconds: dict[int, float] = {}  # By shepherd.
        self._tasks: dict[int, TaskUsage] = {}
        self._outside = 0
        self.usage: Usage | None = None

    def forget(self) -> None:
        """The next measurement tells everything."""
        self._tasks = {}

    def measure(self, handles: Mapping[Handle, None], by_slot: Mapping[int, Handle]) -> Measured:
        now, offer = time.monotonic(), self._offer
        elapsed, self._at = max(now - self._at, 0.5), now
        trees = {
            handle.pid: [handle.pid, *descendants(handle.pid)] for handle in handles if handle.connection and handle.pid
        }
        before, self._cpu_seconds = self._cpu_seconds, {pid: _cpu_seconds(tree) for pid, tree in trees.items()}
        rates = {pid: max(0, seconds - before.get(pid, 0)) / elapsed for pid, seconds in self._cpu_seconds.items()}
        slots = {pid: slot for slot, handle in by_slot.items() for pid in trees.get(handle.pid, ())}
        given = {uuid for handle in by_slot.values() if handle.limits for uuid in handle.limits.gpus}
        gpus, gpu_mem = offer.gpus.measure(slots, given)

        tasks = {}
        for slot, handle in by_slot.items():
            if handle.limits and handle.pid in trees:
                with suppress(OSError):
                    millicpus = min(round(rates[handle.pid] * 20) * 50, 1000 * len(handle.cpus or offer.hardware.cpus))
                    mem, disk = (
                        _rounded(handle.cell.memory_used(handle.pid)),
                        handle.status.disk if handle.status else 0,
                    )
                    percent = _gpu_percent([gpus[uuid] for uuid in handle.limits.gpus if uuid in gpus])
                    tasks[slot] = TaskUsage(millicpus, mem, _rounded(disk), percent, _rounded(gpu_mem.get(slot, 0)))
        changed = {slot: usage for slot, usage in tasks.items() if self._tasks.get(slot) != usage}
        last, self._tasks = self.usage, tasks
        self.usage = self._node(gpus, elapsed, sum(rates.values()))
        return Measured(
            None if self.usage == last else self.usage, changed, offer.hardware if offer.refresh() else None
        )

    def _node(self, gpus: dict[str, GpuUsage], elapsed: float, used_by_tasks: float) -> Usage:
        offer, before, self._cpu_times = self._offer, self._cpu_times, _busy_ticks()
        busy = [(self._cpu_times.get(cpu, 0) - before.get(cpu, 0)) / _TICKS / elapsed for cpu in offer.hardware.cpus]
        percent = [max(0, min(100, round(10 * part) * 10)) for part in busy]
        # It must last two measurements, so that a passing burst does not steer placement.
        outside, self._outside = self._outside, max(0, round(2 * (sum(busy) - used_by_tasks) - 0.4) * 500)
        numa_used = {}
        for node in offer.hardware.numa:
            if sizes := topology.memory_of(topology.SYSFS / f"node/node{node.id}"):
                numa_used[node.id] = _rounded(sizes["MemUsed"] - sizes["Active(file)"] - sizes["Inactive(file)"])
        available, free = offer.memory.available(), psutil.disk_usage(str(self._root)).free
        return Usage(
            _rounded(available),
            _rounded(free),
            disk_full=free < DISK_RESERVE,
            mem_short=available < offer.memory.reserve,
            ports=_free_ports(self.usage.ports if self.usage else ()),
            cpu_percent=tuple(percent),
            outside_millicpus=min(outside, self._outside),
            numa_used=numa_used,
            gpus=gpus,
        )


def _gpu_percent(cards: list[GpuUsage]) -> int | None:
    known = [card.percent for card in cards if card.percent >= 0]
    return -(-sum(known) // len(known)) if known else None


def _busy_ticks() -> dict[int, int]:
    """By CPU id. psutil gives a list, which loses the ids where some CPUs are offline."""
    rows = [line.split() for line in read("/proc/stat").splitlines()[1:] if line.startswith(b"cpu")]
    return {int(row[0][3:]): sum(map(int, row[1:4] + row[6:8])) for row in rows}


def _free_ports(offered: tuple[int, ...]) -> tuple[int, ...]:
    ports: list[int] = []
    for port in (*offered, *random.sample(GANG_PORTS, 2 * _PORTS_OFFERED)):
        if len(ports) < _PORTS_OFFERED and port not in ports:
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("", port))  # It never listens.
                ports.append(port)
    return tuple(ports)
