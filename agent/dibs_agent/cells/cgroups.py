"""Cells made of cgroups. The shepherd is inside only for the spawn, so it neither counts against the
task's memory nor dies with it."""

import errno
import os
from contextlib import suppress
from typing import ClassVar

from dibs_agent.cells.base import Cell, counters, read, set_affinity, write
from dibs_shared.link import Limits

_PERIOD_US = 100_000
_TOLERATED_SHMEM = 1 << 20


class _CgroupCell(Cell):
    kernel_limits_memory = True
    _kills_file: ClassVar[str]
    _used: ClassVar[tuple[bytes, ...]]

    def folders(self) -> list[str]:
        """The memory controller's comes first."""
        raise NotImplementedError

    def create(self) -> None:
        for folder in self.folders():
            os.makedirs(folder, exist_ok=True)

    def strays(self) -> list[int]:
        pids: list[int] = []
        for folder, _, _ in os.walk(self.folders()[0]):
            with suppress(FileNotFoundError):
                pids += map(int, read(f"{folder}/cgroup.procs").split())
        return pids

    def remove(self) -> None:
        for top in self.folders():
            for folder, _, _ in os.walk(top, topdown=False):
                os.rmdir(folder)

    def _open(self, inside: list[str], outside: list[str]) -> None:
        self._inside = [os.open(path, os.O_WRONLY) for path in inside]
        self._outside = [os.open(path, os.O_WRONLY) for path in outside]
        self._kills = os.open(f"{self.folders()[0]}/{self._kills_file}", os.O_RDONLY)

    def enter(self) -> None:
        for handle in self._inside:
            os.write(handle, b"0")

    def leave(self) -> None:
        for handle in self._outside:
            os.write(handle, b"0")

    def memory_kills(self) -> int:
        return counters(os.pread(self._kills, 4096, 0), b"oom_kill")

    def memory_used(self, shepherd: int) -> int:
        return counters(read(f"{self.folders()[0]}/memory.stat"), *self._used)

    def holds_files_in_memory(self) -> bool:
        return counters(read(f"{self.folders()[0]}/memory.stat"), b"shmem") > _TOLERATED_SHMEM


def _quota_us(limits: Limits) -> int | None:
    return None if limits.pinned or not limits.millicpus else limits.millicpus * _PERIOD_US // 1000


def _mems(limits: Limits) -> str:
    return ",".join(str(id) for id, _ in limits.numa)


def _cpu_terms(limits: Limits) -> tuple[int | None, int]:
    """Its quota, and its weight in thousandths of a CPU."""
    return _quota_us(limits), 0 if limits.idle else limits.millicpus


class V1Cell(_CgroupCell):
    """Each field is the folder, in that controller's tree, that the cell is made in."""

    memory: str
    cpuset: str
    cpu: str

    _kills_file = "memory.oom_control"
    _used = (b"total_rss", b"total_shmem")

    @property
    def enforcement(self) -> str:
        return "cgroup-v1"

    def folders(self) -> list[str]:
        return [f"{parent}/{self.name}" for parent in (self.memory, self.cpuset, self.cpu)]

    def create(self) -> None:
        super().create()
        for setting in ("cpuset.cpus", "cpuset.mems"):
            write(f"{self.cpuset}/{self.name}/{setting}", read(f"{self.cpuset}/{setting}").decode())

    def limit(self, shepherd: int, limits: Limits, cpus: tuple[int, ...], before: Limits | None) -> None:
        memory, cpuset, cpu = self.folders()
        write(f"{cpuset}/cpuset.cpus", ",".join(map(str, cpus)))
        if before is None or _mems(before) != _mems(limits):
            write(f"{cpuset}/cpuset.mems", _mems(limits) or read(f"{self.cpuset}/cpuset.mems").decode())
        if before is None or _cpu_terms(before) != _cpu_terms(limits):
            try:
                write(f"{cpu}/cpu.cfs_quota_us", _quota_us(limits) or -1)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                write(f"{cpu}/cpu.cfs_quota_us", -1)  # v1 refuses more than a container's own quota, which then holds.
            write(f"{cpu}/cpu.shares", max(2, _cpu_terms(limits)[1] * 1024 // 1000))
        if before is None or before.mem != limits.mem:
            # The limit with swap may never be below the one without. Not every kernel counts swap.
            with suppress(FileNotFoundError):
                write(f"{memory}/memory.memsw.limit_in_bytes", -1)
            write(f"{memory}/memory.limit_in_bytes", limits.mem or -1)
            with suppress(FileNotFoundError):
                write(f"{memory}/memory.memsw.limit_in_bytes", limits.mem or -1)

    def move_in(self) -> None:
        # Moving only the calling thread, through `tasks`, spares the kernel a global lock.
        memory, cpuset, cpu = self.folders()
        write(f"{cpuset}/tasks", 0)
        self._open([f"{memory}/tasks", f"{cpu}/tasks"], [f"{self.memory}/tasks", f"{self.cpu}/tasks"])


class V2Cell(_CgroupCell):
    parent: str
    home: str  # Where the shepherd lives.
    has_cpuset: bool  # systemd does not hand that controller to users unless it is told to.

    _kills_file = "memory.events"
    _used = (b"anon", b"shmem")

    @property
    def enforcement(self) -> str:
        return "cgroup-v2" if self.has_cpuset else "cgroup-v2+affinity"

    def folders(self) -> list[str]:
        return [f"{self.parent}/{self.name}"]

    def limit(self, shepherd: int, limits: Limits, cpus: tuple[int, ...], before: Limits | None) -> None:
        (folder,) = self.folders()
        if self.has_cpuset:
            write(f"{folder}/cpuset.cpus", ",".join(map(str, cpus)))
        else:
            set_affinity(shepherd, cpus)
        if self.has_cpuset and (before is None or _mems(before) != _mems(limits)):
            write(f"{folder}/cpuset.mems", _mems(limits) or read(f"{self.parent}/cpuset.mems.effective").decode())
        if before is None or _cpu_terms(before) != _cpu_terms(limits):
            write(f"{folder}/cpu.max", f"{_quota_us(limits) or 'max'} {_PERIOD_US}")
            write(f"{folder}/cpu.weight", min(10_000, max(1, _cpu_terms(limits)[1] // 10)))
        if before is None or before.mem != limits.mem:
            write(f"{folder}/memory.max", limits.mem or "max")
            with suppress(FileNotFoundError):
                write(f"{folder}/memory.swap.max", 0 if limits.mem else "max")

    def move_in(self) -> None:
        self._open([f"{self.folders()[0]}/cgroup.procs"], [f"{self.home}/cgroup.procs"])
        self.leave()
