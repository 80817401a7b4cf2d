"""When the node runs short of memory, stops the tasks that reserved none, before the kernel picks any."""

import time
from contextlib import suppress

from dibs_agent.flock import Flock
from dibs_agent.handle import Handle
from dibs_agent.machine.memory import Memory
from dibs_shared.link import Evict
from dibs_shared.units import format_size

# A task can fill memory about this fast, which says how soon to look again.
_BYTES_PER_SECOND = 4 << 30
# Stopping a smaller task would cost its work and free nothing to speak of.
_WORTH_STOPPING = 32 << 20
_GROWTH = 4 << 20


class Pressure:
    def __init__(self, memory: Memory, flock: Flock, node: str) -> None:
        self._memory, self._flock, self._node = memory, flock, node
        self._sizes: dict[Handle, tuple[int, float]] = {}  # Each task's size, and when it last grew.
        self._sized_at = self._stopped_at = 0.0

    def check(self) -> float:
        """Returns the seconds until it should be called again."""
        available, reserve, now = self._memory.available(), self._memory.reserve, time.monotonic()
        # Sizing every task is dear, so it is done only as memory runs low.
        if available < reserve or (
            available < self._memory.total // 2 and now > self._sized_at + 0.02 * len(self._sizes)
        ):
            self._size_tasks(now)
        if available < reserve and now > self._stopped_at + 0.25:  # The last victim's memory takes a moment.
            self._stop_one(available, now)
        return min(2.0, max(0.02, (available - reserve) / _BYTES_PER_SECOND))

    def _size_tasks(self, now: float) -> None:
        before, self._sizes, self._sized_at = self._sizes, {}, now
        for handle in self._flock.by_slot.values():
            if handle.limits and not handle.limits.mem:
                with suppress(OSError):
                    size = handle.cell.memory_used(handle.pid)
                    last = before.get(handle)
                    self._sizes[handle] = (
                        (size, now) if not last or size > last[0] + _GROWTH else (min(size, last[0]), last[1])
                    )

    def _stop_one(self, available: int, now: float) -> None:
        ranked = [
            (handle.limits.idle, grew_at, size, handle.slot)
            for handle, (size, grew_at) in self._sizes.items()
            if handle.limits and handle.slot and handle.status and handle.status.running and size >= _WORTH_STOPPING
        ]
        if ranked:
            _, _, size, slot = max(ranked)
            handle, self._stopped_at = self._flock.by_slot[slot], now
            message = (
                f"Node {self._node} ran short of memory ({format_size(available)} was left), and the task held "
                f"{format_size(size)} that it had not reserved. Reserve it with --mem."
            )
            assert handle.status and handle.status.running
            self._flock.tell(handle, Evict(slot, *handle.status.running, "oom", message))
