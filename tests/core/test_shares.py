"""Queues, fairness, caps and guarantees. A job without `runs` runs for ever."""

import pytest

from dibs_shared.errors import BadInput


def test_users_take_turns_by_dominant_share(story):
    run = story("""
        nodes: [{name: n1, cpus: 20, mem: 40G}]
        jobs:
        - {name: A, user: a, tasks: 10, min_tasks: 1, cpus: 1, mem: 5G}
        - {name: B, user: b, tasks: 10, min_tasks: 1, cpus: 4, mem: 2G}
    """)
    assert "".join(event.job for event in run.of("bind")) == "ABABAABAA"


def test_what_one_queue_does_not_want_is_shared_by_weight(story):
    run = story("""
        nodes: [{name: n1, cpus: 24}]
        queues: [{name: qa, weight: 1}, {name: qb, weight: 2}, {name: qc, weight: 3}]
        jobs: [{name: A, queue: qa, array: 1-24}, {name: B, queue: qb, array: 1-24}, {name: C, queue: qc, array: 1-3}]
    """)
    assert run.bound == {"A": 7, "B": 14, "C": 3}


def test_an_idle_guarantee_stays_free(story):
    run = story("""
        nodes: [{name: n1, cpus: 20}]
        queues: [{name: qa, guarantee: {cpus: 6}}, {name: qb, cap: {cpus: 4}}, {name: qc}]
        jobs: [{name: B, queue: qb, array: 1-20}, {name: C, queue: qc, array: 1-20}]
    """)
    assert run.bound == {"B": 4, "C": 10}


def test_a_guarantee_comes_off_the_top_and_the_others_share_the_rest(story):
    run = story("""
        nodes: [{name: n1, cpus: 20}]
        queues: [{name: qa, guarantee: cpus=14}, {name: qb}, {name: qc}]
        jobs: [{name: A, queue: qa, array: 1-20}, {name: B, queue: qb, array: 1-20}, {name: C, queue: qc, array: 1-20}]
    """)
    assert run.bound == {"A": 14, "B": 3, "C": 3}


def test_queue_priority_comes_first_and_then_job_priority(story):
    run = story("""
        nodes: [{name: n1, cpus: 4}]
        queues: [{name: qa, priority: 1, deserved: {cpus: 4}}, {name: qb, priority: 5, deserved: {cpus: 4}}]
        jobs:
        - {name: A, queue: qa, tasks: 4}
        - {name: B, queue: qb, tasks: 4, priority: 1}
        - {name: C, queue: qb, tasks: 4, priority: 9}
    """)
    assert (run.bound, run.of("evict")) == ({"C": 4}, [])


TEAM = """
    nodes: [{name: n1, cpus: 16}]
    queues:
    - {name: team, cap: {cpus: 6}}
    - {name: x, parent: team, deserved: {cpus: 3}}
    - {name: y, parent: team, deserved: {cpus: 3}}
    jobs: """


def test_a_parents_cap_binds_its_children_together(story):
    assert story(TEAM + "[{name: X, queue: x, array: 1-6}, {name: Y, queue: y, array: 1-6}]").bound == {"X": 3, "Y": 3}
    with pytest.raises(BadInput, match="team has children"):
        story(TEAM + "[{queue: team}]")
    with pytest.raises(BadInput, match="needs 7 CPUs at once, but queue team is capped at 6 CPUs"):
        story(TEAM + "[{queue: x, tasks: 7}]")


def test_shares_are_fair_down_a_tree_and_over_every_resource(story):
    run = story("""
        nodes: [{name: n1, cpus: 12, mem: 12G}]
        queues: [{name: a}, {name: e}, {name: b, parent: e}, {name: c, parent: e}]
        jobs:
        - {name: A, user: a, queue: a, array: 1-12, mem: 1G}
        - {name: B, user: b, queue: b, array: 1-12}
        - {name: C, user: c, queue: c, array: 1-12, cpus: 0, mem: 1G}
    """)
    assert run.bound == {"A": 6, "B": 6, "C": 6}


def test_a_sibling_that_holds_every_gpu_does_not_cost_a_queue_its_cpus(story):
    run = story("""
        nodes: [{name: n1, cpus: 12, gpus: 4}]
        queues: [{name: a}, {name: e}, {name: b, parent: e}, {name: c, parent: e}]
        jobs:
        - {name: C, queue: c, array: 1-4, cpus: 0, gpus: 1}
        - {name: A, at: 1s, queue: a, array: 1-12}
        - {name: B, at: 1s, queue: b, array: 1-12}
    """)
    assert run.bound == {"A": 6, "B": 6, "C": 4}


def test_gangs_that_are_each_above_their_due_run_one_at_a_time(story):
    run = story("""
        nodes: [{name: n1, cpus: 9}]
        queues: [{name: qa}, {name: qb}]
        jobs: [{name: A, queue: qa, tasks: 5, runs: 5h}, {name: B, queue: qb, tasks: 5, runs: 5h}]
    """)
    assert (run.starts, run.of("evict")) == ({"A": 0, "B": 5 * 3600}, [])


def test_past_use_counts_and_decays(story):
    text = """
        nodes: [{name: n1, cpus: 1}]
        jobs:
        - {name: long, user: heavy, runs: 10h}
        - {name: short, at: 99h, user: light, runs: 1h}
        - {name: H, at: 100h, user: heavy, runs: 1m}
        - {name: L, at: 100h, user: light, runs: 1m}
    """
    assert story(text).starts["L"] < story(text).starts["H"]
    assert story(text, half_life="5h").starts["H"] < story(text, half_life="5h").starts["L"]


def test_a_newcomer_gets_the_next_free_slot(story):
    run = story("""
        nodes: [{name: n1, cpus: 2}]
        jobs: [{name: old, user: a, count: 20, runs: 10m}, {name: new, at: 5m, user: b, runs: 10m}]
    """)
    assert (run.starts["new"], run.of("evict")) == (600, [])


def test_waiting_brings_even_the_lowest_priority_to_the_front(story):
    run = story("""
        nodes: [{name: n1, cpus: 1}]
        jobs: [{name: low, priority: -5, runs: 1h}, {name: stream, user: b, array: 1-200, runs: 1h}]
    """)
    assert run.starts["low"] == 72 * 3600


def test_a_job_above_its_queues_due_finishes_beside_a_busy_neighbour(story):
    run = story("""
        nodes: [{name: n1, cpus: 8}]
        queues: [{name: qa}, {name: qb}]
        jobs: [{name: stream, queue: qb, array: 1-400, runs: 10m}, {name: big, at: 1m, queue: qa, cpus: 6, runs: 3h}]
    """)
    assert run.starts["big"] <= 80 * 60 and run.bound["big"] == 1


def test_small_jobs_do_not_keep_a_big_one_out_of_a_capped_queue(story):
    run = story("""
        nodes: [{name: n1, cpus: 64}]
        queues: [{name: q, cap: {cpus: 4}}]
        jobs:
        - {name: first, queue: q, runs: 3m}
        - {name: stream, queue: q, array: 1-300, runs: 10m}
        - {name: big, at: 1m, user: b, queue: q, cpus: 4, runs: 1h}
    """)
    assert run.starts["big"] <= 80 * 60


def test_licences_are_counted_for_the_whole_cluster_and_named_resources_by_node(story):
    run = story("""
        nodes: [{name: a, count: 2, cpus: 8, resources: {fpga: 1}}, {name: b, cpus: 8}]
        queues: [{name: root, cap: {matlab: 3}}]
        jobs: [{name: M, array: 1-5, resource: {matlab: 1}}, {name: F, array: 1-5, resource: fpga=1}]
    """)
    assert (run.bound["M"], run.nodes("F")) == (3, ["a-0", "a-1"])


def test_nodes_and_demand_come_and_go(story):
    run = story("""
        nodes: [{name: a, cpus: 2, at: 1m, until: 15m}, {name: b, cpus: 2, at: 30m}]
        queues: [{name: qa}, {name: qb}]
        jobs:
        - {name: A, queue: qa, array: 1-3, runs: 10m, retries: 1}
        - {name: B, queue: qb, array: 1-3, runs: 10m, retries: 1}
    """)
    assert run.starts == {"A": 60, "B": 60}
    assert [known.job.succeeded for known in run.jobs.values()] == [3, 3]


def test_a_queues_defaults_and_limits_apply_to_its_jobs(story):
    text = """
        nodes: [{name: n1, cpus: 8, mem: 8G}]
        queues: [{name: q, default_mem: 4G, max_time: 1h, max_priority: 2, users: [ann], max_job: {cpus: 4}}]
        jobs: """
    run = story(text + "[{name: A, queue: q, user: ann, array: 1-3, runs: 2h, priority: 2}]")
    assert [(event.time, event.reason) for event in run.of("finish")] == [(3600, "timeout")] * 2 + [(7200, "timeout")]
    for job, expected in {
        "user: bob": "does not list bob",
        "user: ann, priority: 3": "--priority: queue q allows up to 2",
        "user: ann, time: 2h": "--time: queue q allows up to 1h",
        "user: ann, protected: true": "--protected",
        "user: ann, cpus: 5": "allows one job 4 CPUs",
    }.items():
        with pytest.raises(BadInput, match=expected):
            story(text + f"[{{queue: q, {job}}}]")


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ("{name: a, cap: {cpus: 2}, guarantee: {cpus: 3}}", "the cap of queue a is 2 CPUs"),
        (
            "{name: p, cap: cpus=3}, {name: a, parent: p, guarantee: cpus=2}, {name: b, parent: p, guarantee: cpus=2}",
            "4 CPUs",
        ),
        ("{name: a, parent: b}, {name: b, parent: a}", "cycle"),
        ("{name: a, parent: nobody}", "no queue 'nobody'"),
        ("{name: a, wieght: 2}", "line 2: 'wieght' is not a queue option. Did you mean 'weight'"),
        ("{name: a, weight: 0}", "weight"),
        ("{name: a, cap: {cpu: 2}}", "write cpus"),
    ],
)
def test_queues_that_make_no_sense_are_refused(story, queues, expected):
    with pytest.raises(BadInput, match=expected):
        story(f"nodes: [{{cpus: 8}}]\nqueues: [{queues}]")
