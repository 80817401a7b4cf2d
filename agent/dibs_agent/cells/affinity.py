"""Without the right to make cgroups: CPU affinity, and a watch on memory."""

import os
import resource
from contextlib import suppress

from dibs_agent.cells.base import Cell, counters, descendants, read, set_affinity
from dibs_shared.link import Limits

# Linux has not enforced this limit since 2.4, but every descendant inherits it, through setsid and `env -i`
# too. A value of the cell's own therefore marks its processes.
_RLIMIT_LOCKS = 10


class AffinityCell(Cell):
    kernel_limits_memory = False

    @property
    def enforcement(self) -> str:
        return "affinity"

    def limit(self, shepherd: int, limits: Limits, cpus: tuple[int, ...], before: Limits | None) -> None:
        set_affinity(shepherd, cpus)

    @property
    def _mark(self) -> int:
        return int.from_bytes(self.name.encode()[-12:]) % (1 << 61) + (1 << 61)

    def move_in(self) -> None:
        with suppress(ValueError):
            resource.setrlimit(_RLIMIT_LOCKS, (self._mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))

    def strays(self) -> list[int]:
        found = []
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(OSError):
                if resource.prlimit(pid, _RLIMIT_LOCKS)[0] == self._mark and read(f"/proc/{pid}/cmdline"):
                    found.append(pid)  # A zombie has no command line.
        return found

    def memory_used(self, shepherd: int) -> int:
        return self._sum(shepherd, "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")

    def memory_ceiling(self) -> int:
        """Cheap, but counts shared pages once for each process that has them."""
        return self._sum(os.getpid(), "status", b"RssAnon:", b"RssShmem:")

    def _sum(self, shepherd: int, file: str, *names: bytes) -> int:
        kibibytes = 0
        for pid in descendants(shepherd):
            with suppress(OSError):
                kibibytes += counters(read(f"/proc/{pid}/{file}"), *names)
        return kibibytes << 10
