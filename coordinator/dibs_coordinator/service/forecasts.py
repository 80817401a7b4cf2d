"""Asks the two forecast services, for the clusters that have been given a zone and for no others."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp
from msgspec import DecodeError, Struct, field, json

from dibs_coordinator.planner.problem import DAY, HORIZON_SECONDS
from dibs_coordinator.service.book import Known
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared.carbon import MAX_GRAMS_PER_KWH, Grid, Series
from dibs_shared.errors import DibsError, Unreachable

log = logging.getLogger(__name__)
_FRESH_SECONDS, _RETRY_SECONDS, _STALE_SECONDS = 1800, 300, 6 * 3600
_ELECTRICITY_MAPS, _BRITISH = "https://api.electricitymaps.com/v3", "https://api.carbonintensity.org.uk"
_ANSWER_SECONDS, _MAX_BYTES = 30, 4 << 20


class _Point(Struct, rename="camel"):
    at: datetime = field(name="datetime")  # From Python 3.14, a field would hide the type of its name.
    carbon_intensity: float | None = None


class _Forecast(Struct):
    forecast: list[_Point]


class _Intensity(Struct):
    forecast: float | None = None
    actual: float | None = None


class _HalfHour(Struct):
    start: str = field(name="from")
    intensity: _Intensity


class _Region(Struct):
    data: list[_HalfHour]


class _British(Struct):
    data: list[_HalfHour] | _Region


def service_of(grid: Grid) -> str:
    return "the Carbon Intensity API" if grid.is_british else "Electricity Maps"


def _urls(grid: Grid, now: float) -> list[str]:
    """The best first."""
    if not grid.is_british:
        # Else a zone that it does not know is taken for that of the caller's address.
        query = f"zone={grid.zone}&disableCallerLookup=true"
        url = f"{(grid.api_url or _ELECTRICITY_MAPS).rstrip('/')}/carbon-intensity/forecast?{query}"
        # It gives one day unless asked for more, and refuses more than the key's plan has.
        return [f"{url}&horizonHours=72", f"{url}&horizonHours=48", url]
    # On the half hour itself it would answer with the one before.
    start, region = datetime.fromtimestamp(now // 1800 * 1800 + 60, UTC), (grid.zone or "").partition(":")[2]
    path = f"/intensity/{start:%Y-%m-%dT%H:%MZ}/fw48h"
    if region:
        path = f"/regional{path}/{'regionid' if region.isdecimal() else 'postcode'}/{region}"
    return [(grid.api_url or _BRITISH).rstrip("/") + path]


def read_reply(grid: Grid, body: bytes) -> Series:
    """Raises ValueError if it holds no forecast."""
    if grid.is_british:
        data = json.decode(body, type=_British).data
        points = [
            (
                datetime.fromisoformat(one.start),
                one.intensity.forecast if one.intensity.actual is None else one.intensity.actual,
            )
            for one in (data.data if isinstance(data, _Region) else data)
        ]
    else:
        points = [(one.at, one.carbon_intensity) for one in json.decode(body, type=_Forecast).forecast]
    series = Series.of(
        (at.replace(tzinfo=at.tzinfo or UTC).timestamp(), grams)
        for at, grams in points
        if grams is not None and 0 <= grams <= MAX_GRAMS_PER_KWH
    )
    if not series.times:
        raise ValueError("it has no values")
    return series


def _complaint(body: bytes) -> str:
    said: object = body.decode(errors="replace")
    with suppress(DecodeError, RecursionError):
        said = json.decode(body)
    while isinstance(said, dict):
        said = said.get("message") or said.get("error") or ""
    return " ".join(str(said).split())[:200]


async def _get(grid: Grid, url: str) -> tuple[int, bytes]:
    headers, body = {"auth-token": grid.api_key} if grid.api_key and not grid.is_british else {}, b""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS), trust_env=True) as http,
            http.get(url, headers=headers, allow_redirects=False) as response,  # A redirect would carry the key along.
        ):
            while len(body) < _MAX_BYTES and (chunk := await response.content.readany()):
                body += chunk
    except (aiohttp.ClientError, OSError) as error:
        raise Unreachable(f"{service_of(grid)} does not answer: {str(error) or 'it takes too long'}") from None
    return response.status, body


async def fetch(grid: Grid, now: float) -> Series:
    for url in _urls(grid, now):
        status, body = await _get(grid, url)
        if status not in (400, 401, 403):
            break
    if status == 200:
        with suppress(ValueError, DecodeError, RecursionError):
            return read_reply(grid, body)
    said = _complaint(body).replace(grid.api_key or "\0", "...").rstrip(".") or "no forecast"
    needs_key = status in (401, 403) and not grid.is_british
    raise Unreachable(
        f"{service_of(grid)} answered {status}: {said}" + ". Check --api-key; forecasts need a paid plan" * needs_key
    )


class Forecasts:
    """Keeps them fresh in the store."""

    def __init__(self, coordinator: Coordinator, on_news: Callable[[], None]) -> None:
        self._coordinator, self._on_news = coordinator, on_news
        self._asked_at: dict[str, float] = {}
        self.failures: dict[str, str] = {}

    def of(self, known: Known, now: float) -> tuple[Series | None, bool]:
        """With whether it is stale."""
        if not known.has_source:
            return None, False
        series = self._coordinator.book.intensity(known.name, now - DAY, now + HORIZON_SECONDS + DAY)
        is_old = bool(known.grid.zone) and known.fetched_at < now - _STALE_SECONDS
        return series, is_old or series.known_until(now) <= now

    async def refresh(self, name: str) -> None:
        coordinator, grid = self._coordinator, self._coordinator.book.clusters[name].grid
        self._asked_at[name] = time.time()
        try:
            series = await fetch(grid, time.time()) if grid.zone else None
        except DibsError as error:
            self.failures[name] = str(error)
            log.warning("No forecast for cluster %s: %s", name, error)
            return
        self.failures.pop(name, None)
        if series and (known := coordinator.book.clusters.get(name)) and known.grid == grid:
            with coordinator.changing():
                known.fetched_at = time.time()
                coordinator.book.save_cluster(known)
                coordinator.book.add_intensity(name, series)
            self._on_news()

    async def keep_fresh(self) -> None:
        while True:
            for name in list(self._coordinator.book.clusters):
                if (known := self._coordinator.book.clusters.get(name)) and known.grid.zone:
                    due_at = max(known.fetched_at + _FRESH_SECONDS, self._asked_at.get(name, 0) + _RETRY_SECONDS)
                    if due_at < time.time():
                        with suppress(DibsError):  # The store is failing, which has been logged.
                            await self.refresh(name)
            await asyncio.sleep(60)
