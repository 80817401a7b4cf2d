import pytest

from dibs_coordinator.core.reasons import Explainer
from dibs_shared.errors import NeverFits
from tests.core.rig import GIB, Rig


def test_the_least_requested_node_wins(rig):
    rig.add_node("busy", cpus=8, mem=16 * GIB)
    rig.submit(cpus=4, mem="8G")
    rig.add_node("idle", cpus=8, mem=16 * GIB)
    assert rig.nodes_of(rig.submit(cpus=2, mem="4G")) == ["idle"]


def test_ties_are_broken_by_the_seed(tmp_path_factory):
    def choice(seed):
        rig = Rig(tmp_path_factory.mktemp("store"), seed)
        for number in range(20):
            rig.add_node(f"n{number}", cpus=4)
        return rig.nodes_of(rig.submit())[0]

    choices = [choice(seed) for seed in range(8)]
    assert len(set(choices)) > 3 and choices == [choice(seed) for seed in range(8)]


def test_a_request_for_nothing_fits_a_full_node(rig):
    rig.add_node("a", cpus=1, mem=GIB)
    rig.submit(mem="1G")
    assert rig.nodes_of(rig.submit(cpus=0)) == ["a"]


def test_pinning_never_leaves_fractions_too_few_cpus(rig):
    rig.add_node("a", cpus=4)
    rig.submit(cpus=2.5)
    assert (rig.nodes_of(rig.submit(cpus=1)), rig.nodes_of(rig.submit(cpus=1))) == (["a"], [])


def test_every_node_has_its_reason_for_refusing(rig):
    rig.add_node("no-mem", cpus=8, mem=8 * GIB)
    rig.submit(mem="6G")
    rig.add_node("no-cpus", cpus=16)
    rig.submit(cpus=15)
    rig.add_node("tiny", cpus=1)
    rig.add_node("gone", cpus=8).disconnect()
    job = rig.jobs[rig.submit(cpus=2, mem="4G")]
    expected = {"too-small": ["tiny"], "node-silent": ["gone"], "cpus": ["no-cpus"], "mem": ["no-mem"]}
    assert Explainer(rig.cluster).refusals(job) == expected


def test_a_job_waits_for_the_first_node_but_is_refused_if_no_one_node_is_enough(rig):
    early = rig.submit(cpus=8)
    rig.add_node("cpus", cpus=8, mem=GIB)
    rig.add_node("mem", cpus=1).disconnect()
    assert rig.nodes_of(early) == ["cpus"]
    rig.submit(mem="32G")
    with pytest.raises(NeverFits, match="the largest node with 2 CPUs has 1G"):
        rig.submit(cpus=2, mem="32G")


def test_an_array_fills_a_thousand_nodes_evenly(rig):
    for number in range(1000):
        rig.add_node(f"n{number}", cpus=4)
    rig.submit(array="1-3000")
    assert set(rig.cluster.nodes.free["cpus"]) == {1000}


def test_a_long_chain_fails_without_recursion(rig):
    rig.add_node("a", cpus=1)
    last = rig.submit()
    for _ in range(1500):
        last = rig.submit(after=last)
    rig.finish_running(status=1)
    assert rig.jobs[last].failure.reason == "dependency"


def test_hundreds_of_cpus_are_given_back_in_order(story):
    jobs = "".join(f"\n- {{cpus: {17 + n * 37 % 90}, runs: {1 + n * 7 % 11}m, user: u{n % 3}}}" for n in range(60))
    run = story("nodes: [{cpus: 400}]\njobs:" + jobs)
    assert run.summary().finished == 60 and run.cluster.nodes.hosts[0].cpusets.free == list(range(400))
