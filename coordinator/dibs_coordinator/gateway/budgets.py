"""What one user may take of the coordinator, so that a flood from one leaves it to the others."""

import asyncio
import time
from collections.abc import Awaitable, Generator
from typing import Any, Generic, TypeVar

from dibs_shared.errors import Busy

MAX_CONNECTIONS = 1024
SHARE_OF_TIME = 0.5
BURST_SECONDS = 2.0
Result = TypeVar("Result")


class Budget:
    def __init__(self) -> None:
        self.connections = 0
        self.big_bodies = asyncio.Lock()  # One at a time is in memory.
        self._seconds, self._at = BURST_SECONDS, time.monotonic()

    def connect(self) -> None:
        if self.connections >= MAX_CONNECTIONS:
            raise Busy(f"You have {MAX_CONNECTIONS:,} connections open, which is the limit. Close some.")
        self.connections += 1

    def disconnect(self) -> None:
        self.connections -= 1

    def check(self) -> None:
        now = time.monotonic()
        self._seconds, self._at = min(BURST_SECONDS, self._seconds + SHARE_OF_TIME * (now - self._at)), now
        if self._seconds < 0:
            raise Busy(
                f"Your requests have taken over {SHARE_OF_TIME:.0%} of the coordinator's time, which is the limit. "
                f"Try again in {0.1 - self._seconds / SHARE_OF_TIME:.1f} s, and submit many jobs at once."
            )

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds


class Metered(Generic[Result]):
    """Awaits some work, and charges the time for which it holds the event loop, not that for which it waits."""

    def __init__(self, work: Awaitable[Result], budget: Budget) -> None:
        self._steps, self._budget = work.__await__(), budget

    def __await__(self) -> Generator[Any, None, Result]:
        error: BaseException | None = None
        while True:
            began = time.thread_time()
            try:
                waiting_for = self._steps.throw(error) if error else self._steps.send(None)
            except StopIteration as end:
                result: Result = end.value
                return result
            finally:
                self._budget.spend(time.thread_time() - began)
            try:
                error = None
                yield waiting_for
            except BaseException as thrown:
                error = thrown
