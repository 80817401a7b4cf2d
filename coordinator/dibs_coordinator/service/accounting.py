"""Answers `dibs usage` from the ledger's totals and the tasks that are running."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from operator import add
from typing import Any, get_args

from msgspec import json
from msgspec.structs import astuple

from dibs_coordinator.service import waste
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.tally import Sums, Tally
from dibs_shared.errors import BadInput, Busy, DibsError, TooLarge
from dibs_shared.units import parse_duration
from dibs_shared.usage import MAX_ROWS, Period, UsageQuery, UsageReport, UsageRow

_GPU_SAMPLE_SECONDS = 10
_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(9998, 12, 31)
_PERIODS = {
    "day": "day",
    "week": "date(day, '-6 days', 'weekday 1')",
    "month": "substr(day, 1, 7)",
    "year": "substr(day, 1, 4)",
}
_TOTALS = ", ".join(f"total({name}) AS {name}" for name in Sums.__struct_fields__)
_FROM_JSON = ", ".join(
    f"json_extract(value, '$[{number}]') AS {name}"
    for number, name in enumerate(("day", "user", "queue", *Sums.__struct_fields__))
)


async def keep_accounts(coordinator: Coordinator) -> None:
    while True:
        with suppress(DibsError):  # It has been logged, and is tried again.
            while coordinator.ledger.last_uncounted:
                coordinator.flush()
                with coordinator.changing():
                    coordinator.ledger.catch_up()
                await coordinator.committed()
            if any(usage.gpu_percent is not None for usage in coordinator.cluster.usage.values()):
                cluster = coordinator.present()
                with coordinator.changing():
                    coordinator.ledger.sample_gpus(cluster, _GPU_SAMPLE_SECONDS)
        await asyncio.sleep(_GPU_SAMPLE_SECONDS)


def report(coordinator: Coordinator, query: UsageQuery) -> UsageReport:
    since = _days(query.since, "--since")[0] if query.since else _FIRST_DAY
    until = _days(query.until, "--until")[1] if query.until else _LAST_DAY
    if until < since:
        raise BadInput(f"--since {since} is after --until {until}. Swap them.")
    period, *others = [name for name in get_args(Period) if name in query.by] or [None]
    if others:
        raise BadInput(f"--by: {period} and {others[0]} cannot go together. Give one period.")
    if left := coordinator.ledger.last_uncounted:
        raise Busy(f"Older jobs are still being counted, down from job {left}. Try again in a minute.")
    reader = _Reader(coordinator, query, since, until)
    shares = reader.grouped(("NULL", "user", "queue"), by_month=True)
    keys = _PERIODS.get(period or "", "NULL"), *(name if name in query.by else "NULL" for name in ("user", "queue"))
    groups = shares if keys == ("NULL", "user", "queue") else reader.grouped(keys, period not in ("day", "week"))
    total = Sums(*map(sum, zip(*map(astuple, shares.values()), strict=True)))
    return UsageReport(
        since.isoformat() if query.since else None,
        until.isoformat() if query.until else None,
        [_row(key, groups[key]) for key in sorted(groups, key=lambda key: [part or "" for part in key])],
        _row((None, None, None), total),
        waste.biggest(coordinator, shares, since, until),
    )


def _days(text: str, option: str) -> tuple[date, date]:
    """The first and the last day that the text stands for."""
    plain = {"today": "0", "yesterday": "1d"}.get(text.strip().lower(), text.strip())
    with suppress(ValueError, BadInput):
        if not (match := re.fullmatch(r"([12]\d{3})(?:-(\d\d?)(?:-(\d\d?))?)?", plain)):
            return (day := date.fromtimestamp(time.time() - parse_duration(plain))), day
        first = date(int(match[1]), int(match[2] or 1), int(match[3] or 1))
        if match[3]:
            return first, first
        return first, _next_month(first if match[2] else first.replace(month=12)) - timedelta(1)
    raise BadInput(f"{option}: {text[:40]!r} is not a day. Write it like 2027-03-05, 2027-03, 2027, today or 7d.")


def _next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(31)).replace(day=1)


class _Reader:
    def __init__(self, coordinator: Coordinator, query: UsageQuery, since: date, until: date) -> None:
        cluster, tally = coordinator.present(), Tally()
        for occupancy in cluster.slots.values():
            if (start := occupancy.first.started_at) is not None:
                tally.add_run(occupancy.slot.ask, min(start, cluster.now), cluster.now)
        rows = [(*key, *astuple(sums)) for key, sums in tally.rows(coordinator.book).items()]
        self._values = {"running": json.encode(rows).decode(), "user": query.user, "queue": query.queue}
        self._db, self._first, self._stop = coordinator.store.db, since, until + timedelta(1)

    def _sources(self, by_month: bool) -> Iterator[tuple[str, date, date]]:
        """Where to read, from which day, and up to which."""
        first, stop, daily = self._first, self._stop, "usage WHERE monthly = 0"
        yield f"(SELECT {_FROM_JSON} FROM json_each(:running)) WHERE TRUE", first, stop
        months = _next_month(first - timedelta(1)), stop.replace(day=1)
        if by_month and months[0] < months[1]:
            yield from ((daily, first, months[0]), ("usage WHERE monthly = 1", *months), (daily, months[1], stop))
        else:
            yield daily, first, stop

    def grouped(self, keys: Sequence[str], by_month: bool) -> dict[tuple[Any, ...], Sums]:
        groups: dict[tuple[Any, ...], Sums] = {}
        filters = "".join(f" AND {name} = :{name}" for name in ("user", "queue") if self._values[name] is not None)
        grouping = ", ".join(key for key in keys if key != "NULL") or "NULL"
        for source, first, stop in self._sources(by_month):
            rows = f"{source} AND day >= '{first}' AND day < '{stop}'{filters}"
            if grouping == _PERIODS["week"]:  # Rows lie in the order of their days, which spares a large sort.
                rows = f"(SELECT day, {_TOTALS} FROM {rows} GROUP BY day)"
            query = f"SELECT {', '.join(keys)}, {_TOTALS} FROM {rows} GROUP BY {grouping}"
            for row in self._db.execute(query, self._values):
                key, figures = row[:3], row[3:]
                groups[key] = Sums(*map(add, figures, astuple(groups[key]))) if key in groups else Sums(*figures)
                if len(groups) > MAX_ROWS:
                    raise TooLarge(f"That is over {MAX_ROWS:,} rows. Give --since, or a longer period.")
        return groups


def _row(key: Sequence[str | None], sums: Sums) -> UsageRow:
    period, user, queue = key
    return UsageRow(
        period=period,
        user=user,
        queue=queue,
        jobs=int(sums.jobs),
        tasks=int(sums.tasks),
        cpu_hours=sums.cpus,
        cpu_hours_used=sums.cpus_used,
        cpu_efficiency=sums.cpus_busy / sums.cpus_measured if sums.cpus_measured else None,
        mem_gib_hours=sums.mem,
        mem_efficiency=sums.mem_busy / sums.mem_measured if sums.mem_measured else None,
        gpu_hours=sums.gpus,
        gpu_efficiency=sums.gpus_busy / sums.gpus_measured if sums.gpus_measured else None,
        kwh=sums.kwh,
        grams=sums.grams if sums.kwh_priced else None,
        kwh_unknown_carbon=max(0.0, sums.kwh - sums.kwh_priced),
    )
