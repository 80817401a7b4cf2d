"""The linear programme: each job takes its ways to run in shares, within every cluster's room in every slot.

It has a column for each way, and nearly all are useless. So HiGHS is given the few that are best at a guess of
the prices for room, and its own prices tell which to add, until that no longer helps.
"""

from typing import Any

import highspy
import numpy as np

from dibs_coordinator.planner.menu import Menu
from dibs_coordinator.planner.problem import Bools, Choices, Floats, Ints, joined, no_choices

_GOOD_ENOUGH = 0.01
_NEARLY = 0.05
_MAX_ROUNDS = 6
_GUESSES, _GUESSES_OFFERED = 16, 8
# Like jobs all want the same place. Blurring their costs spreads them over those that are nearly as good.
_FIRST_BLUR, _BLUR = 0.1, 0.003
# What leaving a job out costs, in the grams of its dirtiest run.
_LEFT_OUT, _EXPECTED_LEFT_OUT = 20, 1.5


class Programme:
    def __init__(self, menu: Menu, room: Floats, part: float) -> None:
        """These jobs get that part of the room, but each may be as wide as all of it."""
        self._menu, self._free, self._each = menu, room * part, np.arange(menu.jobs.size)
        self._fitting, self._chance = menu.fitting(self._each, room)[0], np.random.default_rng(0)
        self._noise = -self._chance.gumbel(size=self._fitting.shape)
        self._scale = float(menu.worst_grams.mean()) or 1.0
        worst = menu.worst_grams
        self._left_out = np.where(menu.jobs.expected, _EXPECTED_LEFT_OUT * worst, _LEFT_OUT * (worst + self._scale))

    def _best(self, prices: Floats, blur: float) -> tuple[Ints, Choices, Floats]:
        """The jobs that are worth running at these prices, their best ways, and what each job then costs."""
        noise = self._noise[self._chance.permutation(len(self._each))] * (blur * self._menu.worst_grams)[:, None, None]
        ways, costs = self._menu.best(self._each, self._fitting, prices, noise)
        runs = costs < self._left_out
        return self._each[runs], ways.take(runs), np.minimum(costs, self._left_out)

    def _guess(self, prices: Floats) -> tuple[list[Ints], list[Choices]]:
        """Raises the price of what is overbooked and lowers the rest, each by a step that shrinks as it turns."""
        owners, ways, lengths = list[Ints](), list[Choices](), self._menu.lengths
        demand = self._menu.jobs.demand
        worth = self._menu.worst_grams.sum() / np.maximum(self._menu.jobs.likely.mean(axis=1) @ demand, 1e-9)
        steps, last = np.broadcast_to(0.02 * worth[:, None] * lengths, prices.shape), np.zeros(prices.shape)
        for blur in np.geomspace(_FIRST_BLUR, _BLUR, _GUESSES):
            rows, best, _ = self._best(prices, blur)
            owners.append(rows)
            ways.append(best)
            excess = np.tanh(self._menu.use(rows, best) / np.maximum(self._free, 1e-9) - 1)
            excess[(prices == 0) & (excess < 0)] = 0
            steps = steps * np.where(excess * last > 0, 1.3, np.where(excess * last < 0, 0.6, 1))
            prices, last = np.maximum(0, prices + steps * excess), excess
        return owners[:: -_GUESSES // _GUESSES_OFFERED], ways[:: -_GUESSES // _GUESSES_OFFERED]

    def solve(self, prices: Floats) -> tuple[Choices, Floats]:
        """Begins at these prices. Returns the way in which each job has its largest share, and the last prices."""
        (owners, ways), bound, before = self._guess(prices), -np.inf, np.inf
        for _ in range(_MAX_ROUNDS):
            rows, offered = _without_repeats(np.concatenate(owners), joined(ways))
            shares, prices, objective = self._run(rows, offered)
            is_near = self._is_nearly_best(rows, offered, prices) | (shares > 0)
            owners, ways = [rows[is_near]], [offered.take(is_near)]
            if objective > before - _GOOD_ENOUGH * (shares @ offered.grams):
                break
            for blur in (_BLUR, 0):
                better_rows, better, costs = self._best(prices, blur)
                owners.append(better_rows)
                ways.append(better)
            bound, before = max(bound, costs.sum() - (prices * self._free).sum()), objective
            if objective - bound <= _GOOD_ENOUGH * (shares @ offered.grams):
                break
        main, order = no_choices(len(self._each), prices.shape[2]), shares.argsort()[np.count_nonzero(shares < 1e-3) :]
        main.put(rows[order], offered.take(order))  # A job's largest comes last, and stays.
        return main, prices

    def _is_nearly_best(self, owners: Ints, ways: Choices, prices: Floats) -> Bools:
        slots = ways.slots * self._menu.weights[owners]
        rents = np.einsum("nrt,nt,nr->n", prices[ways.cluster], slots, self._menu.jobs.demand[owners])
        costs, least = ways.grams + rents, np.full(len(self._each), np.inf)
        np.minimum.at(least, owners, costs)
        is_near: Bools = costs <= least[owners] * (1 + _NEARLY)
        return is_near

    def _run(self, owners: Ints, ways: Choices) -> tuple[Floats, Floats, float]:
        """Returns the ways' shares, the prices, and the grams with what is left out."""
        (_, resources, slots), free, jobs = self._free.shape, self._free.ravel(), len(self._each)
        tight = (self._menu.use(owners, ways).ravel() > free).nonzero()[0]  # No other slot needs a row.
        row_of, units = np.full(len(free), -1), np.maximum(free[tight], 1e-3)
        row_of[tight] = np.arange(len(tight))
        way, slot = ways.slots.nonzero()
        rows = row_of[(ways.cluster[way, None] * resources + np.arange(resources)) * slots + slot[:, None]]
        amounts = self._menu.jobs.demand[owners[way]] * self._menu.weights[owners[way], slot, None]
        used = (rows >= 0) & (amounts > 0)
        columns = np.append(np.arange(len(owners)), np.broadcast_to(way[:, None], used.shape)[used])
        rows, values = rows[used], amounts[used]
        rows, values = np.append(owners, jobs + rows), np.append(np.ones(len(owners)), values / units[rows])

        gains = (ways.grams - self._left_out[owners]) / self._scale
        shares, duals = minimise(gains, columns, rows, values, np.append(np.ones(jobs), free[tight] / units))
        prices = np.zeros(len(free))
        prices[tight] = np.maximum(0, -duals[jobs:]) * self._scale / units
        return shares, prices.reshape(self._free.shape), self._scale * float(gains @ shares) + self._left_out.sum()


def _without_repeats(owners: Ints, ways: Choices) -> tuple[Ints, Choices]:
    keys = np.column_stack([owners, ways.cluster, ways.slots @ np.sqrt(np.arange(2, ways.slots.shape[1] + 2))])
    _, firsts = np.unique(keys, axis=0, return_index=True)
    return owners[firsts], ways.take(firsts)


def minimise(costs: Floats, columns: Ints, rows: Ints, values: Floats, most: Floats) -> tuple[Floats, Floats]:
    """The least `costs @ x` with `x >= 0` and `matrix @ x <= most`. Returns x, and each row's dual value.

    The interior point method is many times faster on these than the simplex method."""
    if not len(costs):
        return np.zeros(0), np.zeros(len(most))
    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in {"output_flag": False, "solver": "ipm", "presolve": "off", "threads": 1}.items():
        highs.setOptionValue(option, value)
    order, count = columns.argsort(kind="stable"), len(costs)
    starts = np.searchsorted(columns[order], np.arange(count))
    highs.addRows(len(most), np.full(len(most), -np.inf), most, 0, [], [], [])
    highs.addCols(count, costs, np.zeros(count), np.full(count, np.inf), len(rows), starts, rows[order], values[order])
    highs.run()
    if (status := highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
        raise ArithmeticError(f"HiGHS ended with: {highs.modelStatusToString(status)}")
    solution = highs.getSolution()
    return np.array(solution.col_value), np.array(solution.row_dual)
