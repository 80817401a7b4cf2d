"""Without the right to make cgroups: CPU affinity, and a watch on memory."""

import os
from contextlib import suppress

from dibs_agent.cells.base import MARKER, Cell, counters, descendants, read
from dibs_shared.link import Limits


class AffinityCell(Cell):
    enforcement = "affinity"
    kernel_limits_memory = False

    def limit(self, shepherd: int, limits: Limits, cpus: tuple[int, ...], before: Limits | None) -> None:
        os.sched_setaffinity(shepherd, cpus)
        for pid in descendants(shepherd):
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with suppress(OSError):
                        os.sched_setaffinity(int(thread), cpus)

    def strays(self) -> list[int]:
        mark, found = b"%s=%s\0" % (MARKER, self.name.encode()), []
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(OSError):
                if mark in read(f"/proc/{pid}/environ"):
                    found += [pid, *descendants(pid)]
        return found

    def memory_used(self) -> int:
        return self._sum("smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")

    def memory_ceiling(self) -> int:
        """Cheap, but counts shared pages once for each process that has them."""
        return self._sum("status", b"RssAnon:", b"RssShmem:")

    def _sum(self, file: str, *names: bytes) -> int:
        kibibytes = 0
        for pid in descendants(os.getpid()):
            with suppress(OSError):
                kibibytes += counters(read(f"/proc/{pid}/{file}"), *names)
        return kibibytes << 10
