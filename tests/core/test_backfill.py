"""Reservations, locks and backfill."""

STREAM = """
    nodes: [{name: n, count: %d, cpus: 8}]
    jobs:
""" + "".join(
    f"    - {{name: s{n}, at: {n}m, user: u{n}, array: 1-40%%2, runs: 10m%%s}}\n".replace("%%s", "LIMIT")
    for n in range(8)
)


def test_only_what_ends_in_time_goes_ahead(story):
    run = story("""
        nodes: [{cpus: 8}]
        jobs:
        - {name: R, cpus: 4, time: 100s}
        - {name: BIG, cpus: 8, time: 100s}
        - {name: S, cpus: 2, time: 500s}
        - {name: T, cpus: 2, time: 60s}
        - {name: Z, cpus: 0, runs: 1h}
    """)
    assert run.starts == {"R": 0, "T": 0, "Z": 0, "BIG": 100, "S": 200}


def test_a_long_job_may_use_what_the_target_will_not_need(story):
    run = story("""
        nodes: [{cpus: 8}]
        jobs: [{cpus: 4, time: 1h}, {name: BIG, cpus: 6, time: 1h}, {name: S, count: 2, cpus: 2, runs: 9h}]
    """)
    assert run.starts == {"job1": 0, "S-0": 0, "BIG": 3600, "S-1": 7200}


def test_a_big_job_starts_within_one_limit_of_a_stream_of_small_ones(story):
    text = STREAM.replace("LIMIT", ", time: 10m") % 1 + "    - {name: big, at: 30m, priority: 1, cpus: 8, runs: 1m}"
    assert story(text, preempt="false").starts["big"] <= 40 * 60
    assert story(text, preempt="false", reserve="false").starts["big"] > 6 * 3600


def test_without_limits_one_node_is_locked_and_drains_while_the_other_works_on(story):
    run = story(STREAM.replace("LIMIT", "") % 2 + "    - {name: big, at: 30m, cpus: 8, runs: 1m}")
    assert run.starts["big"] <= 40 * 60
    during = {event.node for event in run.of("bind") if 1800 < event.time < run.starts["big"]}
    assert len(during) == 1 and during.isdisjoint(run.nodes("big"))


def test_locked_room_is_lent_only_to_short_limits_and_to_best_effort_work(story):
    run = story("""
        nodes: [{cpus: 4}]
        jobs:
        - {name: endless, runs: 5h}
        - {name: big, cpus: 4, runs: 1m}
        - {name: long, time: 31m}
        - {name: short, array: 1-100, time: 29m}
        - {name: scavenger, best_effort: true, mem: 1G, cpus: 0.5}
    """)
    assert run.starts["short"] == 0
    assert 5 * 3600 <= run.starts["big"] <= 5.5 * 3600 and run.starts["big"] < run.starts["long"]


def test_a_users_later_job_does_not_reserve_against_their_earlier_array(story):
    run = story("""
        nodes: [{cpus: 3}]
        jobs: [{name: A, array: 1-4, cpus: 2, runs: 1m}, {name: B, cpus: 3, runs: 1m}, {name: C, runs: 1s}]
    """)
    assert run.starts["B"] == 240


def test_the_easy_preset_is_first_come_first_served(story):
    text = "nodes: [{cpus: 2}]\njobs: [{name: A, user: a, count: 4, time: 1h}, {name: B, user: b, time: 1h}]"
    assert (story(text).starts["B"], story(text, preset="easy").starts["B"]) == (0, 7200)


def test_a_lock_on_a_node_that_never_drains_is_joined_by_another(story):
    run = story("""
        nodes: [{name: a, cpus: 8}, {name: b, cpus: 8}]
        jobs:
        - {name: service, node: a}
        - {name: stream, at: 1s, user: b, array: 1-3000, cpus: 2, runs: 13m}
        - {name: big, at: 1m, user: c, cpus: 8, runs: 1m}
    """)
    assert run.starts["big"] < 2 * 3600


def test_a_target_that_is_stuck_does_not_stop_others_reserving_elsewhere(story):
    run = story("""
        nodes: [{name: gpu, cpus: 2, gpus: 1}, {name: wide, cpus: 8}]
        jobs:
        - {name: holder, gpus: 1, time: 6d}
        - {name: waiter, user: w, gpus: 1, time: 1h}
        - {name: odd, time: 4m, node: wide}
        - {name: stream, user: s, array: 1-3000, time: 10m}
        - {name: big, at: 1m, user: b, cpus: 8, time: 1m}
    """)
    assert run.starts["big"] < 2 * 3600


def test_room_kept_under_a_cap_is_lent_to_short_limits(story):
    run = story("""
        nodes: [{cpus: 16}]
        queues: [{name: q, cap: {cpus: 4}}]
        jobs:
        - {name: endless, queue: q}
        - {name: big, queue: q, cpus: 4}
        - {name: short, at: 2h, queue: q, time: 1m}
        - {name: long, at: 2h, queue: q, runs: 1m}
    """)
    assert run.starts["short"] == 7200 and "kept for job 2" in run.summary().waiting["long"]
