"""Preemption by priority, and reclaim between queues."""

import pytest

LOW = "{name: L, priority: 1, tasks: 6, min_tasks: 1, grace: 30s%s}"


def test_only_the_last_task_goes_and_the_claimant_starts_when_it_has_gone(story):
    run = story(f"nodes: [{{cpus: 7}}]\njobs: [{LOW % ''}, {{name: H, at: 1m, priority: 9, cpus: 2, runs: 1m}}]")
    assert [(event.time, event.task, event.by) for event in run.of("evict")] == [(60, 5, "H")]
    assert [(event.time, event.job) for event in run.of("bind")[6:]] == [(90, "H"), (150, "L")]


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ("", "priority: 9, cpus: 1"),
        ("", "priority: 1, cpus: 2"),
        ("", "priority: 9, cpus: 2, no_preempt: true"),
        (", protected: true", "priority: 9, cpus: 2"),
    ],
)
def test_nobody_is_evicted_without_need_or_right(story, low, high):
    assert story(f"nodes: [{{cpus: 7}}]\njobs: [{LOW % low}, {{at: 1m, {high}}}]").of("evict") == []


def test_a_lowered_priority_is_no_reason_to_be_evicted(story):
    assert story("nodes: [{cpus: 1}]\njobs: [{priority: -5}, {at: 1m}]").of("evict") == []


def test_a_cap_is_made_room_under_though_the_node_has_room(story):
    run = story("""
        nodes: [{cpus: 16}]
        queues: [{name: q, cap: {cpus: 4}}]
        jobs: [{name: L, queue: q, priority: 1, tasks: 4, min_tasks: 1}, {name: H, at: 1m, queue: q, priority: 9, cpus: 2}]
    """)
    assert (run.tasks("evict"), run.starts["H"]) == (["L3", "L2"], 70)


def test_nobody_is_evicted_for_a_gang_that_would_still_not_start(story):
    run = story("""
        nodes: [{name: n1, cpus: 4}, {name: n2, cpus: 4}]
        jobs:
        - {name: L, node: n1, priority: 1, array: 1-4}
        - {name: K, node: n2, cpus: 4, protected: true}
        - {name: H, at: 1m, priority: 9, tasks: 2, cpus: 3}
    """)
    assert run.of("evict") == []


def test_nobody_is_evicted_if_a_protected_job_leaves_too_little(story):
    run = story("""
        nodes: [{cpus: 8}]
        jobs: [{cpus: 4, protected: true}, {cpus: 4}, {name: H, at: 1m, priority: 9, cpus: 6}]
    """)
    assert run.of("evict") == [] and "too few free CPUs" in run.summary().waiting["H"]


def test_a_gang_goes_whole_and_waits_whole(story):
    run = story("""
        nodes: [{name: n, count: 2, cpus: 2}]
        jobs: [{name: L, priority: 1, tasks: 4}, {name: H, at: 1m, priority: 9, runs: 1h}]
    """)
    assert sorted(run.tasks("evict")) == ["L0", "L1", "L2", "L3"]
    assert [event.time for event in run.of("bind")[4:]] == [70] + [3670] * 4


def test_one_gang_is_evicted_where_one_is_enough(story):
    run = story("""
        nodes: [{name: n, count: 3, cpus: 8, gpus: 3}]
        jobs: [{name: L, count: 3, tasks: 3, per_node: 1, gpus: 1}, {name: H, at: 1m, priority: 9, tasks: 3, gpus: 1}]
    """)
    assert [event.job for event in run.of("evict")] == ["L-2"] * 3 and run.bound["H"] == 3


def test_extra_ranks_go_before_any_gang_is_broken(story):
    run = story("""
        nodes: [{cpus: 6}]
        jobs: [{name: E, tasks: 4, min_tasks: 2}, {name: G, tasks: 2}, {name: H, at: 1m, priority: 1, cpus: 2}]
    """)
    assert run.tasks("evict") == ["E3", "E2"]


def test_victims_that_turn_out_not_to_be_needed_are_spared(story):
    run = story("""
        nodes: [{cpus: 6}]
        jobs: [{name: big, cpus: 4}, {name: small, count: 2}, {name: H, at: 1m, priority: 1, cpus: 4}]
    """)
    assert run.tasks("evict") == ["big0"]


def test_the_lowest_priority_goes_whichever_node_it_is_on(story):
    run = story("""
        nodes: [{name: n, count: 3}]
        jobs: [{name: M, priority: 2}, {name: L, priority: 1}, {name: N, at: 1s, priority: 3}, {at: 1m, priority: 9}]
    """)
    assert run.tasks("evict") == ["L0"]


def test_a_second_claimant_uses_what_the_first_has_freed(story):
    run = story("""
        nodes: [{name: n, count: 2, cpus: 8}]
        jobs:
        - {name: L, count: 2, cpus: 8, grace: 5m}
        - {name: H1, at: 1m, priority: 1, cpus: 4}
        - {name: H2, at: 2m, priority: 1, cpus: 4}
    """)
    assert (len(run.of("evict")), run.starts["H1"], run.starts["H2"]) == (1, 360, 360)


RECLAIM = """
    nodes: [{cpus: 8}]
    queues: [{name: qa, reclaimable: %s}, {name: qb}]
    jobs: [{name: A, queue: qa, tasks: 8, min_tasks: 1}, {name: B, at: 1m, queue: qb, tasks: 3, no_preempt: %s}]
"""


def test_a_queue_takes_back_what_it_is_due(story):
    assert story(RECLAIM % (True, False)).tasks("evict") == ["A7", "A6", "A5"]
    assert story(RECLAIM % (False, False)).of("evict") == []
    assert story(RECLAIM % (True, True)).of("evict") == []
    assert story(RECLAIM % (True, False), reclaim="false").of("evict") == []


def test_a_queue_within_its_due_does_not_pay_for_one_that_cannot_be_reclaimed_from(story):
    run = story("""
        nodes: [{name: n1, cpus: 4}, {name: n2, cpus: 8}]
        queues: [{name: qa}, {name: qb}, {name: qc, reclaimable: false}]
        jobs:
        - {queue: qa, node: n1, array: 1-4}
        - {queue: qc, node: n2, array: 1-8}
        - {at: 1m, queue: qb, tasks: 2}
    """)
    assert run.of("evict") == []


def test_freed_room_is_the_claimants_and_nothing_loops(story):
    run = story("""
        nodes: [{cpus: 10}]
        queues: [{name: qa, deserved: {cpus: 4}}, {name: qb, deserved: {cpus: 6}}]
        jobs:
        - {name: A, queue: qa, cpus: 6}
        - {name: B, queue: qb}
        - {name: C, at: 1m, queue: qb, cpus: 5}
        - {name: tick, at: 2m, queue: qb, cpus: 0, array: 1-100%1, runs: 1h}
    """)
    assert (run.tasks("evict"), run.starts["C"], run.bound["A"]) == (["A0"], 70, 1)


def test_two_queues_do_not_take_from_each_other_in_turn(story):
    run = story("""
        nodes: [{cpus: 9}]
        queues: [{name: a, deserved: {cpus: 4}}, {name: b, deserved: {cpus: 4}}]
        jobs:
        - {name: A, queue: a, count: 3, cpus: 3}
        - {name: B, at: 1m, queue: b, count: 3, cpus: 3}
        - {name: tick, at: 2m, queue: b, cpus: 0, array: 1-20%1, runs: 1h}
    """)
    assert run.tasks("evict") == ["A-20"] and sum(job.startswith("B") for job in run.bound) == 1


def test_reclaim_takes_from_the_nearest_queue_and_evens_out_the_debtors(story):
    run = story("""
        nodes: [{cpus: 12}]
        queues: [{name: a}, {name: b}, {name: team}, {name: x, parent: team}, {name: y, parent: team}]
        jobs:
        - {name: A, queue: a, array: 1-9}
        - {name: B, queue: b, array: 1-9}
        - {name: X, at: 1m, queue: x, array: 1-9}
        - {name: Y, at: 2m, queue: y, array: 1-9}
    """)
    assert [event.job for event in run.of("evict")][4:] == ["X", "X"]
    assert sorted(event.job for event in run.of("evict")[:4]) == ["A", "A", "B", "B"]


def test_best_effort_work_fits_anywhere_and_what_it_holds_goes_first(story):
    run = story("""
        nodes: [{cpus: 2, gpus: 2}]
        jobs:
        - {name: low, gpus: 1}
        - {name: scavenger, best_effort: true, gpus: 1}
        - {name: plain, at: 1m, gpus: 1}
        - {name: free, at: 2m, best_effort: true}
    """)
    assert (run.tasks("evict"), run.starts["plain"], run.starts["free"]) == (["scavenger0"], 70, 120)


def test_an_eviction_uses_no_retry(story):
    run = story(
        "nodes: [{}]\njobs: [{name: L, runs: 1h}, {at: 1m, priority: 1, runs: 1m}, {at: 9m, priority: 1, runs: 1m}]"
    )
    assert (run.bound["L"], run.known("L").job.outcome) == (3, "succeeded")


def test_a_job_that_is_evicted_again_and_again_finishes_in_the_end(story):
    run = story("""
        nodes: [{cpus: 1}]
        jobs: [{name: L, runs: 3h}, {name: H, at: 1m, user: h, priority: 5, array: 1-400, runs: 1h}]
    """)
    assert run.known("L").job.ended_at < 4 * 86400


def test_one_big_victim_is_taken_in_place_of_several_like_it(story):
    run = story("""
        nodes: [{cpus: 8}]
        jobs: [{name: big, cpus: 4}, {name: small, count: 4}, {at: 1m, priority: 1, cpus: 4}]
    """)
    assert run.tasks("evict") == ["big0"]


def test_best_effort_work_leaves_a_guarantee_free(story):
    run = story("""
        nodes: [{cpus: 8}]
        queues: [{name: qa, guarantee: {cpus: 4}}]
        jobs: [{name: E, best_effort: true, cpus: 1, array: 1-8}, {name: A, at: 1m, queue: qa, cpus: 4, no_preempt: true}]
    """)
    assert (run.bound["E"], run.starts["A"]) == (4, 60)


def test_a_job_that_has_aged_past_a_higher_priority_keeps_its_start(story):
    text = """
        nodes: [{cpus: 1}]
        jobs: [{name: urgent, priority: 1, array: 1-99, runs: 5h}, {name: low, runs: 2h}, {at: 76h, runs: 1m}]
    """
    run = story(text, until="4d")
    assert run.starts["low"] == 75 * 3600 and not run.of("evict")
