"""Keeps the page from taking the scheduler's time: long work pauses, and answers are shared."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

from aiohttp import web

from dibs_coordinator.gateway.budgets import Budget, Metered

_SLICE_SECONDS = 0.002
_FRESH_SECONDS, _STALEST_SECONDS = 1.0, 15.0
_SHARE_OF_TIME = 0.01  # For any one answer, however many pages show it.
_MAX_ANSWERS = 256


class Pacer:
    """For one piece of long work."""

    def __init__(self) -> None:
        self._before, self._since = 0.0, time.perf_counter()

    @property
    def seconds(self) -> float:
        """Of work, without the pauses."""
        return self._before + time.perf_counter() - self._since

    def is_due(self) -> bool:
        return time.perf_counter() - self._since > _SLICE_SECONDS

    async def pause(self) -> None:
        self._before = self.seconds
        await asyncio.sleep(0)
        self._since = time.perf_counter()


class _Stopwatch(Budget):
    seconds = 0.0

    def spend(self, seconds: float) -> None:
        self.seconds += seconds


class _Kept(NamedTuple):
    until: float
    body: object
    content_type: str


class Answers:
    """The dearer an answer was, the longer it serves. `Cache-Control: no-cache` asks for a new one."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}

    async def get(self, request: web.Request, user: str, make: Callable[[], Awaitable[web.Response]]) -> web.Response:
        headers = request.headers
        key = request.path_qs, user, headers.get("Accept"), headers.get("Content-Type")
        kept = self._kept.get(key)
        if kept is None or kept.until < time.monotonic() or headers.get("Cache-Control") == "no-cache":
            made = await Metered(make(), watch := _Stopwatch())
            life = min(_STALEST_SECONDS, max(_FRESH_SECONDS, watch.seconds / _SHARE_OF_TIME))
            self._kept.pop(key, None)
            kept = self._kept[key] = _Kept(time.monotonic() + life, made.body, made.content_type)
            if len(self._kept) > _MAX_ANSWERS:
                del self._kept[next(iter(self._kept))]
        return web.Response(body=kept.body, content_type=kept.content_type, headers={"Cache-Control": "no-store"})
