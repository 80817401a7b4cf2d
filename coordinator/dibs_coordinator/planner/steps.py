"""From the solver's answer to each job's place, hours and estimated grams."""

import numpy as np

from dibs_coordinator.planner import solving
from dibs_coordinator.planner.model import Site, Step, Wish
from dibs_coordinator.planner.problem import Answer, Bools, Floats, Problem
from dibs_shared.carbon import LOCAL

Pieces = list[tuple[float, float]]


def steps_of(
    now: float, sites: list[Site], wishes: list[Wish], problem: Problem, answer: Answer | None
) -> dict[int, Step]:
    """With no answer, all start now, where room comes first."""
    if not wishes:
        return {}
    choices, is_late = answer or (solving.for_earliest_finish(problem, by_carbon=True)[0], np.ones(len(wishes), bool))
    # Where others' work may take the room, a late job is better off in line.
    is_shared = np.array([bool(site.load.ordinary) or any(site.load.queued) for site in sites])
    is_hurried = np.isinf(choices.grams) | (is_late & (is_shared[choices.cluster] | (answer is None)))
    totals = np.pad(np.cumsum(problem.grams_per_kwh * np.diff(problem.edges), axis=1), ((0, 0), (1, 0))) / 3600
    names, jobs, steps = [site.name for site in sites], problem.jobs, {}

    def grams(row: int, cluster: int, pieces: Pieces) -> float | None:
        if sites[cluster].is_stale or not sites[cluster].forecast:
            return None
        starts, stops = np.array(pieces).T
        runs, before = (
            jobs.likely[row] + problem.stop_seconds * (len(pieces) - 1),
            np.cumsum(stops - starts) - (stops - starts),
        )
        ends = starts + np.clip(runs[:, None] - before, 0, stops - starts)
        emitted = np.interp(ends, problem.edges, totals[cluster]) - np.interp(starts, problem.edges, totals[cluster])
        return float(emitted.sum(axis=1).mean() * jobs.kilowatts[row, cluster])

    for row, wish in enumerate(wishes):
        cluster = int(choices.cluster[row]) if np.isfinite(choices.grams[row]) else _roomiest(sites, problem, row)
        at_once, home = [(0.0, float(jobs.seconds[row]))], names.index(LOCAL) if LOCAL in wish.sites else cluster
        pieces = at_once if is_hurried[row] else _pieces(choices.slots[row], problem.edges)
        moments = [(now + start, now + stop) for start, stop in pieces]
        steps[wish.job] = Step(names[cluster], moments, grams(row, cluster, pieces), grams(row, home, at_once))
    return steps


def _roomiest(sites: list[Site], problem: Problem, row: int) -> int:
    """For a job that has room nowhere, as far as the plan reaches."""
    jobs = problem.jobs
    could_fit = (np.array([site.load.capacity for site in sites]) >= jobs.demand[row]).all(axis=1)
    return int(np.lexsort((-problem.free[:, 0].mean(axis=1), ~could_fit, jobs.kilowatts[row] == 0))[0])


def _pieces(slots: Bools, edges: Floats) -> Pieces:
    turns = edges[np.diff(slots, prepend=False, append=False)].tolist()
    return list(zip(turns[::2], turns[1::2], strict=True))
