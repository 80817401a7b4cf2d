"""Gangs, and where tasks go."""

import pytest

from dibs_shared.errors import BadInput


def test_a_gang_that_can_never_fit_the_nodes_reserves_nothing(story):
    run = story("""
        nodes: [{name: n, count: 2, cpus: 5}]
        jobs: [{name: A, tasks: 3, cpus: 3}, {name: B, tasks: 2}]
    """)
    assert run.bound == {"B": 2}


def test_two_gangs_do_not_split_the_cluster_between_them(story):
    run = story("""
        nodes: [{name: n, count: 6, gpus: 1}]
        jobs: [{name: A, user: a, tasks: 6, gpus: 1, runs: 1h}, {name: B, user: b, tasks: 6, gpus: 1, runs: 1h}]
    """)
    assert [event.time for event in run.of("bind")] == [0] * 6 + [3600] * 6


@pytest.mark.parametrize(("tasks", "nodes"), [(4, ["n3", "n3", "n4", "n4"]), (3, ["n1", "n2", "n2"]), (5, [])])
def test_a_gang_keeps_to_the_fullest_rack_that_fits_it(story, tasks, nodes):
    run = story(f"""
        nodes:
        - {{name: n1, cpus: 4, labels: {{rack: r1}}}}
        - {{name: n2, cpus: 4, labels: {{rack: r1}}}}
        - {{name: n3, cpus: 4, labels: {{rack: r2}}}}
        - {{name: n4, cpus: 4, labels: {{rack: r2}}}}
        jobs: [{{node: n1, cpus: 2}}, {{name: G, tasks: {tasks}, cpus: 2, within: rack}}]
    """)
    assert run.nodes("G") == nodes


def test_per_node_puts_neighbouring_ranks_together(story):
    run = story("""
        nodes: [{name: n, count: 4, cpus: 8}]
        jobs: [{name: G, tasks: 5, per_node: 2}]
    """)
    nodes = [event.node for event in run.of("bind")]
    assert sorted(map(nodes.count, set(nodes))) == [1, 2, 2] and nodes == sorted(nodes)


def test_an_elastic_gang_starts_at_its_minimum_and_grows_within_its_rack(story):
    run = story("""
        nodes: [{name: a, cpus: 4, labels: {rack: r1}}, {name: b, cpus: 1, labels: {rack: r2}}]
        jobs: [{node: a, cpus: 2, runs: 10m}, {name: G, tasks: 4, min_tasks: 2, within: rack, runs: 1h}]
    """)
    assert [(event.time, event.node) for event in run.of("bind")[1:]] == [(0, "a")] * 2 + [(600, "a")] * 2


@pytest.mark.parametrize(("retries", "outcome", "binds"), [(0, "failed", 2), (1, "succeeded", 4)])
def test_when_a_rank_is_lost_the_gang_stops_and_restarts_whole_if_it_may(story, retries, outcome, binds):
    run = story(f"""
        nodes: [{{name: a}}, {{name: b, until: 5m}}, {{name: c, at: 1m}}]
        jobs: [{{name: G, tasks: 2, runs: 1h, retries: {retries}}}]
    """)
    assert [(event.time, event.node) for event in run.of("evict")] == [(300, "a")]
    assert (run.known("G").job.outcome, run.bound["G"]) == (outcome, binds)


@pytest.mark.parametrize(("placement", "node"), [("spread", "n2"), ("pack", "n1")])
def test_spreading_and_packing(story, placement, node):
    text = """
        nodes: [{name: n1, cpus: 8, mem: 16G}, {name: n2, cpus: 8, mem: 16G}]
        jobs: [{node: n1, cpus: 4, mem: 8G}, {name: A, cpus: 2, mem: 4G}]
    """
    assert story(text, placement=placement).nodes("A") == [node]


def test_selectors_and_taints(story):
    text = """
        nodes:
        - {name: a, cpus: 9, labels: {disk: ssd}}
        - {name: b, cpus: 9, labels: {disk: hdd}}
        - {name: c, cpus: 99, labels: {disk: nvme}, taints: [private]}
        jobs: """
    run = story(
        text
        + """
        - {name: ssd, on: disk=ssd}
        - {name: other, on: disk!=ssd}
        - {name: listed, on: {disk: [hdd, nvme]}, tolerate: private}
    """
    )
    assert [run.nodes(job) for job in ("ssd", "other", "listed")] == [["a"], ["b"], ["c"]]
    with pytest.raises(BadInput, match="2 without the labels asked for, 1 with a taint"):
        story(text + "[{on: disk=nvme}]")


def test_fractions_of_a_gpu_share_one_card_and_leave_the_other_whole(story):
    run = story("""
        nodes: [{name: n, cpus: 8, gpus: 2}]
        jobs: [{name: F, array: 1-3, gpus: 0.3}, {name: W, gpus: 1}, {name: late, gpus: 0.2}]
    """)
    assert [event.gpus for event in run.of("bind")] == [("0",)] * 3 + [("1",)]


def test_the_only_node_that_fits_is_found_among_thousands(story, monkeypatch):
    monkeypatch.setattr("tests.core.stories.check_books", lambda cluster: None)
    run = story("""
        nodes: [{name: small, count: 3000, cpus: 2}, {name: big, cpus: 8}, {name: more, count: 2000, cpus: 2}]
        jobs: [{name: A, count: 2, cpus: 4}, {name: fill, count: 10000}]
    """)
    assert (run.nodes("A-0"), run.nodes("A-1"), len(run.of("bind"))) == (["big"], ["big"], 10002)


def test_extra_ranks_come_by_the_node_and_in_a_rack_with_room_for_all(story):
    run = story("""
        nodes: [{name: small, cpus: 2, labels: {rack: r1}}, {name: n, count: 4, cpus: 4, labels: {rack: r2}}]
        jobs: [{name: G, tasks: 8, min_tasks: 2, per_node: 2, within: rack}]
    """)
    nodes = [event.node for event in run.of("bind")]
    assert nodes[::2] == nodes[1::2] and sorted(set(nodes)) == ["n-0", "n-1", "n-2", "n-3"]


def test_ranks_that_are_left_over_start_in_groups_of_the_minimum(story):
    run = story("""
        nodes: [{cpus: 3}]
        jobs: [{name: G, tasks: 4, min_tasks: 2, runs: 100s, cpus: 1.5}, {at: 1s, user: b, priority: 0, runs: 50s, cpus: 2}]
    """)
    assert [event.time for event in run.of("bind") if event.job == "G"] == [0, 0, 150, 150]
