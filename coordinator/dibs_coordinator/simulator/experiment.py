"""One scenario under each of several policies."""

import gc
import os
from collections.abc import Callable
from typing import NamedTuple

from dibs_coordinator.simulator.course import Course, course_of
from dibs_coordinator.simulator.federation import Federation, needs_planner
from dibs_coordinator.simulator.simulation import Simulation
from dibs_shared.scenario import Happening, Scenario, Summary
from dibs_shared.settings import Policy

# Starting Ray takes about as long as simulating this many tasks does.
_TASKS_WORTH_RAY = 50_000
_POLICIES_WORTH_RAY = 3


class Setup(NamedTuple):
    """What all the runs of a comparison have in common."""

    scenario: Scenario
    seed: int = 0
    until: float = float("inf")
    keep_events: bool = False
    keep_course: bool = False

    @property
    def tasks(self) -> int:
        return sum((jobs.count or 1) * jobs.spec.indices.size for jobs in self.scenario.jobs)


class Outcome(NamedTuple):
    summary: Summary
    events: list[Happening]
    course: Course | None


def try_policies(setup: Setup, policies: list[Policy], show: Callable[[float], None] | None = None) -> list[Outcome]:
    """`show` is told what part of the work is done."""
    tasks, cores, count = setup.tasks or 1, len(os.sched_getaffinity(0)), len(policies)
    if count >= _POLICIES_WORTH_RAY and tasks * count >= _TASKS_WORTH_RAY and cores > 1:
        from dibs_coordinator.service.sweep import sweep

        return sweep(try_policy, setup, policies, cores, lambda runs: show and show(runs / count))
    outcomes: list[Outcome] = []
    for policy in policies:
        outcomes.append(
            try_policy(setup, policy, show and (lambda ended: show((len(outcomes) + ended / tasks) / count)))
        )
    return outcomes


def try_policy(setup: Setup, policy: Policy, on_progress: Callable[[int], None] | None = None) -> Outcome:
    """`on_progress` is told how many tasks have ended."""
    kind = Federation if needs_planner(setup.scenario) else Simulation
    run = kind(setup.scenario, policy, setup.seed, setup.keep_events, setup.keep_course)
    gc.freeze()  # A trace is a large heap that lives to the end, so collections need not walk it.
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        run.run(setup.until, on_progress and (lambda: on_progress(run.tasks_ended)))
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
    return Outcome(run.summary(), run.events, course_of(run) if setup.keep_course else None)
