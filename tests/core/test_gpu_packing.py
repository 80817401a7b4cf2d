"""The score that keeps GPUs usable."""

import json
import random

import pytest

from tests.core.stories import Story

TWO_NODES = "nodes: [{name: a, cpus: 16, gpus: 2}, {name: b, cpus: 16, gpus: 2}]\njobs:\n"


@pytest.mark.parametrize("seed", range(4))
def test_fractions_share_a_card_and_leave_a_node_whole(tmp_path, seed):
    text = TWO_NODES + "- {name: half, array: 1-4, gpus: 0.5}\n- {name: pair, at: 1m, gpus: 2}"
    assert "pair" in Story(tmp_path / "s", text, seed).play().starts
    assert "pair" not in Story(tmp_path / "s", text, seed, placement="spread").play().starts


def test_a_fraction_goes_where_it_leaves_no_useless_rest(story):
    run = story(
        TWO_NODES
        + """- {node: a, gpus: 0.6}
- {node: b, gpus: 0.5}
- {name: seen, count: 9, gpus: 0.4, hold: true}
- {name: small, at: 1m, gpus: 0.1}"""
    )
    assert run.nodes("small") == ["b"]  # The fuller card would be left with 0.3, which no job asks for.


def test_work_without_gpus_does_not_starve_free_ones_of_cpus(story):
    text = """
        nodes: [{name: busy, cpus: 16, gpus: 1}, {name: free, cpus: 16, gpus: 2}]
        jobs: [{node: busy, gpus: 1, cpus: 8}, {name: plain, at: 1m, cpus: 8}, {name: two, at: 2m, count: 2, gpus: 1, cpus: 8}]
    """
    assert (story(text).nodes("plain"), story(text).bound["two-1"]) == (["busy"], 1)
    assert story(text, placement="spread").nodes("plain") == ["free"]


def test_work_without_gpus_is_spread_over_the_nodes_without_them(story):
    run = story("""
        nodes: [{name: gpu, cpus: 64, gpus: 1}, {name: plain, count: 2, cpus: 8}]
        jobs: [{gpus: 1}, {name: sweep, array: 1-4}]
    """)
    assert run.nodes("sweep") == ["plain-0", "plain-0", "plain-1", "plain-1"]


@pytest.mark.parametrize("wanted", ["a100", "t4"])
def test_a_type_that_some_jobs_need_is_left_for_them(story, wanted):
    run = story(f"""
        nodes: [{{name: a100, cpus: 8, gpus: 2, gpu_type: a100}}, {{name: t4, cpus: 8, gpus: 2, gpu_type: t4}}]
        jobs: [{{gpus: 1, gpu_type: {wanted}, runs: 1s}}, {{name: any, at: 1m, gpus: 1}}]
    """)
    assert run.nodes("any") != [wanted] and run.bound["any"] == 1


def test_the_mix_is_learned_again_from_the_jobs_that_outlive_a_restart(rig):
    rig.submit(gpus=0.3, cpus=2)
    assert rig.reloaded().fragmentation.mix == rig.cluster.fragmentation.mix is not None


def test_on_random_mixes_it_allocates_more_than_best_fit(tmp_path):
    allocated = {"auto": 0, "best-fit": 0}
    for seed in range(3):
        chance = random.Random(seed)
        shapes = [
            {"gpus": chance.choice([0, 0.2, 0.35, 0.6, 1, 1, 4]), "cpus": chance.randint(2, 14)} for _ in range(10)
        ]
        jobs = [chance.choice(shapes) | {"at": f"{second}s"} for second in range(400)]
        text = json.dumps({"nodes": [{"count": 20, "cpus": 64, "gpus": 8}], "jobs": jobs})
        for placement in allocated:
            run = Story(tmp_path / "s", text, seed, placement=placement, reserve="false")
            run.run()
            allocated[placement] += run.cluster.queues.root.held["gpus"]
    assert allocated["auto"] > 1.01 * allocated["best-fit"]
