"""From wishes and sites to the solver's problem, and from its answer to steps. docs/carbon.md tells the rules."""

import math
from collections import defaultdict, deque
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dibs_coordinator.planner import solving
from dibs_coordinator.planner.menu import Menu
from dibs_coordinator.planner.model import Site, Step, Wish
from dibs_coordinator.planner.problem import SLOT_SECONDS, Bools, Choices, Floats, Jobs, Problem
from dibs_shared.carbon import LOCAL, Load, Power, Series

DAY = 86400
PERIOD_SECONDS = 300
HORIZON_SECONDS = 3 * DAY
# Part of the time that a job has to spare is added to the margin, and more where ordinary work may be in its way.
_SPARE_KEPT, _SPARE_KEPT_IF_BUSY = 0.03, 0.5
# Room is kept for less than is expected, since what does not come is certain to be lost.
_EXPECTED_PART = 0.6
_LIKELY = np.array([0.125, 0.375, 0.625, 0.875])
_RUNS_REMEMBERED, _RUNS_NEEDED = 100, 5
_ARRIVALS_REMEMBERED, _DAYS_REMEMBERED, _EXPECTED = 5000, 7, 40
Answer = tuple[Choices, Bools]


class Draft(NamedTuple):
    now: float
    sites: list[Site]
    steps: dict[int, Step]  # Of the jobs that do not wait.
    wishes: list[Wish]  # The others, in the order of the problem's rows.
    problem: Problem


class _Shaped(NamedTuple):
    """A job as one block: an array runs in waves."""

    demand: Floats
    seconds: float
    likely: Floats


class Planner:
    """It learns what a day brings, and how much of their limits jobs use. After a restart it learns afresh."""

    def __init__(self) -> None:
        self._arrivals, self._seen = deque[Wish](maxlen=_ARRIVALS_REMEMBERED), set[int]()
        self._parts_used: defaultdict[str | None, deque[float]] = defaultdict(lambda: deque(maxlen=_RUNS_REMEMBERED))
        self._ordinary: defaultdict[str, dict[int, Floats]] = defaultdict(dict)  # By site and half hour.

    def learn(self, user: str, seconds: float, limit: float) -> None:
        for whose in (user, None):
            self._parts_used[whose].append(min(1, seconds / limit))

    def observe(self, site: str, load: Load, now: float) -> None:
        seen, slot = self._ordinary[site], int(now // SLOT_SECONDS)
        used = np.sum([(0, 0, 0), *(amounts for _, amounts in load.ordinary)], axis=0)
        seen[slot] = np.maximum(seen.get(slot, 0), used)
        while next(iter(seen)) < slot - DAY // SLOT_SECONDS:
            del seen[next(iter(seen))]

    def _shape(self, wish: Wish, sites: list[Site], stop_seconds: float, quantiles: dict[object, Floats]) -> _Shaped:
        room = max(site.load.room_for(wish.each) for site in sites if site.name in wish.sites)
        each, width = np.array(wish.each), max(wish.least, min(wish.most, room))
        whole = wish.limit * math.ceil(wish.tasks / width)
        if (key := (wish.user, wish.done and wish.job)) not in quantiles:
            own = self._parts_used[wish.user]
            parts = [
                part
                for part in (own if len(own) >= _RUNS_NEEDED else self._parts_used[None])
                if part * whole > wish.done
            ]
            quantiles[key] = np.quantile(parts, _LIKELY) if len(parts) >= _RUNS_NEEDED else np.ones(len(_LIKELY))
        left = max(whole - wish.done, min(whole, stop_seconds), 1)
        return _Shaped(each * width, left, np.clip(quantiles[key] * whole - wish.done, 1, left))

    def draft(self, now: float, wishes: list[Wish], sites: list[Site], margin: float, stop_seconds: float) -> Draft:
        stale = {site.name for site in sites if site.is_stale}
        known = {
            site.name: site.forecast.known_until(now) - now for site in sites if site.forecast and not site.is_stale
        }
        patient = [one for one in wishes if one.due_at and stale.isdisjoint(one.sites) and known.keys() & one.sites]
        eager = sorted({*wishes} - {*patient})
        self._note_arrivals(now, patient)
        last_due = min(HORIZON_SECONDS, max((one.due_at or 0 for one in patient), default=now) - now)
        expected, stands_for = self._expected(now, last_due, {site.name for site in sites})

        quantiles: dict[object, Floats] = {}
        everyone = [*eager, *patient, *expected]
        shapes = [self._shape(wish, sites, stop_seconds, quantiles) for wish in everyone]
        is_expected = np.arange(len(everyone)) >= len(eager) + len(patient)
        demand, seconds, likely = (np.array(column, float) for column in zip(*shapes, strict=True))
        demand[is_expected] *= stands_for[:, None]
        seconds[is_expected] = likely[is_expected].mean(axis=1)
        submitted = np.array([one.submitted_at for one in everyone]) - now
        due = np.array([math.inf if one.due_at is None else one.due_at for one in everyone]) - now
        spare = np.nan_to_num(due - submitted - np.array([one.limit for one in everyone]), posinf=0)
        busy = {site.name: self._busy_part(site) for site in sites}
        kept = np.array(
            [
                _SPARE_KEPT + _SPARE_KEPT_IF_BUSY * min(map(busy.__getitem__, busy.keys() & one.sites))
                for one in everyone
            ]
        )
        latest_end = due - margin - kept * np.maximum(spare, 0)
        reach = np.array([max((known.get(name, 0) for name in one.sites), default=0) for one in everyone])
        latest_start = np.minimum(np.minimum(reach, HORIZON_SECONDS) - 1, latest_end - seconds)
        jobs = Jobs(
            demand,
            np.array(
                [
                    [site.power.kilowatts(tuple(amounts)) * (site.name in one.sites) for site in sites]
                    for one, amounts in zip(everyone, demand.tolist(), strict=True)
                ]
            ),
            seconds,
            likely,
            np.where(is_expected, submitted, 0),
            latest_start,
            latest_end,
            np.array([one.suspendable for one in everyone]),
            np.array([one.is_running for one in everyone]),
            is_expected,
        )
        edges = _edges(
            now,
            float(latest_start.max(initial=0)),
            float((np.maximum(latest_start, DAY) + seconds).max()) + stop_seconds,
        )
        free = np.array([self._free(site, now, edges) for site in sites])
        problem = Problem(edges, _rates(sites, now, edges), free, stop_seconds, jobs.take(slice(len(eager))))

        steps: dict[int, Step] = {}
        if eager:
            choices, _ = solving.for_earliest_finish(problem, by_carbon=True)
            steps = steps_of(Draft(now, sites, {}, eager, problem), (choices, np.ones(len(eager), bool)))
            free -= Menu(problem, problem.jobs).use(np.arange(len(eager)), choices)
        return Draft(now, sites, steps, patient, problem._replace(jobs=jobs.take(slice(len(eager), None))))

    def _note_arrivals(self, now: float, wishes: list[Wish]) -> None:
        new = [one for one in wishes if one.job not in self._seen]
        self._seen = {one.job for one in wishes}
        self._arrivals += [one._replace(submitted_at=now, done=0, is_running=False, suspendable=False) for one in new]
        while self._arrivals and self._arrivals[0].submitted_at < now - _DAYS_REMEMBERED * DAY:
            self._arrivals.popleft()

    def _expected(self, now: float, until: float, sites: set[str]) -> tuple[list[Wish], Floats]:
        """Each hour is expected to bring what it has brought on the average day. That work is cut into equal
        parts, each like one of the jobs. Returns those jobs, and how many each stands for."""
        known = [one for one in self._arrivals if sites.intersection(one.sites)]
        times, days = np.array([one.submitted_at for one in known]), np.arange(0, HORIZON_SECONDS, DAY)
        next_at = now + DAY - (now - times) % DAY
        counts = 1 / np.maximum(1, np.round((next_at - times[:1]) / DAY - 0.499))
        sizes = np.array([Power().kilowatts(one.each) * one.tasks * one.limit for one in known])
        again = (next_at + days[:, None]).ravel()
        order = again.argsort()[: np.count_nonzero(again < now + until)]
        if not len(order):
            return [], np.zeros(0)
        work = np.cumsum((sizes * counts)[order % len(known)])
        picked = order[np.searchsorted(work, (np.arange(_EXPECTED) + 0.5) / _EXPECTED * work[-1])]
        expected = [
            one._replace(submitted_at=at, due_at=(one.due_at or 0) + at - one.submitted_at)
            for one, at in zip((known[number % len(known)] for number in picked), again[picked].tolist(), strict=True)
        ]
        return expected, _EXPECTED_PART * work[-1] / _EXPECTED / sizes[picked % len(known)]

    def _busy_part(self, site: Site) -> float:
        """Of its scarcest resource, by ordinary work, over the last day."""
        used = np.mean([*self._ordinary[site.name].values()] or [np.zeros(3)], axis=0)
        return float(np.minimum(1, used / np.maximum(site.load.capacity, 1e-9)).max())

    def _free(self, site: Site, now: float, edges: Floats) -> Floats:
        """Ordinary work is taken to be what it is known to be, or what it was at that hour yesterday."""
        load, starts = site.load, edges[:-1]
        ordinary, flexible = (
            sum((np.outer(amounts, starts < seconds) for seconds, amounts in taken), np.zeros((3, len(starts))))
            for taken in (load.ordinary, load.flexible)
        )
        seen = self._ordinary[site.name]
        for slot, start in enumerate(starts[1:], 1):
            yesterday = int((now + start - DAY * math.ceil(start / DAY)) // SLOT_SECONDS)
            ordinary[:, slot] = np.maximum(ordinary[:, slot], seen.get(yesterday, 0))
        free = np.maximum(0, np.array(load.capacity)[:, None] - ordinary - flexible)
        # The jobs that are in line take the first room that there is.
        offered = np.cumsum(free * np.diff(edges), axis=1)
        left: Floats = np.clip((offered - np.array(load.queued)[:, None]) / np.diff(edges), 0, free)
        return left


def _edges(now: float, last_start: float, last_end: float) -> Floats:
    """Half hours for a day, then hours for as long as jobs may start, then ever longer slots for them to end in."""
    edges = [0.0, SLOT_SECONDS - now % SLOT_SECONDS]
    while edges[-1] <= last_end:
        is_fine, may_start = edges[-1] < DAY, edges[-1] <= last_start
        edges.append(
            edges[-1] + (SLOT_SECONDS if is_fine else 2 * SLOT_SECONDS if may_start else 1.5 * (edges[-1] - edges[-2]))
        )
    return np.array(edges)


def _rates(sites: list[Site], now: float, edges: Floats) -> Floats:
    """Past its forecast a grid repeats its last known day. One with no forecast counts as the dirtiest."""
    rates = np.array([_rates_of(None if site.is_stale else site.forecast, now, edges) for site in sites])
    filled: Floats = np.where(np.isnan(rates), np.nan_to_num(rates).max() + 1, rates)
    return filled


def _rates_of(series: Series | None, now: float, edges: Floats) -> Floats:
    if series is None or (end := series.known_until(now)) <= now:
        return np.full(len(edges) - 1, np.nan)
    part = series.between(min(now, end - DAY), end)
    times, grams = np.array(part.times), np.array(part.grams, float)[:-1]
    grams[np.isnan(grams)] = np.nanmean(grams)
    totals = np.append(0, np.cumsum(grams * np.diff(times)))
    start = max(end - DAY, times[0])
    days, rest = np.divmod(np.maximum(0, now + edges - end), end - start)
    before = np.interp(start, times, totals)
    so_far = (
        np.interp(now + edges, times, totals)
        + days * (totals[-1] - before)
        + np.interp(start + rest, times, totals)
        - before
    )
    rates: Floats = np.maximum(0, np.diff(so_far) / np.diff(edges))
    return rates


def steps_of(draft: Draft, answer: Answer | None) -> dict[int, Step]:
    """A job that has no room in time starts now, where room comes first. With no answer, all do."""
    if not draft.wishes:
        return draft.steps
    problem, steps = draft.problem._replace(jobs=draft.problem.jobs.take(slice(len(draft.wishes)))), dict(draft.steps)
    choices, is_late = answer or (
        solving.for_earliest_finish(problem, by_carbon=True)[0],
        np.ones(len(draft.wishes), bool),
    )
    totals = np.pad(np.cumsum(problem.grams_per_kwh * np.diff(problem.edges), axis=1), ((0, 0), (1, 0))) / 3600
    names, jobs = [site.name for site in draft.sites], problem.jobs
    for row, wish in enumerate(draft.wishes):
        cluster = int(choices.cluster[row])
        if np.isinf(choices.grams[row]):
            roomiest = np.array([site.load.capacity for site in draft.sites]) >= jobs.demand[row]
            cluster = int(
                np.where(
                    jobs.kilowatts[row] > 0, roomiest.all(axis=1) + problem.free[:, 0].mean(axis=1) / 1e9, -1
                ).argmax()
            )
        at_once = [(0.0, float(jobs.seconds[row]))]
        pieces = at_once if is_late[row] else _pieces(choices.slots[row], problem.edges)

        def grams(where: int, pieces: list[tuple[float, float]], row: int = row) -> float | None:
            if draft.sites[where].is_stale or not draft.sites[where].forecast:
                return None
            left, total = jobs.likely[row] + problem.stop_seconds * (len(pieces) - 1), 0.0
            for start, stop in pieces:
                ran = np.clip(left, 0, stop - start)
                total += float(
                    (
                        np.interp(start + ran, problem.edges, totals[where])
                        - np.interp(start, problem.edges, totals[where])
                    ).mean()
                )
                left = left - ran
            return total * float(jobs.kilowatts[row, where])

        home = names.index(LOCAL) if LOCAL in wish.sites else cluster
        moments = [(draft.now + start, draft.now + stop) for start, stop in pieces]
        steps[wish.job] = Step(names[cluster], moments, grams(cluster, pieces), grams(home, at_once))
    return steps


def _pieces(slots: Bools, edges: Floats) -> list[tuple[float, float]]:
    runs = [
        [slot for _, slot in run] for _, run in groupby(enumerate(slots.nonzero()[0]), lambda pair: pair[1] - pair[0])
    ]
    return [(float(edges[run[0]]), float(edges[run[-1] + 1])) for run in runs]
