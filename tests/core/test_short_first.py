"""Short jobs go first within equal shares, and nobody gains a share by it."""

import json
import random
from collections import Counter

import pytest

from tests.core.stories import Story

FULL_FOR_AN_HOUR = """
    nodes: [{cpus: 8}]
    jobs:
    - {name: hog, user: hog, cpus: 8, time: 1h}
    - {name: long, at: 1m, user: a, cpus: 4, time: 10h}
    - {name: longer, at: 2m, user: b, cpus: 4, time: 20h}
"""


def test_a_short_job_passes_older_long_ones(story):
    text = FULL_FOR_AN_HOUR + "    - {name: short, at: 3m, user: c, cpus: 4, time: 5m}"
    assert story(text).starts == {"hog": 0, "short": 3600, "long": 3600, "longer": 3900}
    assert story(text, short_first="false").starts["short"] == 11 * 3600


def test_a_wide_job_takes_a_machine_that_has_just_emptied_rather_than_drain_it_again(story):
    text = FULL_FOR_AN_HOUR + "    - {name: wide, at: 3m, user: c, cpus: 8, time: 30h}"
    assert story(text).starts["wide"] == 3600


def test_a_user_whose_jobs_end_early_is_believed_over_their_limit(story):
    text = FULL_FOR_AN_HOUR + "    - {name: early, user: c, cpus: 0, array: 1-8, time: 30h, runs: %s}\n"
    text += "    - {name: next, at: 3m, user: c, cpus: 4, time: 30h, runs: 1m}"
    assert (story(text % "1m").starts["next"], story(text % "30h").starts["next"]) == (3600, 11 * 3600)


def test_what_was_learned_of_a_user_outlives_a_restart(rig):
    rig.add_node("a", cpus=1)
    job = rig.jobs[rig.submit(time="10h")]
    rig.finish_running()
    learned = rig.cluster.queues.account(job.ask).past.overasked
    assert 0 < learned == rig.reloaded().queues.account(job.ask).past.overasked


def test_a_guess_never_lets_a_job_delay_the_target(story):
    run = story("""
        nodes: [{cpus: 8}]
        jobs:
        - {name: training, user: sly, cpus: 0, array: 1-20, time: 9h, runs: 1s}
        - {name: running, user: a, cpus: 4, time: 1h}
        - {name: big, at: 1m, user: b, cpus: 8, time: 5h}
        - {name: other, at: 2m, user: c, cpus: 2, time: 9h}
        - {name: sly, at: 3m, user: sly, cpus: 2, time: 9h}
    """)
    assert run.starts["big"] == 3600 < run.starts["sly"]


def test_a_newcomer_with_a_long_job_goes_before_old_backlogs_of_short_ones(story):
    floods = "".join(f"\n- {{user: u{n}, array: 1-100, time: {200 + n}m}}" for n in range(4))
    run = story(f"nodes: [{{cpus: 8}}]\njobs:{floods}\n- {{name: new, at: 4d, user: new, time: 7d}}", until="5d")
    assert run.starts["new"] == min(event.time for event in run.of("finish") if event.time > 4 * 86400)


HONEST = {"array": "1-100000", "runs": "4h", "time": "4h"}
TRICKS = {
    "splits its work": {"runs": "30m", "time": "30m"},
    "asks for too little time": {"time": "30m"},
    "asks for too much time": {"time": "3d"},
    "keeps few jobs waiting": {"array": "1-100000%6", "runs": "30m", "time": "30m"},
    "takes the whole node briefly": {"cpus": 12, "runs": "30m", "time": "30m"},
}


@pytest.mark.parametrize("trick", TRICKS)
@pytest.mark.parametrize("seed", range(3))
def test_no_trick_raises_a_users_share(tmp_path, trick, seed):
    chance, users = random.Random(seed), (2, 3, 4)[seed]
    jobs = [
        HONEST | {"name": f"u{n}", "user": f"u{n}", "runs": f"{chance.randint(150, 240)}m"} for n in range(1, users)
    ]
    jobs.insert(chance.randrange(users), HONEST | {"name": "sly", "user": "sly"} | TRICKS[trick])
    # Others with the same backlog may use only that node, so a part of the whole cluster would be too much.
    nodes = [{"name": "n", "cpus": 12}, *[{"name": "idle", "count": 9, "cpus": 12}] * (seed == 1)]
    run = Story(tmp_path / "s", json.dumps({"nodes": nodes, "jobs": [job | {"node": "n"} for job in jobs]}), seed)
    run.run(until=7 * 86400)
    used, began = Counter(), {}
    for event in run.events:
        if event.event == "finish":
            used[event.job] += (event.time - began[event.job, event.task]) * len(event.cpus)
        began[event.job, event.task] = event.time
    assert used["sly"] / used.total() < 1.1 / users and min(used.values()) / used.total() > 0.75 / users
