"""What the planner expects of the future, from what it has seen. After a restart it learns afresh."""

import math
from collections import defaultdict, deque

import numpy as np

from dibs_coordinator.planner.model import Site, Wish
from dibs_coordinator.planner.problem import DAY, HORIZON_SECONDS, SLOT_SECONDS, Floats
from dibs_shared.carbon import Load, Power

_QUANTILES = np.array([0.125, 0.375, 0.625, 0.875])
_RUNS_REMEMBERED, _RUNS_NEEDED = 100, 5
_ARRIVALS_REMEMBERED, _DAYS_REMEMBERED, _EXPECTED = 5000, 7, 40
# Room is kept for less than is expected, since room that is kept for nothing is lost.
_EXPECTED_PART = 0.6


class Experience:
    def __init__(self) -> None:
        self._arrivals, self._seen = deque[Wish](maxlen=_ARRIVALS_REMEMBERED), set[int]()
        self._parts_used: defaultdict[str | None, deque[float]] = defaultdict(lambda: deque(maxlen=_RUNS_REMEMBERED))
        self._ordinary: defaultdict[str, dict[int, Floats]] = defaultdict(dict)  # By site and half hour.

    def note_run(self, user: str, seconds: float, limit: float) -> None:
        for whose in (user, None):
            self._parts_used[whose].append(min(1, seconds / limit))

    def likely_parts(self, user: str, done: float) -> Floats:
        """Equally likely parts of its limit that a job will have used at its end, given the part that it has."""
        own = self._parts_used[user]
        parts = [part for part in (own if len(own) >= _RUNS_NEEDED else self._parts_used[None]) if part > done]
        return np.quantile(parts, _QUANTILES) if len(parts) >= _RUNS_NEEDED else np.ones(len(_QUANTILES))

    def note_load(self, site: Site, now: float) -> None:
        seen, slot = self._ordinary[site.name], int(now // SLOT_SECONDS)
        used = np.sum([(0, 0, 0), *(amounts for _, amounts in site.load.ordinary)], axis=0)
        seen[slot] = np.maximum(seen.get(slot, 0), used)
        while next(iter(seen)) < slot - DAY // SLOT_SECONDS:
            del seen[next(iter(seen))]

    def busy_part(self, site: Site) -> float:
        """Of its scarcest resource, by ordinary work, over the last day."""
        used = np.mean([*self._ordinary[site.name].values()] or [np.zeros(3)], axis=0)
        return float(np.minimum(1, used / np.maximum(site.load.capacity, 1e-9)).max())

    def usual_room(self, site: Site) -> Load:
        """What ordinary work has left all through the last day, but at least a quarter."""
        capacity, peak = (
            np.array(site.load.capacity),
            np.max([np.zeros(3), *self._ordinary[site.name].values()], axis=0),
        )
        return Load(tuple(np.maximum(capacity - peak, capacity / 4).tolist()))

    def free(self, site: Site, now: float, edges: Floats, held: Floats) -> Floats:
        """Ordinary work is taken to be what it is known to be, or what it was at that hour yesterday. It gets none
        of what is `held` by the running jobs that are being planned."""
        load, starts = site.load, edges[:-1]
        ordinary, flexible = (
            sum((np.outer(amounts, starts < seconds) for seconds, amounts in taken), np.zeros((3, len(starts))))
            for taken in (load.ordinary, load.flexible)
        )
        seen = self._ordinary[site.name]
        for slot, start in enumerate(starts[1:], 1):
            yesterday = int((now + start - DAY * math.ceil(start / DAY)) // SLOT_SECONDS)
            ordinary[:, slot] = np.maximum(ordinary[:, slot], seen.get(yesterday, 0))
        free = np.maximum(0, np.array(load.capacity)[:, None] - ordinary - flexible - held)
        # The jobs that are in line take the first room that there is.
        offered = np.cumsum(free * np.diff(edges), axis=1)
        left: Floats = np.clip((offered - np.array(load.queued)[:, None]) / np.diff(edges), 0, free) + held
        return left

    def note_arrivals(self, now: float, wishes: list[Wish]) -> None:
        new = [one for one in wishes if one.job not in self._seen]
        self._seen = {one.job for one in wishes}
        self._arrivals += [one._replace(submitted_at=now, done=0, is_running=False, suspendable=False) for one in new]
        while self._arrivals and self._arrivals[0].submitted_at < now - _DAYS_REMEMBERED * DAY:
            self._arrivals.popleft()

    def expected(self, now: float, until: float, sites: set[str]) -> tuple[list[Wish], Floats]:
        """Each hour is expected to bring what it has brought on the average day. That work is cut into equal
        parts, each like one of the jobs. Returns those jobs, and how many each stands for."""
        known = [one for one in self._arrivals if sites.intersection(one.sites)]
        times, days = np.array([one.submitted_at for one in known]), np.arange(0, HORIZON_SECONDS, DAY)
        next_at = now + DAY - (now - times) % DAY
        counts = 1 / np.maximum(1, (next_at - times[:1] + 1) // DAY)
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
