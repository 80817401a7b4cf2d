"""Random clusters and job streams. Every step checks the books (invariants.py): nothing is over-committed,
cpusets do not overlap, no cap is passed, and no gang runs below its minimum."""

import json
import random

import pytest

from dibs_coordinator.core import why
from dibs_coordinator.core.admission import Admitter
from dibs_shared.errors import DibsError
from tests.core.invariants import check_books
from tests.core.stories import Story

SEEDS = range(40)
LEND_SECONDS, GRACE_SECONDS = 1800, 10


def random_cluster(chance):
    nodes = [
        {"name": f"n{n}", "cpus": chance.choice([4, 8]), "mem": "16G", "gpus": chance.choice([0, 2])}
        | {"numa": chance.choice([1, 2]), "threads": chance.choice([1, 2]), "disk": "20G"}
        | {"labels": {"rack": f"r{n % 2}"}}
        for n in range(chance.randint(1, 4))
    ]
    extras = [
        {},
        {},
        {"cap": {"cpus": 6}},
        {"guarantee": {"cpus": 1}},
        {"deserved": {"cpus": 3}},
        {"reclaimable": False},
    ]
    queues = [{"name": "team"} | chance.choice(extras[:3])]
    queues += [{"name": name, "parent": "team"} | chance.choice(extras) for name in "ab"]
    return {"nodes": nodes, "queues": [*queues, {"name": "c", "weight": 2} | chance.choice(extras)]}


def random_job(chance, number, queues="abc", evicting=True):
    minutes = chance.choice([1, 5, 20, 90])
    job = {
        "name": f"j{number}",
        "at": f"{chance.randint(0, 7200)}s",
        "runs": f"{minutes}m",
        "user": chance.choice("uvw"),
    }
    job |= {
        "queue": chance.choice(queues),
        "cpus": chance.choice([0.5, 1, 1, 2, 4]),
        "mem": chance.choice(["1G", "6G"]),
    }
    job |= chance.choice([{}, {}, {}, {"gpus": 1}, {"gpus": 0.4}, {"disk": "6G"}, {"volume": f"v{number}:1M"}])
    if job["cpus"] >= 1:
        job |= chance.choice([{}, {}, {"numa": "single"}, {"numa": "spread"}])
        job |= {"cores": job.pop("cpus")} if chance.random() < 0.15 else {}
    job |= chance.choice([{}, {"time": f"{minutes + chance.choice([0, 10])}m"}])
    job |= chance.choice(
        [
            {},
            {},
            {"array": "1-6"},
            {"tasks": 2},
            {"tasks": 4, "min_tasks": 2},
            {"tasks": 3, "within": "rack"},
            {"tasks": 2, "per_node": 1},
        ]
    )
    if evicting:
        job |= chance.choice([{}, {}, {}, {"priority": 1}, {"priority": 5}, {"best_effort": True}, {"protected": True}])
    return job


def runnable(path, cluster, jobs):
    """Those that can run with the cluster to themselves."""
    kept = []
    for job in jobs:
        try:
            if Story(path, json.dumps(cluster | {"jobs": [job]})).play().summary().finished:
                kept.append(job)
        except DibsError:
            pass
    return kept


def random_story(path, seed, **kinds):
    chance = random.Random(seed)
    cluster = random_cluster(chance)
    jobs = runnable(path, cluster, [random_job(chance, number, **kinds) for number in range(25)])
    return (
        cluster,
        jobs,
        Story(path, json.dumps(cluster | {"jobs": jobs}), seed, placement=chance.choice(["auto", "pack"])),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_every_job_finishes_and_every_eviction_is_followed_by_its_claimants_start(seed, tmp_path):
    _, jobs, run = random_story(tmp_path / "s", seed)
    run.play()
    assert run.summary().finished == len(jobs) and not run.cluster.slots
    for eviction in run.of("evict"):
        assert any(
            bind.job == eviction.by and 0 <= bind.time - eviction.time <= GRACE_SECONDS for bind in run.of("bind")
        )
        assert not run.known(eviction.job).spec.protected


@pytest.mark.parametrize("seed", [*SEEDS, 352, 430, 712])
def test_backfill_keeps_the_targets_promise(seed, tmp_path):
    chance = random.Random(seed)
    cluster = random_cluster(chance) | {"queues": []}
    jobs = [random_job(chance, number, ["default"], evicting=False) for number in range(30)]
    run = Story(tmp_path / "s", json.dumps(cluster | {"jobs": runnable(tmp_path / "s", cluster, jobs)}), seed)
    promised = {}

    def note_promise():
        core = run.cluster
        kept = core.reservations.get(core.targets[0]) if core.targets else None
        if not kept or not kept.tasks or core.jobs[kept.job].started_at is not None:
            return
        by = kept.start_at
        if by is None:
            # A lock promises a start soon after the tasks without limits have left its nodes.
            slots = [
                slot for row in kept.tasks for slot in core.nodes.hosts[row].slots.values() if slot.ask.time is None
            ]
            leases = [core.slots[slot.id].first for slot in slots]
            ends = [(run.now if one.started_at is None else one.started_at) + run.jobs[one.job].runs for one in leases]
            limited = [ends_by for ends_by, _ in core.endings]
            by = max(max(ends, default=run.now) + LEND_SECONDS + GRACE_SECONDS, *limited, 0)
        name = core.jobs[kept.job].name
        promised[name] = min(by, promised.get(name, by))

    run.run(after_each_step=note_promise)
    assert all(run.starts[name] <= by for name, by in promised.items())


@pytest.mark.parametrize("seed", [*SEEDS[:15], 78, 250, 820])
def test_every_job_that_fits_finishes_under_steady_competing_load(seed, tmp_path):
    cluster, jobs, _ = random_story(tmp_path / "s", seed, queues="ac", evicting=False)
    load = [
        {"name": f"load-{queue}", "queue": queue, "user": "z", "array": "1-1000000", "runs": f"{minutes}m"}
        for queue, minutes in (("b", 170), ("c", 230))
    ]
    run = Story(tmp_path / "s", json.dumps(cluster | {"jobs": load + jobs[:6]}), seed)
    for day in range(1, 31):
        run.run(until=day * 86400)
        if len(run.cluster.jobs) == len(load):
            break
    assert [job.name for job in run.cluster.jobs.values()] == ["load-b", "load-c"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_steady_cluster_evicts_nothing(seed, tmp_path):
    cluster, jobs, _ = random_story(tmp_path / "s", seed)
    endless = [{key: value for key, value in job.items() if key not in ("runs", "time")} for job in jobs]
    clock = {"name": "clock", "queue": "c", "cpus": 0, "array": "1-60%1", "runs": "3h"}
    run = Story(tmp_path / "s", json.dumps(cluster | {"jobs": [*endless, clock]}), seed).play()
    assert [event for event in run.of("evict") if event.time > 4 * 3600] == []


@pytest.mark.parametrize("seed", SEEDS[:15])
def test_asking_why_changes_nothing(seed, tmp_path):
    plain, asked = (random_story(tmp_path / "s", seed)[2] for _ in range(2))

    def ask():
        if not asked.cluster.round_due:
            for id in list(asked.cluster.waiting)[:2]:
                job, spec, _ = asked.jobs[id]
                assert why.explain(asked.cluster, job, spec, True).reason
                why.dry_run(asked.cluster, Admitter(asked.cluster).admit(999, spec, "x", True, asked.now), spec, True)
            check_books(asked.cluster)

    plain.run(until=7200)
    asked.run(until=7200, after_each_step=ask)
    assert asked.events == plain.events
