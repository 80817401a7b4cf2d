"""Whose fault a failed start is."""

import pytest
from msgspec import structs

from dibs_shared import link
from tests.core.rig import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.cluster.owner = "owner"
    for name in "abcde":
        agent = rig.add_node(name, 1)
        agent.hardware = structs.replace(agent.hardware, serves_anyone=True)
        agent.connect()
    return rig


def drained_after_starting_only_on(rig, nodes):
    while rig.cluster.jobs:
        rig.now += 0.01
        for agent in rig.agents.values():
            while agent.inbox:
                agent.obey()
            for slot, (lease, position, _) in list(agent.running.items()):
                del agent.running[slot]
                agent.journal.append(link.Ended(lease, position, 9, 0, None if agent.name in nodes else "start-failed"))
                agent.report()
                agent.start_next(slot)
            if not agent.running:
                agent.report()
    return [host.record.name for host in rig.cluster.nodes.hosts if host.record.settings.drained]


@pytest.mark.parametrize(("user", "count"), [("user", 1), ("owner", 4)])
def test_a_folder_that_is_on_one_node_drains_the_others_only_on_the_owners_word(rig, user, count):
    rig.submit(user, array="1-100")
    assert len(drained_after_starting_only_on(rig, "a")) == count


def test_another_users_good_start_vouches_for_a_node_for_ten_minutes(rig):
    for user in ("other", "user"):
        rig.submit(user, array="1-5")
        assert not drained_after_starting_only_on(rig, "abcde")
    rig.submit("user", array="1-100")
    assert not drained_after_starting_only_on(rig, "abcd")
    rig.now += 601
    rig.submit("user", array="1-100")
    assert drained_after_starting_only_on(rig, "abcd") == ["e"]
