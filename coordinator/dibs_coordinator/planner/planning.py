"""From wishes and sites to the solver's problem. docs/carbon.md tells the rules."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from dibs_coordinator.planner import solving, timeline
from dibs_coordinator.planner.experience import Experience
from dibs_coordinator.planner.menu import Menu
from dibs_coordinator.planner.model import Site, Step, Wish
from dibs_coordinator.planner.problem import DAY, HORIZON_SECONDS, Answer, Floats, Jobs, Problem
from dibs_coordinator.planner.steps import steps_of

# Part of the time that a job has to spare is added to the margin, and more where ordinary work may be in its way.
_SPARE_KEPT, _SPARE_KEPT_IF_BUSY = 0.03, 0.5
_RISK_PER_DAY = 0.1  # Of the gap between two grids.
_BACKLOG_SCALE_SECONDS = 2.5 * DAY  # On one cluster a day of backlog keeps 9.6 hours, and six hours 36 minutes.


class Draft(NamedTuple):
    now: float
    sites: list[Site]
    steps: dict[int, Step]  # Of the jobs that do not wait.
    wishes: list[Wish]  # The others, in the order of the problem's rows.
    problem: Problem

    def all_steps(self, answer: Answer | None) -> dict[int, Step]:
        return self.steps | steps_of(self.now, self.sites, self.wishes, self.problem, answer)


class Planner:
    def __init__(
        self, experience: Experience, now: float, sites: list[Site], margin: float, stop_seconds: float
    ) -> None:
        self._experience, self._now, self._margin, self._stop_seconds = experience, now, margin, stop_seconds
        self._sites, self._likely_parts = {site.name: site for site in sites}, cache(experience.likely_parts)
        self._reach = {
            site.name: site.forecast.known_until(now) - now for site in sites if site.forecast and not site.is_stale
        }
        self._busy = {site.name: experience.busy_part(site) for site in sites}
        self._rooms = {site.name: experience.usual_room(site) for site in sites}

    def _may_wait(self, wish: Wish) -> bool:
        is_stale = any(self._sites[name].is_stale for name in wish.sites)
        return wish.due_at is not None and not is_stale and not self._reach.keys().isdisjoint(wish.sites)

    def draft(self, wishes: list[Wish]) -> Draft:
        now, sites, experience = self._now, list(self._sites.values()), self._experience
        eager, patient = ([one for one in wishes if self._may_wait(one) == kind] for kind in (False, True))
        experience.note_arrivals(now, patient)
        last_due = min(HORIZON_SECONDS, max((one.due_at or 0 for one in patient), default=now) - now)
        expected, stands_for = experience.expected(now, last_due, set(self._sites))
        rows = [*map(self._row, (*eager, *patient)), *map(self._row, expected, stands_for)]
        jobs = Jobs(*map(np.array, zip(*rows, strict=True)))
        jobs = jobs._replace(latest_end=jobs.latest_end - self._reserve(jobs))
        jobs = jobs._replace(latest_start=np.minimum(jobs.latest_start, jobs.latest_end - jobs.seconds))

        last_end = (np.maximum(jobs.latest_start, DAY) + jobs.seconds).max() + self._stop_seconds
        edges = timeline.edges_for(now, jobs.latest_start.max(), last_end)
        held = np.zeros((len(sites), 3, len(edges) - 1))
        for row, wish in enumerate((*eager, *patient)):
            if wish.has_started:
                held[jobs.kilowatts[row].argmax()] += np.outer(jobs.demand[row], edges[:-1] < jobs.seconds[row])
        free = np.array([experience.free(site, now, edges, own) for site, own in zip(sites, held, strict=True)])
        first = Problem(
            edges, timeline.rates_in(sites, now, edges), free, self._stop_seconds, jobs.take(slice(len(eager)))
        )
        steps: dict[int, Step] = {}
        if eager:
            choices, _ = solving.for_earliest_finish(first, by_carbon=True)
            steps = steps_of(now, sites, eager, first, None)
            free = free - Menu(first, first.jobs).use(np.arange(len(eager)), choices)
        rest = first._replace(free=free, jobs=jobs.take(slice(len(eager), None)))
        return Draft(now, sites, steps, patient, rest._replace(risks=self._risks(rest)))

    def _risks(self, problem: Problem) -> Floats:
        """Work that is put off on a busy, clean cluster may push a surprise onto the next dirtier one."""
        starts, jobs = problem.edges[:-1], problem.jobs
        means = problem.grams_per_kwh[:, starts < DAY].mean(axis=1)
        gaps = np.array([min(means[means > own], default=own) - own for own in means])
        capacities = np.array([site.load.capacity for site in self._sites.values()])
        may_move = np.count_nonzero(jobs.kilowatts, axis=1) > 1
        work = (jobs.seconds * may_move) @ jobs.demand / DAY
        busy = np.minimum(1, work / np.where(capacities > 0, capacities, np.inf)).max(axis=1)
        risks: Floats = np.outer(_RISK_PER_DAY * gaps * busy, np.minimum(1, starts / DAY))
        return risks

    def _reserve(self, jobs: Jobs) -> Floats:
        """The more work has been put off, the less room there is for a surprise, so the earlier all is due."""
        jobs_here, capacity = jobs.submitted(), np.sum([site.load.capacity for site in self._sites.values()], axis=0)
        backlog = (jobs_here.seconds @ jobs_here.demand / np.where(capacity > 0, capacity, np.inf)).max()
        ways_out = np.count_nonzero(jobs.kilowatts, axis=1).clip(1)  # Each further cluster is another chance of room.
        reserve: Floats = np.minimum(
            backlog**2 / _BACKLOG_SCALE_SECONDS / ways_out, np.maximum(0, jobs.latest_end - jobs.seconds)
        )
        return reserve

    def _row(self, wish: Wish, stands_for: float | None = None) -> tuple[object, ...]:
        """A job is one block, in which an array runs in waves. Only expected jobs stand for others."""
        sites = [self._sites[name] for name in wish.sites if name in self._sites]
        width = max(wish.least, min(wish.most, max(self._rooms[site.name].room_for(wish.each) for site in sites)))
        whole = wish.limit * math.ceil(wish.tasks / width)
        seconds = max(whole - wish.done, min(whole, self._stop_seconds), 1.0)
        likely: Floats = np.clip(self._likely_parts(wish.user, wish.done / whole) * whole - wish.done, 1, seconds)
        cpus, mem, gpus = (amount * width * (stands_for or 1.0) for amount in wish.each)
        kilowatts = [one.power.kilowatts((cpus, mem, gpus)) * (name in wish.sites) for name, one in self._sites.items()]
        seconds, earliest = (likely.mean(), wish.submitted_at - self._now) if stands_for else (seconds, 0.0)

        latest_end = due = math.inf
        if wish.due_at is not None:
            kept = _SPARE_KEPT + _SPARE_KEPT_IF_BUSY * min(self._busy[site.name] for site in sites)
            due = wish.due_at - self._now - self._margin
            latest_end = due - kept * max(0, wish.due_at - wish.submitted_at - whole)
        reach = max(self._reach.get(site.name, 0) for site in sites)
        latest_start = min(reach, HORIZON_SECONDS) - 1
        planned = math.inf if wish.planned_at is None else wish.planned_at - self._now
        times = seconds, likely, earliest, latest_start, latest_end, due, planned
        return (cpus, mem, gpus), kilowatts, *times, wish.suspendable, wish.is_running, stands_for is not None
