"""From a problem to a plan that fits: the programme, rounding, and then each job's best move, which may be a stop."""

import math
from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from dibs_coordinator.planner.menu import Menu
from dibs_coordinator.planner.problem import (
    DAY,
    SLOT_SECONDS,
    Answer,
    Bools,
    Choices,
    Floats,
    Ints,
    Problem,
    no_choices,
)

# The solver's time grows faster than its size. So more jobs are dealt into parts, each with its share of room.
_JOBS_PER_PROGRAMME = 1200
_ROUNDINGS = 3
# Room costs its full price once expected jobs would use two thirds of it.
_KEPT_WEIGHT = 1.5
# Where others make a job this late, none waits for carbon: what ends early then makes room for it.
_TROUBLE_SECONDS = 1800


class Plan:
    def __init__(self, problem: Problem, menu: Menu) -> None:
        self._menu, self._ends, self.free = menu, problem.edges[1:], problem.free.copy()
        self.choices = no_choices(menu.jobs.size, problem.free.shape[2])
        self.is_late = np.zeros(menu.jobs.size, bool)

    def _use(self, row: int, choice: Choices) -> Floats:
        use: Floats = self._menu.jobs.demand[row, :, None] * (self._menu.weights[row] * choice.slots[0])
        return use

    def try_to_place(self, row: int, choice: Choices) -> bool:
        use, free = self._use(row, choice), self.free[choice.cluster[0]]
        if np.isinf(choice.grams[0]) or (use > free + 1e-6).any():
            return False
        free -= use
        self.choices.put(slice(row, row + 1), choice)
        return True

    def place_best(self, row: int, prices: Floats) -> bool:
        rows = np.array([row])
        choice, cost = self._menu.best(rows, self._menu.fitting(rows, self.free)[0], prices)
        return bool(np.isfinite(cost[0])) and self.try_to_place(row, choice)

    def improve(self, row: int, prices: Floats, full_prices: Floats) -> None:
        """No move takes another job's room, so none can make a job late."""
        menu, rows = self._menu, np.array([row])
        before = self.choices.take(rows)
        self.free[before.cluster[0]] += self._use(row, before)
        grams, blocked = menu.fitting(rows, self.free)
        choice, cost = menu.best(rows, grams, prices)
        if menu.jobs.suspendable[row] and menu.jobs.seconds[row] > SLOT_SECONDS:
            # A stop may leave room idle, so it must be worth the full price of the room that is taken instead.
            pieces, their_cost = menu.in_pieces(rows, blocked, np.where(choice.slots[0], prices, full_prices))
            choice, cost = (pieces, their_cost) if their_cost[0] < cost[0] else (choice, cost)
        if not (np.isfinite(cost[0]) and self.try_to_place(row, choice)):
            self.try_to_place(row, before)

    def lateness(self, among: Bools | bool = True) -> float:
        """Squared, since a little of it only uses up the margin."""
        ends = np.where(self.choices.slots, self._ends, 0).max(axis=1)
        seconds = np.where(ends > 0, ends - self._menu.jobs.due, DAY).clip(0, DAY)
        return float((seconds[self.is_late & among] ** 2).sum())

    def place_soonest(self, rows: Ints, by_carbon: bool) -> None:
        for row in rows.tolist():
            choice, in_time = self._menu.soonest(np.array([row]), self.free, by_carbon)
            self.is_late[row] = not (self.try_to_place(row, choice) and in_time[0])


def _by_urgency(menu: Menu) -> Ints:
    return np.lexsort((menu.jobs.latest_end - menu.jobs.seconds, ~menu.jobs.running))


def for_earliest_finish(problem: Problem, by_carbon: bool = False) -> Answer:
    plan = Plan(problem, menu := Menu(problem, problem.jobs.submitted()))
    plan.place_soonest(_by_urgency(menu), by_carbon)
    return plan.choices, plan.is_late


def for_least_carbon(problem: Problem) -> Answer:
    """The jobs that are only expected get no choice."""
    menu = Menu(problem, jobs := problem.jobs.submitted())
    # Running jobs go on, until the last step. Were they rounded with the rest, chance would stop them.
    (begun := Plan(problem, menu)).place_soonest(_by_urgency(menu)[: jobs.running.sum()], by_carbon=True)
    wanted, prices, kept = _relaxed(problem._replace(free=begun.free))
    # Large jobs go first, as small ones fill gaps. Those that found no gap go before them in the next rounding.
    sizes, failures = jobs.seconds * jobs.kilowatts.max(axis=1), np.zeros(jobs.size)
    for _ in range(_ROUNDINGS):
        plan, order = deepcopy(begun, {id(menu): menu}), np.lexsort((-sizes, -failures))
        for row in order[~jobs.running[order]].tolist():
            if not (plan.try_to_place(row, wanted.take(slice(row, row + 1))) or plan.place_best(row, prices)):
                plan.place_soonest(np.array([row]), by_carbon=True)
        failures += plan.is_late
        if (plan.is_late == begun.is_late).all():
            break
    if plan.lateness():
        safest = min(_safer_plans(problem, menu), key=Plan.lateness)
        plan, could_be_in_time = (
            min(plan, safest, key=Plan.lateness),
            menu.soonest(np.arange(jobs.size), problem.free, True)[1],
        )
        if plan.lateness(could_be_in_time) > _TROUBLE_SECONDS**2:
            return safest.choices, safest.is_late
    # The jobs that are here have their room now, so rent is owed only for what those to come would use.
    for row in np.lexsort((-sizes, jobs.running)).tolist():
        if not plan.is_late[row]:
            plan.improve(row, prices * kept, prices)
    return plan.choices, plan.is_late


def _safer_plans(problem: Problem, menu: Menu) -> Iterator[Plan]:
    """In the last plan's order, jobs are no later than they were. In the last resort running ones give way."""
    jobs = menu.jobs
    last_start = jobs.due - jobs.seconds
    for keys in (
        (np.minimum(jobs.planned, last_start), ~jobs.running),
        (jobs.due, ~jobs.running),
        (last_start, ~jobs.running),
        (last_start,),
    ):
        (plan := Plan(problem, menu)).place_soonest(np.lexsort(keys), by_carbon=True)
        yield plan
        if not plan.lateness():
            return


def _relaxed(problem: Problem) -> tuple[Choices, Floats, Floats]:
    """Each job's main way, the prices of room, and the part of that room that expected jobs take."""
    from dibs_coordinator.planner.programme import Programme  # Only the process that solves loads HiGHS.

    jobs, prices, kept = problem.jobs, np.zeros(problem.free.shape), np.zeros(problem.free.shape)
    wanted, waiting = no_choices(jobs.size, len(problem.edges) - 1), (~jobs.running).nonzero()[0]
    by_size = waiting[np.argsort((jobs.seconds * jobs.kilowatts.max(axis=1))[waiting])]
    parts = math.ceil(len(waiting) / _JOBS_PER_PROGRAMME)
    for part in range(parts):
        menu = Menu(problem, jobs.take(rows := by_size[part::parts]))
        ways, found = Programme(menu, problem.free, 1 / parts).solve(prices)
        wanted.put(rows, ways)
        prices += (found - prices) / (part + 1)
        expected = menu.jobs.expected.nonzero()[0]
        kept += menu.use(expected, ways.take(expected))
    return (
        wanted,
        prices,
        np.minimum(1, _KEPT_WEIGHT * kept / np.maximum(problem.free, 1e-9)),
    )
