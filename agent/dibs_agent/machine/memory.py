"""How much memory there is: the machine's, or less inside a container."""

import os
from contextlib import suppress

import psutil

from dibs_agent.cells.base import counters, read
from dibs_agent.cells.discovery import own_cgroups


class Memory:
    def __init__(self) -> None:
        self.total: int = psutil.virtual_memory().total
        self._cgroup: str | None = None  # The one with the tightest limit, at or above the agent's.
        own = own_cgroups()
        self._is_v1, folder = "memory" in own, own.get("memory") or own.get("", "/")
        while folder.startswith("/sys/fs/cgroup"):
            with suppress(OSError, ValueError):
                limit = int(read(f"{folder}/memory.{'limit_in_bytes' if self._is_v1 else 'max'}"))
                if limit < self.total:
                    self.total, self._cgroup = limit, folder
            folder = os.path.dirname(folder)
        # Below this the kernel is about to choose a victim itself.
        self.reserve = min(max(self.total // 40, 64 << 20), 1 << 30, self.total // 4)

    def available(self) -> int:
        """File cache, active or not, counts as free."""
        available: int = psutil.virtual_memory().available
        if self._cgroup:
            prefix, usage = (b"total_", "usage_in_bytes") if self._is_v1 else (b"", "current")
            cache = counters(read(f"{self._cgroup}/memory.stat"), prefix + b"active_file", prefix + b"inactive_file")
            available = min(available, self.total - int(read(f"{self._cgroup}/memory.{usage}")) + cache)
        return max(0, available)
