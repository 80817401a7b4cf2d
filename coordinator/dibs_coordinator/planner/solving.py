"""From a problem to a plan that fits: the programme, then rounding, then a check against the soonest plan."""

import numpy as np

from dibs_coordinator.planner.menu import Menu
from dibs_coordinator.planner.problem import Bools, Choices, Floats, Ints, Problem, no_choices

# The solver's time grows faster than its size. So more jobs are dealt into parts, each with its share of room.
_JOBS_PER_PROGRAMME = 1000


class Plan:
    def __init__(self, problem: Problem, menu: Menu) -> None:
        self._menu, self._demand, self.free = menu, menu.jobs.demand, problem.free.copy()
        self.choices = no_choices(menu.jobs.size, problem.free.shape[2])

    def _use(self, row: int, choice: Choices) -> Floats:
        use: Floats = np.outer(self._demand[row] * choice.weight[0], choice.slots[0])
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
        choice, cost = self._menu.best(rows, self._menu.fitting(rows, self.free), prices)
        return bool(np.isfinite(cost[0])) and self.try_to_place(row, choice)

    def improve(self, row: int, prices: Floats) -> None:
        before = self.choices.take(np.array([row]))
        self.free[before.cluster[0]] += self._use(row, before)
        if not self.place_best(row, prices):
            self.try_to_place(row, before)

    def polish(self, rows: Ints, prices: Floats) -> None:
        """The programme is solved only nearly, and rounding leaves gaps."""
        for row in rows.tolist():
            self.improve(row, prices)

    def place_soonest(self, rows: Ints, by_carbon: bool, even_late: bool) -> list[int]:
        """Returns those that are not in time."""
        late = []
        for row in rows.tolist():
            choice, in_time = self._menu.soonest(np.array([row]), self.free, by_carbon)
            late += [] if in_time[0] else [row]
            if in_time[0] or even_late:
                self.try_to_place(row, choice)
        return late


def _by_urgency(menu: Menu, rows: Ints) -> Ints:
    return rows[np.argsort((menu.jobs.latest_end - menu.jobs.seconds)[rows], kind="stable")]


def _finish(plan: Plan, late: list[int], by_carbon: bool) -> tuple[Choices, Bools]:
    plan.place_soonest(np.array(late, np.int64), by_carbon, even_late=True)
    return plan.choices, np.isin(np.arange(len(plan.choices.grams)), late)


def for_earliest_finish(problem: Problem, by_carbon: bool = False) -> tuple[Choices, Bools]:
    """Returns also which jobs have no room before it is too late."""
    plan = Plan(problem, menu := Menu(problem, problem.jobs))
    order = _by_urgency(menu, np.arange(menu.jobs.size))
    return _finish(plan, plan.place_soonest(order, by_carbon, even_late=False), by_carbon)


def for_least_carbon(problem: Problem) -> tuple[Choices, Bools]:
    """The jobs that are only expected come last, and get no choice."""
    wanted, shares, prices = _relaxed(problem)
    menu = Menu(problem, problem.jobs.take(slice(np.count_nonzero(~problem.jobs.expected))))
    plan, order = Plan(problem, menu), _by_urgency(menu, np.arange(menu.jobs.size))
    is_whole = shares[order] > 0.999
    late = [
        row
        for row in np.append(order[is_whole], order[~is_whole]).tolist()
        if not (plan.try_to_place(row, wanted.take(slice(row, row + 1))) or plan.place_best(row, prices))
    ]
    if late:
        # Rounding has left no gap for them. Beginning from the soonest plan, no move can make a job late.
        safe = Plan(problem, menu)
        late_anyway = safe.place_soonest(order, by_carbon=True, even_late=False)
        if len(late_anyway) < len(late):
            for row in order[~np.isin(order, late_anyway)][::-1].tolist():
                safe.improve(row, prices)
            plan, late = safe, late_anyway
    plan.polish(order[~np.isin(order, late)], prices)
    return _finish(plan, late, by_carbon=True)


def _relaxed(problem: Problem) -> tuple[Choices, Floats, Floats]:
    from dibs_coordinator.planner.programme import Programme  # Only the process that solves loads HiGHS.

    jobs, (clusters, resources, slots) = problem.jobs, problem.free.shape
    wanted, shares = no_choices(jobs.size, slots), np.zeros(jobs.size)
    parts, prices = -(-jobs.size // _JOBS_PER_PROGRAMME), np.zeros((clusters, resources, slots))
    by_size = np.argsort(jobs.seconds * (jobs.demand / np.maximum(jobs.demand.sum(axis=0), 1e-9)).max(axis=1))
    for part in range(parts):
        rows = by_size[part::parts]
        ways, shares[rows], found = Programme(Menu(problem, jobs.take(rows)), problem.free, 1 / parts).solve(prices)
        wanted.put(rows, ways)
        prices += (found - prices) / (part + 1)
    return wanted, shares, prices
