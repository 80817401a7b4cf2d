"""How a run went, boiled down to what a report draws."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import NamedTuple

from dibs_coordinator.core.model import Job
from dibs_coordinator.simulator.simulation import Simulation, Stretch

PERIODS = 120
MAX_TIMELINE_TASKS = 300


class Bar(NamedTuple):
    """One run of one task, on the timeline."""

    node: str
    job: str
    user: str
    started_at: float
    ended_at: float
    is_evicted: bool


class Course(NamedTuple):
    began: float
    ended: float
    cpus: list[float]  # These three are means over each of the equal periods.
    gpus: list[float]
    waiting: list[float]
    wait_by_size: dict[int, float]  # By CPUs, rounded up to a power of two.
    wait_by_user: dict[str, float]
    jobs_by_user: Counter[str]
    user_shares: dict[str, list[float]]  # The dominant share held in each period.
    queue_shares: dict[str, list[float]]
    timeline: list[Bar]  # Empty for a big run.


def course_of(run: Simulation) -> Course:
    jobs = [known.job for known in run.jobs.values()]
    began = jobs[0].submitted_at if jobs else 0
    ended = max(run.samples[-1][1] if run.samples else 0, began + 1)

    def by_period(levels: Iterable[tuple[float, float, float]]) -> list[float]:
        return _means(levels, began, ended)

    def waits_by(key: Callable[[Job], object]) -> dict:  # type: ignore[type-arg]
        waits = defaultdict(list)
        for job in jobs:
            if job.started_at is not None:
                waits[key(job)].append(job.started_at - job.submitted_at)
        return {group: fmean(seconds) for group, seconds in waits.items()}

    def shares_by(owner: str) -> dict[str, list[float]]:
        # Of every node that is known, so that a share does not jump when nodes come and go.
        totals = {resource: int(column.sum()) for resource, column in run.cluster.nodes.capacity.items()}
        held: defaultdict[str, defaultdict[str, list[tuple[float, float, float]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for task in run.stretches:
            for resource, amount in task.slot.ask.shape.amounts:
                part = amount / max(totals.get(resource, 0), amount)
                held[getattr(task.slot.ask, owner)][resource].append((task.started_at, task.ended_at, part))
        return {
            name: [max(parts) for parts in zip(*map(by_period, resources.values()), strict=True)]
            for name, resources in held.items()
        }

    def bar(task: Stretch) -> Bar:
        name, until = run.jobs[task.job].job.name, min(task.ended_at, ended)
        return Bar(task.slot.node, name, task.slot.ask.user, task.started_at, until, task.is_evicted)

    cpus, gpus, waiting = (by_period((one[0], one[1], one[column]) for one in run.samples) for column in (2, 3, 4))
    return Course(
        *(began, ended, cpus, gpus, waiting),
        wait_by_size=waits_by(_size_class),
        wait_by_user=waits_by(lambda job: job.ask.user),
        jobs_by_user=Counter(job.ask.user for job in jobs),
        user_shares=shares_by("user"),
        queue_shares=shares_by("queue"),
        timeline=list(map(bar, run.stretches)) if len(run.stretches) <= MAX_TIMELINE_TASKS else [],
    )


def _size_class(job: Job) -> int:
    millicpus = job.ask.shape.millicpus * (job.size if job.gang else 1)
    return 1 << max(0, (millicpus - 1) // 1000).bit_length()


def _means(levels: Iterable[tuple[float, float, float]], began: float, ended: float) -> list[float]:
    """Each level holds from one moment to another, and they add up."""
    means, per_second = [0.0] * PERIODS, PERIODS / (ended - began)
    for since, until, level in levels:
        first, last = (since - began) * per_second, (min(until, ended) - began) * per_second
        for period in range(int(first), min(int(last) + 1, PERIODS)):
            means[period] += level * (min(last, period + 1) - max(first, period))
    return means
