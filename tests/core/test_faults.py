"""Random work, orders and faults from a seed, with everything recounted after each step."""

import random
from collections import Counter

import pytest

from dibs_coordinator.core import events
from dibs_shared.settings import QueueSpec
from tests.core.rig import GIB, Rig


def random_job(rig, chance):
    options = {"cpus": chance.choice([0, 0.5, 1, 1, 1, 2]), "mem": chance.choice([None, None, "3G"])}
    options["array"] = chance.choice([None, "1-5", "1-60", "1-60%2"])
    options["retries"] = chance.choice([0, 0, 2])
    options |= {"user": chance.choice("uv"), "queue": chance.choice("pq"), "priority": chance.choice([0, 0, 0, 2])}
    options |= {"time": chance.choice([None, "1m", "1h"]), "best_effort": chance.random() < 0.1}
    if chance.random() < 0.3:
        options |= {"array": None, "mem": None, "cpus": 1, "tasks": 3, "min_tasks": chance.choice([1, 2, 3])}
    if rig.jobs and chance.random() < 0.2:
        options[chance.choice(["after", "after_any", "after_fail"])] = chance.choice(list(rig.jobs))
    return options


def step(rig, chance):
    agent, roll = chance.choice(list(rig.agents.values())), chance.random()
    job = chance.choice(list(rig.jobs.values())) if rig.jobs else None
    rig.now += 0.001
    if roll < 0.05 or not job:
        rig.submit(**random_job(rig, chance))
    elif roll < 0.06:
        rig.handle(events.Cancelled(job.id, None if job.gang else chance.choice([None, chance.randrange(job.size)])))
    elif roll < 0.08:
        rig.handle(events.Held(job.id, not job.held))
    elif roll < 0.085:
        rig.restart()
    elif roll < 0.09:
        agent.lose_power(records_kept=chance.randint(0, len(agent.journal)))
    elif roll < 0.10:
        agent.disconnect()
    elif not agent.connected and roll < 0.3:
        agent.connect()
    elif agent.inbox and roll < 0.5:
        agent.obey()
    elif agent.queues and roll < 0.52:
        agent.give_back(chance.choice(list(agent.queues)))
    elif agent.running and roll < 0.85:
        agent.finish(chance.choice(list(agent.running)), int(chance.random() < 0.05))
    elif agent.connected:
        agent.report()


@pytest.mark.parametrize("seed", range(30))
def test_every_task_ends_and_no_attempt_starts_twice(seed, tmp_path):
    rig, chance = Rig(tmp_path, seed), random.Random(seed)
    rig.handle(events.QueuesChanged([QueueSpec("p", cap={"cpus": "4"}), QueueSpec("q")]))
    for name in "ab":
        rig.add_node(name, cpus=chance.choice([2, 3]), mem=4 * GIB)
    for _ in range(600):
        step(rig, chance)
        rig.check()

    for agent in rig.agents.values():
        agent.connect()
    for job in list(rig.cluster.jobs):
        rig.handle(events.Held(job, False))
    for _ in range(3000):
        rig.now += 0.1
        rig.handle(events.PolicyChanged(rig.cluster.policy))
        if not rig.cluster.jobs:
            break
        rig.finish_running()
    assert not (rig.cluster.jobs or rig.cluster.slots or rig.cluster.dependents)
    assert max(Counter(rig.starts).values()) == 1
    # Whatever ran again had failed with a retry left, or was recorded as evicted, or its gang was.
    excused = "reason IN ('evicted', 'requeued') OR state = 'failed'"
    for job, position, attempt in rig.starts:
        query = f"SELECT count(*) FROM attempts WHERE job = ? AND (position = ? OR ?) AND ({excused})"
        is_gang = rig.jobs[job].gang is not None
        assert attempt <= 1 + rig.store.one(query, job, position, is_gang) or (is_gang and job in rig.evicted)
    started = Counter(job for job, _ in {start[:2] for start in rig.starts})
    assert all(job.succeeded <= started[job.id] for job in rig.jobs.values())
