"""The planner under a virtual clock, and its solver on random problems."""

import random

import numpy as np
import pytest

from dibs.scenariofile import read_scenario
from dibs_coordinator.planner import reading, solving
from dibs_coordinator.planner.experience import Experience
from dibs_coordinator.planner.menu import Menu
from dibs_coordinator.planner.model import Site, Wish
from dibs_coordinator.planner.planning import Planner
from dibs_coordinator.simulator.federation import Federation
from dibs_shared.carbon import Load, Power, Series
from dibs_shared.errors import BadInput
from dibs_shared.scenario import Scenario, SimulatedCluster, SimulatedJobs, SimulatedNodes
from dibs_shared.settings import Policy
from dibs_shared.spec import make_spec

HOUR = 3600


def hourly(*grams):
    """The last holds for two days."""
    return Series.of((HOUR * hour, grams[min(hour, len(grams) - 1)]) for hour in range(48))


def job(name, hours=1, at=0, after=(), **options):
    spec = make_spec({"command": ["job"], "time": f"{hours}h", "grace": "0s"} | options)
    return SimulatedJobs(spec, name, {"after": list(after)} if after else {}, at * HOUR, hours * HOUR, name=name)


def run(grids, *jobs, cpus=4, **policy):
    clusters = [SimulatedCluster(name, Power(), series) for name, series in grids.items()]
    nodes = [SimulatedNodes(name, cpus=cpus, cluster=name) for name in grids]
    simulation = Federation(Scenario(nodes, [], list(jobs), clusters=clusters), Policy(**policy))
    simulation.run()
    starts = {}
    for event in simulation.events:
        if event.event == "bind":
            starts.setdefault(event.job, []).append((event.node, event.time / HOUR))
    return starts, simulation.summary()


def test_a_job_waits_for_the_cleanest_hours_that_its_deadline_and_the_margin_allow():
    grid = {"local": hourly(500, 500, 300, 400, 400, 100, 100, 500)}
    starts, summary = run(grid, job("patient", 2, deadline="12h"), job("tight", deadline="4h"), job("none"))
    assert starts == {"patient": [("local", 5)], "tight": [("local", 2)], "none": [("local", 0)]}
    assert summary.grams == pytest.approx(Power().kilowatts((1, 0, 0)) * (200 + 300 + 500)) and not summary.late


def test_it_is_grams_that_count_and_not_their_reciprocals():
    starts, _ = run({"local": hourly(950, 50, 950, 200, 200, 950)}, job("a", 2, deadline="12h"))
    assert starts["a"] == [("local", 3)]


def test_jobs_that_do_not_all_fit_the_best_hour_take_the_next_best():
    jobs = [job(name, cpus=4, deadline="12h") for name in "abc"]
    starts, _ = run({"local": hourly(500, 300, 500, 100, 500, 200, 500)}, *jobs)
    assert sorted(one[0][1] for one in starts.values()) == [1, 3, 5]


def test_only_a_job_that_allows_it_goes_to_a_cleaner_cluster_and_without_a_deadline_at_once():
    grids = {"local": hourly(500), "north": hourly(300, 100)}
    starts, _ = run(
        grids, job("stays", deadline="9h"), job("goes", deadline="9h", cluster="any"), job("eager", cluster="any")
    )
    assert starts == {"stays": [("local", 0)], "goes": [("north", 1)], "eager": [("north", 0)]}


def test_without_sustainability_the_earliest_finish_is_planned():
    jobs = [job(name, cpus=4, deadline="9h", cluster="any") for name in "abc"]
    starts, _ = run({"local": hourly(500, 500, 100), "north": hourly(400, 400, 100)}, *jobs, carbon=False)
    assert sorted(one[0] for one in starts.values()) == [("local", 0), ("local", 1), ("north", 0)]


@pytest.mark.parametrize(("suspendable", "stop_cost", "runs"), [(True, "10m", 2), (False, "10m", 1), (True, "3h", 1)])
def test_a_job_is_stopped_only_if_it_is_suspendable_and_the_stop_pays(suspendable, stop_cost, runs):
    grid = {"local": hourly(*[100] * 4, *[600] * 6, *[100] * 4, 600)}
    starts, summary = run(grid, job("a", 7, deadline="20h", suspendable=suspendable), stop_cost=stop_cost)
    assert (len(starts["a"]), summary.suspensions, summary.late) == (runs, runs - 1, [])
    assert summary.kwh == pytest.approx(Power().kilowatts((1, 0, 0)) * (7 + (runs - 1) / 6))


def test_a_suspendable_job_with_time_to_spare_gives_way_to_one_that_would_be_late():
    long, urgent = job("long", 10, cpus=4, deadline="40h", suspendable=True), job("urgent", at=2, cpus=4, deadline="3h")
    _, summary = run({"local": hourly(300)}, long, urgent)
    assert (summary.suspensions, summary.late) == (1, [])


def test_a_parent_is_due_in_time_for_its_child():
    grid = {"local": hourly(*range(900, 100, -50))}
    starts, summary = run(grid, job("parent", 2, deadline="10h"), job("child", 3, deadline="10h", after=["parent"]))
    assert starts["parent"][0][1] > 0 and not summary.late


@pytest.mark.parametrize(
    "text",
    [
        "nodes: [{cpus: 64}]\nqueues: [{name: q, cap: {cpus: 8}}]\njobs: [{queue: q, count: 6, cpus: 8, $}]",
        "nodes: [{cpus: 64}, {name: b, cpus: 8, labels: {k: v}}]\njobs: [{on: k=v, count: 6, cpus: 8, $}]",
        "nodes: [{count: 3, cpus: 32, gpus: 4}]\njobs: [{count: 4, gpus: 3, $}]",
        "nodes: [{cpus: 8}]\njobs: [{name: p, $}, {after: p, array: 1-48, $}]",
    ],
    ids=["a cap", "a label", "whole nodes", "a child's waves"],
)
def test_deadlines_hold_where_the_cluster_is_narrower_than_one_pool(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text.replace("$", "time: 2h, deadline: 24h"))
    scenario = read_scenario(str(tmp_path / "s.yaml"))
    scenario.clusters = [SimulatedCluster(intensity=hourly(*range(900, 100, -20)))]
    simulation = Federation(scenario, Policy())
    simulation.run()
    assert not simulation.summary().late and simulation.events[0].time > 4 * HOUR


def test_a_suspendable_job_is_not_stopped_for_ordinary_work():
    _, summary = run({"local": hourly(300)}, job("a", 3, cpus=4, deadline="20h", suspendable=True), job("b", at=1))
    assert not summary.suspensions


def test_short_jobs_are_released_by_the_minutes_and_not_one_for_each_cpu():
    wishes = [Wish(id, "u", (1, 0, 0), 1, 1, 1, 10, 0, 0, 9 * HOUR, ("local",), False, False) for id in range(50)]
    draft = Planner(Experience(), 0, [Site("local", Power(), Load((2, 0, 0)), hourly(300))], 1800, 600).draft(wishes)
    assert all(step.runs_at(0) for step in draft.all_steps(solving.for_least_carbon(draft.problem)).values())


def test_nothing_waits_for_carbon_while_it_could_help_a_late_job():
    def start_of_patient(ordinary, *others):
        wishes = [
            Wish(id, "u", (cpus, 0, 0), 1, 1, 1, hours * HOUR, 0, 0, due * HOUR, ("local",), False, False)
            for id, (cpus, hours, due) in enumerate([(1, 1, 30), *others])
        ]
        site = Site("local", Power(), Load((5, 0, 0), ordinary=ordinary), hourly(*[500] * 20, 100, 500))
        draft = Planner(Experience(), 0, [site], 1800, 600).draft(wishes)
        return draft.all_steps(solving.for_least_carbon(draft.problem))[0].start_at / HOUR

    assert start_of_patient([], (4, 3, 5), (4, 3, 5)) == 0
    assert start_of_patient([(9 * HOUR, (4, 0, 0))], (4, 3, 5)) == 20


def test_a_released_job_that_is_still_in_line_keeps_its_room():
    simulation = Federation(
        Scenario([SimulatedNodes("n", cpus=4)], [], [job(name, 2, cpus=3) for name in "ab"]), Policy()
    )
    simulation.run(until=60)
    load = reading.load_of(simulation.cluster, simulation.jobs, ())
    assert sum(amounts[0] for _, amounts in load.flexible) == 6 and load.queued == (0, 0, 0)


def test_a_job_does_not_wait_on_a_forecast_that_has_run_out():
    starts, _ = run({"local": hourly(500, 100)}, job("a", at=50, deadline="12h"))
    assert starts["a"] == [("local", 50)]


def test_an_array_is_planned_in_waves_beside_a_job_that_never_ends():
    endless = SimulatedJobs(make_spec({"command": ["job"]}), "", runs=40 * HOUR)
    array = job("array", at=0.1, array="1-6", deadline="16h")
    starts, _ = run({"local": hourly(500, 500, 500, 500, 100, 100, 500)}, endless, array)
    assert [at for _, at in starts["array"]] == [4, 4, 4, 5, 5, 5]


def test_ordinary_work_keeps_its_room_in_the_plan():
    starts, summary = run(
        {"local": hourly(500, 100, 500, 500, 200, 500)}, job("ordinary", 3, cpus=4), job("a", at=0.1, deadline="16h")
    )
    assert starts["a"] == [("local", 4)] and not summary.late


@pytest.mark.parametrize(
    ("options", "cause"), [({"deadline": "30m"}, "cannot be met"), ({"cluster": "x"}, "no cluster")]
)
def test_a_scenario_is_refused_as_a_submission_is(options, cause):
    with pytest.raises(BadInput, match=cause):
        run({"local": hourly(1)}, job("a", **options))


def random_problem(seed):
    chance, names, wishes = random.Random(seed), ("local", "b", "c"), []
    for id in range(chance.choice([3, 15, 60])):
        each, limit = (
            (chance.choice([0, 1, 4, 16]), chance.choice([0, 8]), chance.choice([0, 0, 2])),
            chance.choice([60, 2000, 9000, 30_000]),
        )
        is_running, due = chance.random() < 0.1, limit + chance.uniform(0, 30) * HOUR
        sites = tuple(chance.sample(names, 1 if is_running else chance.randint(1, 3)))
        wishes.append(
            Wish(id, "u", each, 1, 1, 1, limit, 0, 0, due, sites, is_running or chance.random() < 0.4, is_running)
        )
    sites = [
        Site(
            name,
            Power(),
            Load((32, 64, chance.choice([2, 8])), ordinary=[(chance.uniform(0, 9e4), (8, 0, 0))]),
            hourly(*(chance.choice([0, chance.uniform(20, 700)]) for _ in range(40))),
        )
        for name in names
    ]
    return Planner(Experience(), chance.uniform(0, HOUR), sites, 1800, 600).draft(wishes)


@pytest.mark.parametrize("seed", range(30))
def test_a_plan_fits_holds_all_the_work_and_is_in_time(seed):
    draft = random_problem(seed)
    problem, (choices, is_late) = draft.problem, solving.for_least_carbon(draft.problem)
    jobs, rows = problem.jobs.submitted(), np.isfinite(choices.grams).nonzero()[0]
    assert (Menu(problem, jobs).use(rows, choices.take(rows)) <= problem.free + 1e-5).all()
    steps = draft.all_steps((choices, is_late))
    assert steps.keys() == {wish.job for wish in draft.wishes}
    for wish, late in zip(draft.wishes, is_late, strict=True):
        cluster, pieces, *_ = steps[wish.job]
        assert cluster in wish.sites and (wish.suspendable or len(pieces) == 1)
        assert sum(stop - start for start, stop in pieces) >= wish.limit + 600 * (len(pieces) - 1) - 1e-3
        end = pieces[-1][0] + wish.limit - sum(stop - start for start, stop in pieces[:-1])
        assert late or pieces[0][0] == draft.now or end <= wish.due_at - 1800


def with_and_without_carbon(seed):
    chance = random.Random(seed)
    grids = {
        name: hourly(*(300 + 200 * np.sin(np.arange(48) / 4 + chance.uniform(0, 6)))) for name in ("local", "north")
    }
    jobs = [
        job(
            f"j{number}",
            chance.randint(1, 4),
            chance.uniform(0, 8),
            cpus=chance.randint(1, 4),
            deadline=f"{chance.randint(10, 20)}h",
            cluster=chance.choice(["any", "local"]),
            suspendable=chance.random() < 0.5,
        )
        for number in range(8)
    ]
    return [run(grids, *jobs, carbon=carbon)[1] for carbon in (True, False)]


def test_deadlines_that_the_earliest_finish_meets_are_met_with_less_carbon_overall():
    pairs = list(map(with_and_without_carbon, range(8)))
    assert all(set(planned.late) <= set(blind.late) and planned.finished == 8 for planned, blind in pairs)
    assert sum(planned.grams for planned, _ in pairs) < 0.85 * sum(blind.grams for _, blind in pairs)
