"""Turns runs of tasks into sums for each day, user and queue. Days are those of the coordinator's time zone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from msgspec import Struct

from dibs_coordinator.core.model import Ask, Attempt
from dibs_coordinator.planner.reading import amounts_of
from dibs_coordinator.service.book import Book
from dibs_shared.api import State
from dibs_shared.carbon import LOCAL, Series

# Every time zone's midnight is at a multiple of this.
_QUARTER_SECONDS = 900
_GIB = 1 << 30


class Sums(Struct, gc=False):
    """The columns of the store's `usage`, in hours. Busy hours are the used part of the measured ones."""

    jobs: float = 0
    tasks: float = 0
    cpus: float = 0
    cpus_measured: float = 0
    cpus_busy: float = 0
    cpus_used: float = 0  # Also by tasks that reserved none.
    cpus_failed: float = 0
    mem: float = 0
    mem_measured: float = 0
    mem_busy: float = 0
    gpus: float = 0
    gpus_measured: float = 0
    gpus_busy: float = 0
    gpus_failed: float = 0
    kwh: float = 0
    kwh_priced: float = 0  # The part for which the grid's intensity is known.
    grams: float = 0


class _Runs(Struct, gc=False):
    """Alike, and begun and ended in the same quarters of an hour. In seconds."""

    start: float
    stop: float
    ended: int = 0
    wall: float = 0
    failed: float = 0
    with_cpu: float = 0
    cpu: float = 0
    with_mem: float = 0
    peak_bytes: float = 0


class Tally:
    def __init__(self) -> None:
        self.sums: defaultdict[tuple[str, str, str], Sums] = defaultdict(Sums)
        self._runs: dict[tuple[Ask, float, float], _Runs] = {}

    def at(self, moment: float, ask: Ask) -> Sums:
        return self.sums[day_of(moment), ask.user, ask.queue]

    def add_run(self, ask: Ask, start: float, stop: float) -> _Runs:
        key = ask, start // _QUARTER_SECONDS, stop // _QUARTER_SECONDS
        if (runs := self._runs.get(key)) is None:
            runs = self._runs[key] = _Runs(start, stop)
        runs.wall += stop - start
        if start < runs.start:
            runs.start = start
        if stop > runs.stop:
            runs.stop = stop
        return runs

    def add_attempts(self, attempts: Iterable[tuple[Attempt, Ask]]) -> None:
        for attempt, ask in attempts:
            if (start := attempt.started_at) is None or attempt.ended_at < start:
                continue
            runs, wall = self.add_run(ask, start, attempt.ended_at), attempt.ended_at - start
            runs.ended += 1
            if attempt.state == State.FAILED:
                runs.failed += wall
            if attempt.cpu_seconds is not None:
                runs.with_cpu += wall
                runs.cpu += attempt.cpu_seconds
            if attempt.peak_mem:
                runs.with_mem += wall
                runs.peak_bytes += wall * attempt.peak_mem

    def rows(self, book: Book) -> dict[tuple[str, str, str], Sums]:
        here, grid, every = book.clusters[LOCAL], None, self._runs.values()
        if here.has_source and every:
            grid = book.intensity(LOCAL, min(runs.start for runs in every), max(runs.stop for runs in every) + 1)
        for (ask, _, _), runs in self._runs.items():
            kilowatts = 0 if ask.shape.inside else here.power.kilowatts(amounts_of(ask.shape))
            self.at(runs.stop, ask).tasks += runs.ended
            for start, stop in _by_day(runs.start, runs.stop):
                self._spread(ask, runs, start, stop, kilowatts, grid)
        self._runs = {}
        return self.sums

    def _spread(self, ask: Ask, runs: _Runs, start: float, stop: float, kilowatts: float, grid: Series | None) -> None:
        """Adds the part of the runs that lies between these moments of one day."""
        sums, (cpus, mem, gpus) = self.at(start, ask), amounts_of(ask.shape)
        to_hours = (stop - start) / (runs.stop - runs.start) / 3600
        hours, failed = runs.wall * to_hours, runs.failed * to_hours
        sums.cpus += cpus * hours
        sums.cpus_measured += cpus * runs.with_cpu * to_hours
        sums.cpus_busy += min(runs.cpu, cpus * runs.with_cpu) * to_hours
        sums.cpus_used += runs.cpu * to_hours
        sums.cpus_failed += cpus * failed
        sums.mem += mem * hours
        sums.mem_measured += mem * runs.with_mem * to_hours
        sums.mem_busy += min(runs.peak_bytes / _GIB, mem * runs.with_mem) * to_hours
        sums.gpus += gpus * hours
        sums.gpus_failed += gpus * failed
        sums.kwh += kilowatts * hours
        if grid and (intensity := grid.mean(start, stop)) is not None:
            sums.kwh_priced += kilowatts * hours
            sums.grams += kilowatts * hours * intensity


@lru_cache(maxsize=1024)
def _day_around(quarter: float) -> tuple[str, float]:
    """Its name and its end."""
    day = date.fromtimestamp(quarter * _QUARTER_SECONDS)
    return day.isoformat(), datetime.combine(day + timedelta(1), time()).timestamp()


def day_of(moment: float) -> str:
    return _day_around(moment // _QUARTER_SECONDS)[0]


def _by_day(start: float, stop: float) -> Iterator[tuple[float, float]]:
    while start < stop:
        midnight = max(_day_around(start // _QUARTER_SECONDS)[1], start + 1e-3)
        yield start, min(stop, midnight)
        start = midnight
