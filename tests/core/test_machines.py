"""Cores, NUMA nodes, GPUs, disk and volumes, as the core hands them out."""

import pytest
from msgspec import structs

from dibs_coordinator.core import events
from dibs_coordinator.core.reasons import Explainer
from dibs_shared import link
from dibs_shared.errors import BadInput
from tests.core.rig import GIB

NODE = "nodes: [{name: n, cpus: 16, numa: 2, threads: 2, mem: 16G, gpus: 4}]\njobs: "


def cpus(run):
    return [event.cpus for event in run.of("bind")]


def test_whole_cores_go_first_and_strays_are_used_up_before_another_core_is_broken(story):
    assert cpus(story(NODE + "[{cpus: 1}, {cpus: 2}, {cpus: 3}, {cores: 2}]")) == [
        (0,),
        (2, 3),
        (1, 4, 5),
        (8, 9, 10, 11),
    ]


def test_the_smallest_hole_is_filled_so_that_a_whole_numa_node_stays_free(story):
    run = story(NODE + "[{cpus: 2, count: 3}, {name: wide, cpus: 8, numa: single}]")
    assert cpus(run)[-1] == tuple(range(8, 16))


def test_memory_is_counted_by_numa_node(story):
    run = story(NODE + "[{mem: 6G}, {mem: 6G}, {name: single, mem: 3G, numa: single}]")
    assert cpus(run) == [(0,), (8,)] and "no NUMA node that has room" in run.summary().waiting["single"]
    assert [one.slot.limits.numa for one in run.cluster.slots.values()] == [((0, 6 * GIB),), ((1, 6 * GIB),)]


def test_a_task_without_mem_is_not_bound_to_one_nodes_memory(story):
    assert [one.slot.limits.numa for one in story(NODE + "[{}]").cluster.slots.values()] == [()]


def test_a_machine_that_keeps_the_task_whole_beats_an_emptier_one_and_else_the_fewest_parts_win(story):
    run = story("""
        nodes: [{name: fine, cpus: 64, numa: 16}, {name: coarse, cpus: 16, numa: 2}, {name: one, cpus: 7}]
        jobs: [{name: A, cpus: 6, on: [], node: one, runs: 1s}, {name: B, cpus: 7}, {name: C, at: 1m, cpus: 9}]
    """)
    assert (run.nodes("B"), run.nodes("C")) == (["coarse"], ["coarse"])


def test_spread_takes_from_every_numa_node(story):
    assert cpus(story(NODE + "[{cpus: 4, numa: spread}]")) == [(0, 1, 8, 9)]


def test_cores_are_as_wide_as_each_node_makes_them(story):
    run = story("nodes: [{name: a, cpus: 2}, {name: b, cpus: 4, threads: 2}]\njobs: [{cores: 2, count: 2}]")
    assert sorted(cpus(run)) == [(0, 1), (0, 1, 2, 3)]


def test_a_task_gets_cards_and_cpus_of_one_numa_node(story):
    run = story(NODE + "[{gpus: 1}, {gpus: 2}]")
    assert [(event.cpus, event.gpus) for event in run.of("bind")] == [((0,), ("0",)), ((8,), ("2", "3"))]


def test_a_type_of_gpu_is_matched_by_whole_words(story):
    text = "nodes: [{name: a, gpus: 1, gpu_type: NVIDIA A100-SXM4}, {name: b, gpus: 1, gpu_type: NVIDIA A10}]\njobs: "
    assert story(text + "[{name: J, gpus: 1, gpu_type: a10}]").nodes("J") == ["b"]
    with pytest.raises(BadInput, match="without that type of GPU"):
        story(text + "[{gpus: 1, gpu_type: h100}]")


def test_a_volume_is_made_where_there_is_space_and_draws_later_jobs(story):
    run = story("""
        nodes: [{name: a, cpus: 64, disk: 10G}, {name: b, cpus: 2, disk: 30G}]
        jobs:
        - {name: first, volume: "data:20G", disk: 5G, runs: 1m}
        - {name: later, at: 1h, volume: data, array: 1-3, runs: 1m}
        - {name: scratch, at: 2h, disk: 10G, count: 3}
    """)
    assert run.nodes("first") + run.nodes("later") == ["b"] * 4
    assert list(run.summary().waiting) == ["scratch-2"]


def test_space_for_a_volume_is_given_back_if_its_start_fails(rig):
    agent = rig.add_node("a", cpus=2, disk=10 * GIB)
    rig.submit(volume="data:8G", tasks=2)
    rig.deliver()
    assert rig.cluster.nodes.free["disk"][0] == 2 * GIB
    for slot in list(agent.running):
        agent.finish(slot, 127, "start-failed")
    rig.deliver()
    assert (rig.cluster.nodes.free["disk"][0], rig.cluster.volumes["user", "data"].node) == (10 * GIB, None)
    rig.check()


def test_hardware_that_vanishes_under_a_job_is_not_handed_out(rig):
    agent = rig.add_node("a", cpus=4)
    rig.submit(cpus=3)
    rig.deliver()
    rig.handle(events.NodeMeasured("a", link.Measured(hardware=structs.replace(agent.hardware, cpus=(1, 3)))))
    later = rig.submit(array="1-3")
    rig.finish_running()
    assert sorted(one.slot.limits.pinned for one in rig.cluster.slots_of(later)) == [(1,), (3,)]


@pytest.mark.parametrize(
    "trouble", [{"outside_millicpus": 3000}, {"mem_available": GIB}, {"disk_free": GIB}, {"mem_short": True}]
)
def test_new_work_keeps_away_from_a_node_in_real_trouble(rig, trouble):
    rig.add_node("busy", cpus=4, disk=9 * GIB)
    rig.submit()
    rig.add_node("troubled", cpus=4, disk=9 * GIB)
    usage = link.Usage(**{"mem_available": 60 * GIB, "disk_free": 9 * GIB} | trouble)
    rig.handle(events.NodeMeasured("troubled", link.Measured(usage)))
    assert rig.nodes_of(rig.submit(mem="2G", disk="2G")) == ["busy"]


def test_a_node_without_a_bridge_is_passed_over_and_why_says_so(rig):
    rig.add_node("plain", cpus=8)
    rig.add_node("bridged", cpus=8, addresses=1)
    job = rig.submit(network="bridge", array="1-2")
    assert rig.nodes_of(job) == ["bridged"]
    assert "1 unable to offer a bridge, 1 with no free address" in Explainer(rig.cluster).briefly(rig.jobs[job])[1]


def test_room_for_a_new_volume_is_reserved_and_evicted_for_like_any_other(story):
    text = """
        nodes: [{cpus: 8, disk: 100G}]
        jobs:
        - {name: odd, disk: 30G, time: 50s}
        - {name: stream, user: s, disk: 30G, array: 1-50, time: 110s}
        - {name: V, at: 1s, user: v, volume: "v:80G", runs: 1m, priority: %d}
    """
    assert (story(text % 0).starts["V"], story(text % 1).starts["V"]) == (110, 11)
