"""The ways in which jobs can run, and the best of them at given prices for room."""

import numpy as np

from dibs_coordinator.planner.problem import PERIOD_SECONDS, SLOT_SECONDS, Bools, Choices, Floats, Ints, Jobs, Problem

# A forecast is less sure the further it looks. This also settles ties for the sooner slot.
_DOUBT_PER_HOUR = 0.0005
# A stop's waste is certain and its gain is not. Unless the gain is this many times the waste, jobs flicker.
_STOP_WARINESS = 3
_NEIGHBOURHOOD_SECONDS = 2 * 3600
_TOLERANCE = 1e-6


class Menu:
    def __init__(self, problem: Problem, jobs: Jobs) -> None:
        self.jobs, self._problem, edges = jobs, problem, problem.edges
        starts, self.lengths = edges[:-1], np.diff(edges)
        self._slots = np.arange(len(starts))
        self._rates = (problem.grams_per_kwh + problem.risks + 1) * (1 + _DOUBT_PER_HOUR * starts / 3600) / 3600
        ends = starts + jobs.seconds[:, None]
        # Of a job's demand, by slot: short ones follow one another, though each must fit in the room that there is.
        self.weights = np.minimum(1, jobs.seconds[:, None] / self.lengths.clip(PERIOD_SECONDS, SLOT_SECONDS))
        self._is_too_wide = np.asarray((jobs.demand[:, None, :, None] > problem.free + _TOLERANCE).any(axis=2))
        self._stops = np.minimum(np.searchsorted(edges, ends - _TOLERANCE), len(starts))
        self._has_begun = edges[1:] > jobs.earliest[:, None]
        self._in_time = self._has_begun & (starts <= jobs.latest_start[:, None])
        self._in_time &= ends + problem.stop_seconds * jobs.running[:, None] <= jobs.latest_end[:, None]
        self._in_time[self._slots == self._has_begun.argmax(axis=1)[:, None]] = True  # At once is always worth trying.

        likely_ends = starts[:, None] + jobs.likely[:, None, :]
        self._grams = np.empty((jobs.size, *self._rates.shape))
        for cluster, rates in enumerate(self._rates):
            so_far = np.append(0, np.cumsum(rates * self.lengths))
            self._grams[:, cluster] = np.interp(likely_ends, edges, so_far).mean(axis=2) - so_far[:-1]
        self._grams *= jobs.kilowatts[:, :, None]
        self.worst_grams = self._grams.max(axis=(1, 2))
        self._grams[jobs.kilowatts == 0] = np.inf
        # Judged with its neighbours, a slot is seldom taken or left alone.
        nearness = np.maximum(0, 1 - np.abs(starts - starts[:, None]) / _NEIGHBOURHOOD_SECONDS) * self.lengths[:, None]
        self._smoothing = nearness / nearness.sum(axis=0)

    def _over_runs(self, rows: Ints, totals: Floats) -> Floats:
        """From running totals by job, cluster and edge: the sum over the slots that each start would cover."""
        sums: Floats = np.take_along_axis(totals, self._stops[rows][:, None, :], axis=2) - totals[:, :, :-1]
        return sums

    def use(self, rows: Ints, ways: Choices) -> Floats:
        """By cluster, resource and slot."""
        demand, slots = self.jobs.demand[rows], ways.slots * self.weights[rows]
        return np.stack([demand[(here := ways.cluster == one)].T @ slots[here] for one in range(len(self._rates))])

    def fitting(self, rows: Ints, free: Floats) -> tuple[Floats, Bools]:
        """The grams of each unbroken run, infinite where it has no room; and the slots that have none."""
        needs = self.jobs.demand[rows, None, :, None] * self.weights[rows, None, None, :]
        blocked = (needs > free + _TOLERANCE).any(axis=2) | self._is_too_wide[rows]
        counts = np.zeros((*blocked.shape[:2], blocked.shape[2] + 1))
        np.cumsum(blocked, axis=2, out=counts[:, :, 1:])
        return np.where(self._over_runs(rows, counts) == 0, self._grams[rows], np.inf), blocked

    def _unbroken(self, rows: Ints, cluster: Ints, start: Ints, grams: Floats) -> Choices:
        slots = (self._slots >= start[:, None]) & (self._slots < self._stops[rows, start][:, None])
        return Choices(cluster, slots, grams[np.arange(len(rows)), cluster, start])

    def soonest(self, rows: Ints, free: Floats, by_carbon: bool) -> tuple[Choices, Bools]:
        """The first start with room, on the cleanest or else the first cluster that has it; and if that is in time."""
        grams = self.fitting(rows, free)[0]
        start = np.isfinite(grams).any(axis=1).argmax(axis=1)
        then = grams[np.arange(len(rows)), :, start]
        choices = self._unbroken(rows, (then if by_carbon else np.isinf(then)).argmin(axis=1), start, grams)
        return choices, self._in_time[rows, start] & np.isfinite(choices.grams)

    def best(self, rows: Ints, grams: Floats, prices: Floats, noise: Floats | float = 0) -> tuple[Choices, Floats]:
        """The best unbroken runs, and their grams with their rents. `grams` is from `fitting`."""
        totals = np.zeros((prices.shape[1], len(prices), prices.shape[2] + 1))
        np.cumsum(prices.transpose(1, 0, 2), axis=2, out=totals[:, :, 1:])
        rents = (self.jobs.demand[rows] @ totals.reshape(len(totals), -1)).reshape(len(rows), len(prices), -1)
        costs = grams + self.weights[rows, -1, None, None] * self._over_runs(rows, rents)
        # For a running job to go on later is to run in pieces.
        is_open = self._in_time[rows] & ~(self.jobs.running[rows, None] & (self._slots > 0))
        costs = np.where(is_open[:, None, :], costs, np.inf)
        cluster, start = np.divmod((costs + noise).reshape(len(rows), -1).argmin(axis=1), len(self._slots))
        return self._unbroken(rows, cluster, start, grams), costs[np.arange(len(rows)), cluster, start]

    def in_pieces(self, rows: Ints, blocked: Bools, prices: Floats) -> tuple[Choices, Floats]:
        """The cheapest slots that hold the work and the waste of its stops, on each cluster; then the best cluster."""
        jobs, problem, lengths = self.jobs.take(rows), self._problem, self.lengths
        rents = np.einsum("nr,crt->nct", jobs.demand, prices)
        usable = self._has_begun[rows] & (problem.edges[1:] <= jobs.latest_end[:, None])
        usable &= problem.edges[:-1] <= (jobs.latest_start + jobs.seconds)[:, None]
        rates = self._rates * jobs.kilowatts[:, :, None]
        dearness = (rates + rents / lengths) @ self._smoothing
        dearness[blocked | ~usable[:, None, :] | (rates == 0)] = np.inf
        order = dearness.argsort(axis=2)
        cheaper = np.empty_like(dearness)
        np.put_along_axis(cheaper, order, np.cumsum(lengths[order], axis=2) - lengths[order], axis=2)

        waste = np.zeros(dearness.shape[:2])
        for _ in range(2):
            slots = (cheaper < (jobs.seconds[:, None] + waste)[:, :, None]) & np.isfinite(dearness)
            pieces = (slots[:, :, 1:] > slots[:, :, :-1]).sum(axis=2) + slots[:, :, 0]
            waste = problem.stop_seconds * (np.maximum(0, pieces - 1) + (jobs.running[:, None] & ~slots[:, :, 0]))
        done = np.cumsum(slots * lengths, axis=2)
        grams = (_STOP_WARINESS - 1) * waste * rates.mean(axis=2)
        for likely in jobs.likely.T:
            reached = np.minimum(done, (likely[:, None] + waste)[:, :, None])
            grams += (np.diff(reached, axis=2, prepend=0) * rates).sum(axis=2) / jobs.likely.shape[1]
        costs = np.where(done[:, :, -1] >= jobs.seconds[:, None] + waste, grams + (rents * slots).sum(axis=2), np.inf)
        each, cluster = np.arange(len(rows)), costs.argmin(axis=1)
        return Choices(cluster, slots[each, cluster], grams[each, cluster]), costs[each, cluster]
