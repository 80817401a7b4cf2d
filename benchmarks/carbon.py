"""dibs's planner beside Caspian's model, a carbon-blind planner and a lower bound. docs/carbon.md has the method.

DIBS_TEST_DATA names the folder that holds carbon/ and traces/. Arguments pick cases by a word of their names;
`speed` times one large plan instead.
"""

import itertools
import os
import random
import statistics
import sys
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import caspian
import numpy as np
from caspian import HOUR, Job

from dibs.intensityfile import read_intensity
from dibs.traces.files import read_workload
from dibs.traces.pool import Machine
from dibs_coordinator.planner import solving
from dibs_coordinator.planner.experience import Experience
from dibs_coordinator.planner.model import Site, Wish
from dibs_coordinator.planner.planning import Planner
from dibs_coordinator.planner.problem import DAY, PERIOD_SECONDS
from dibs_coordinator.simulator.federation import Federation
from dibs_shared.carbon import Load, Power, Series
from dibs_shared.scenario import Scenario, SimulatedCluster, SimulatedJobs, SimulatedNodes
from dibs_shared.settings import Policy
from dibs_shared.spec import JobSpec
from dibs_shared.units import parse_duration

DATA = Path(os.environ["DIBS_TEST_DATA"])
ZONES = {"one": ["DE-LU"], "similar": ["US-CAL-CISO", "GB", "DE-LU"], "unlike": ["DE-LU", "CA-ON", "AU-NSW"]}
LOADS = {"light": 0.3, "heavy": 0.7}
SEASONS = {"winter": 1, "spring": 4, "summer": 7, "autumn": 10}
CPUS, DAYS, SHORTEST, LONGEST, SLACK_HOURS = 100, 4, 600, DAY, (6, 36)


@cache
def trace():
    path = next((DATA / "traces/swf").glob("KTH-*"))
    rows = [(one, parse_duration(one.spec.time)) for one in read_workload(str(path), None, Machine()).jobs]
    return [(one, limit) for one, limit in rows if one.runs >= SHORTEST and limit <= LONGEST]


def jobs_for(cpu_seconds, chance):
    """The same days of several weeks of the log, laid over one another until they hold that much work."""
    jobs = []
    for week in chance.sample(range(4, 44), 40):
        found = [(one, limit) for one, limit in trace() if 0 <= one.at - week * 7 * DAY < DAYS * DAY]
        for one, limit in chance.sample(found, len(found)):
            at, cpus = one.at - week * 7 * DAY, int(one.spec.cpus)
            jobs.append(Job(at, cpus, one.runs, limit, at + limit + HOUR * chance.randint(*SLACK_HOURS), one.user))
            if (cpu_seconds := cpu_seconds - cpus * one.runs) <= 0:
                return sorted(jobs)
    raise AssertionError("the log is too short")


@cache
def intensity(zone):
    return read_intensity(str(DATA / f"carbon/electricitymaps/{zone}_2023_hourly.csv"))


@cache
def errors(zone):
    """Of real day-ahead forecasts, hour by hour, as ratios."""
    path = str(DATA / f"carbon/forecast-vs-actual/{zone}_carbon_from_src_prod_forecasts_direct.csv")
    said, real = (
        read_intensity(path, column=name).grams[:-1] for name in ("carbon_from_src_forecasts", "carbon_intensity")
    )
    return np.divide(said, real)


def cluster_in(zone, name, month, chance):
    start = datetime(2023, month, 9, tzinfo=UTC).timestamp()
    real = intensity(zone).between(start - DAY, start + 20 * DAY - 1).since(start)
    ratios = errors("CISO" if "CISO" in zone else "DE")[24 * chance.randrange(150) :]
    said = [*(np.array(real.grams[:-1]) * ratios[: len(real.grams) - 1]).tolist(), None]
    return SimulatedCluster(name, Power(), real, Series(real.times, said))


def with_dibs(jobs, clusters, policy):
    nodes = [SimulatedNodes(one.name, cpus=CPUS, cluster=one.name) for one in clusters]
    simulated = []
    for number, job in enumerate(jobs):
        spec = JobSpec(["job"], cpus=job.cpus, time=f"{job.limit:f}s", grace="0s", suspendable=number % 2 == 0)
        spec.deadline, spec.cluster = f"{job.deadline - job.at:f}s", ["any"]
        simulated.append(SimulatedJobs(spec, "", {}, job.at, job.runs, job.user))
    run = Federation(Scenario(nodes, [], simulated, clusters=clusters), policy)
    run.run()
    return run.summary().grams, np.array([known.job.ended_at for known in run.jobs.values()])


def lower_bound(jobs, clusters):
    """It knows every arrival, run time and intensity, and may stop, move and slow jobs at no cost."""
    ways = [
        (id, hour, min(job.deadline, (hour + 1) * HOUR) - max(job.at, hour * HOUR))
        for id, job in enumerate(jobs)
        for hour in range(int(job.at // HOUR), int(-(-job.deadline // HOUR)))
    ]
    job, hour, seconds = (np.array(column) for column in zip(*ways, strict=True))
    hours, count = hour.max() + 1, len(ways)
    cpus, runs = np.array([one.cpus for one in jobs]), np.array([one.runs for one in jobs])
    rates = np.array([[one.intensity.mean(at * HOUR, (at + 1) * HOUR) for at in range(hours)] for one in clusters])
    kwh = np.array([Power().kilowatts((one, 0, 0)) for one in cpus])[job] * seconds / HOUR
    columns, rows, values = [], [], []
    for number in range(len(clusters)):
        columns += [number * count + np.arange(count)] * 3
        rows += [job, len(jobs) + np.arange(count), len(jobs) + count + number * hours + hour]
        values += [seconds / HOUR, np.ones(count), cpus[job] * seconds / HOUR]
    most = np.concatenate([runs / HOUR, np.ones(count), np.full(len(clusters) * hours, CPUS)])
    maximise = caspian.maximiser(*map(np.concatenate, (columns, rows, values)), most, "interior point")
    shares = maximise((10 * rates.max() - rates[:, hour]) * kwh)  # Every kWh is worth running.
    left = Power().kilowatts((1, 0, 0)) * (cpus @ runs) / HOUR - (shares * kwh).sum()
    return (shares * kwh * rates[:, hour]).sum() + left * rates.min()


def case(zones, load, season):
    chance = random.Random(f"{zones} {load} {season}")
    jobs = jobs_for(LOADS[load] * len(ZONES[zones]) * CPUS * DAYS * DAY, chance)
    names = ["local", "second", "third"]
    return jobs, [
        cluster_in(zone, name, SEASONS[season], chance) for zone, name in zip(ZONES[zones], names, strict=False)
    ]


PLANNERS = {
    "blind": lambda jobs, clusters: with_dibs(jobs, clusters, Policy(carbon=False)),
    "Caspian": lambda jobs, clusters: caspian.replay(jobs, clusters, CPUS, PERIOD_SECONDS),
    "dibs": lambda jobs, clusters: with_dibs(jobs, clusters, Policy()),
}


def compare(words):
    print("| Case | Jobs | Bound, kg |", " | ".join(PLANNERS), "| Gap ratio |")
    print("Each planner: grams above the bound, deadlines missed (of those that blind meets), mean delay in hours.")
    ratios = []
    for name in itertools.product(ZONES, LOADS, SEASONS):
        if not set(words) <= set(name):
            continue
        jobs, clusters = case(*name)
        bound, cells = lower_bound(jobs, clusters), []
        at, _, runs, _, deadlines = np.array([job[:5] for job in jobs]).T
        results = {planner: run(jobs, clusters) for planner, run in PLANNERS.items()}
        for grams, ends in results.values():
            late = ends > deadlines
            lost = (late & (results["blind"][1] <= deadlines)).sum()
            cells.append(f"{grams / bound - 1:.1%}, {late.sum()} ({lost}), {(ends - at - runs).mean() / HOUR:.1f}")
        ratios.append((results["dibs"][0] - bound) / max(1e-9, results["Caspian"][0] - bound))
        print(
            f"| {', '.join(name)} | {len(jobs)} | {bound / 1000:.1f} |",
            *(f"{cell} |" for cell in cells),
            f"{ratios[-1]:.2f} |",
            flush=True,
        )
    print(
        f"Gap ratio: median {statistics.median(ratios):.2f}, at most half in {sum(one <= 0.5 for one in ratios)} cases"
    )


def speed():
    """Jobs of the log that fill 60% of ten clusters for a day, a third of them with GPUs."""

    def problem(count):
        chance = random.Random(count)
        wishes = []
        for id, (one, limit) in enumerate(chance.choices([row for row in trace() if row[1] <= 8 * HOUR], k=count)):
            each = one.spec.cpus, one.spec.cpus * chance.choice([2, 4, 8]), chance.choice([0, 0, 0, 0, 1, 4])
            due = chance.uniform(limit + 4 * HOUR, DAY)
            wishes.append(Wish(id, one.user, each, 1, 1, 1, limit, 0, 0, due, tuple("abcdefghij"), id % 3 == 0, False))
        capacity = tuple((sum(np.array(one.each) * one.limit for one in wishes) / DAY / 0.6 / 10).tolist())
        zones = zip(
            "abcdefghij", itertools.cycle(sorted({*itertools.chain(*ZONES.values())})), itertools.cycle([1, 4, 7, 10])
        )
        return wishes, [
            Site(name, Power(), Load(capacity), cluster_in(zone, name, month, chance).forecast)
            for name, zone, month in zones
        ]

    def ours(wishes, sites):
        began = time.process_time()
        draft = Planner(Experience(), 0, sites, 1800, 600).draft(wishes)
        draft.all_steps(solving.for_least_carbon(draft.problem))
        return time.process_time() - began

    wishes, sites = problem(1000)
    small, large = statistics.median(ours(wishes, sites) for _ in range(3)), ours(*problem(10_000))
    print(f"dibs: 1,000 jobs {small:.2f} s; 10,000 jobs {large:.2f} s, {large / small:.1f} times that", flush=True)
    demand, capacity = (
        np.array([one.each for one in wishes])[:, ::2],
        np.array([one.load.capacity for one in sites])[:, ::2],
    )
    lengths, due = np.array([(-(-one.limit // 1800), 1 + one.due_at // 1800) for one in wishes], int).T
    rates = np.array([[one.forecast.mean(slot * 1800, slot * 1800) for slot in range(48)] for one in sites])
    for name in caspian.METHODS:
        began = time.process_time()
        try:
            caspian.plan(demand, lengths, due, capacity, rates, name)
            outcome = "solved"
        except ArithmeticError as error:
            outcome = str(error)
        seconds = time.process_time() - began
        print(f"Caspian by {name}: {outcome} after {seconds:.1f} s; dibs takes 1/{seconds / small:.1f}", flush=True)


if __name__ == "__main__":
    speed() if sys.argv[1:] == ["speed"] else compare(sys.argv[1:])
