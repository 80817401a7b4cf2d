"""The policy, on a real cluster."""

import importlib.util
import json
import os
import sys
import time

import pytest

import dibs
from tests.harness import ROOT, Cluster, gated, lines, until

SAVE_NOTICE = "trap 'cp \"$DIBS_STOP_FILE\" notice.$DIBS_INDEX; exit' USR1; touch ready.$DIBS_INDEX"


@pytest.fixture
def queues(cluster):
    for name in "ab":
        cluster.dibs("queue", "create", name, status=0)
    yield
    cluster.clear()
    for queue in cluster.client.queues()[::-1]:
        if queue.name not in ("default", "root"):
            cluster.client.delete_queue(queue.name)


def test_a_queue_reclaims_and_the_victim_is_told_and_comes_back(cluster, queues, tmp_path):
    client = cluster.client
    borrower = client.submit(gated("gate", SAVE_NOTICE), array="1-2", queue="a", signal="USR1", grace="40s")
    until(lambda: len(list(tmp_path.glob("ready.*"))) == 2)
    assert client.dry_run(["true"], queue="b").evicts == [borrower.id]
    owner = cluster.running(gated("gate"), queue="b")

    notice = json.loads((tmp_path / "notice.2").read_text())
    assert (notice["reason"], notice["grace"]) == ("evicted", 40) and 0 < notice["kill_at"] - time.time() <= 40
    victim = client.show(f"{borrower.id}.2")
    assert (victim.state, victim.reason, victim.evicted_by) == ("pending", "evicted", owner.id)
    assert f"Job {owner.id} displaced it" in notice["message"]
    assert f"Job {owner.id} displaced it" in cluster.dibs("show", borrower.id).stdout
    (tmp_path / "gate").touch()
    assert [job.state for job in client.wait([borrower, owner])] == ["succeeded"] * 2


def test_a_preemption_survives_a_crash_during_the_grace(cluster, tmp_path):
    low = cluster.client.submit(gated("gate", "trap 'touch told' TERM; echo low >> ran"), cpus=2, grace="1m")
    until(lambda: lines(tmp_path / "ran"))
    high = cluster.client.submit(["sh", "-c", "echo high >> ran"], priority=1)
    until((tmp_path / "told").exists)
    cluster.kill("scheduler")
    assert high.show().reason == "preempting"
    (tmp_path / "gate").touch()
    assert [job.state for job in cluster.client.wait([low, high])] == ["succeeded"] * 2
    assert lines(tmp_path / "ran") == ["low", "high", "low"]


@pytest.mark.parametrize("options", [{"queue": "b"}, {"queue": "a", "priority": 1, "cpus": 2}])
def test_a_long_array_on_leases_gives_way_without_losing_a_task(client, queues, tmp_path, options):
    array = client.submit(["sh", "-c", "echo {} >> ran"], array="1-1000000", queue="a")
    until(lambda: array.show().counts["succeeded"] > 1000)
    assert client.submit(["true"], **options).wait().state == "succeeded"
    assert array.show().state == "running"
    array.hold()
    until(lambda: array.show().state == "held")
    ran = lines(tmp_path / "ran")
    assert len(set(ran)) == array.show().counts["succeeded"] >= len(ran) - 2


def test_queues_open_close_and_refuse(cluster, queues):
    def states():
        return {queue["name"]: queue["state"] for queue in cluster.json("queue", "ls")}

    cluster.dibs(
        *["queue", "create", "child", "--parent", "a", "--weight", "2", "--no-reclaimable", "--cap", "cpus=1"], status=0
    )
    listed = {queue["name"]: queue for queue in cluster.json("queue", "ls")}
    assert (listed["child"]["weight"], listed["child"]["reclaimable"], listed["b"]["reclaimable"]) == (2, False, True)
    first = cluster.running(["sleep", "100"], queue="child")
    second = cluster.client.submit(["sleep", "100"], queue="child")
    assert second.show().reason == "queue-cap"
    cluster.dibs("queue", "close", "a", status=0)
    assert states() == {"a": "closing", "child": "closing", "b": "open", "default": "open"}

    before = cluster.client.queues()
    for words, expected in {
        "submit --queue child true": "is closing",
        "queue open child": "Open that first",
        "queue delete child": "has 2 jobs",
        "queue delete a": "has children",
        "queue delete default": "cannot be deleted",
        "queue set a --parent child": "--parent",
        "queue set child --guarantee cpus=2": "the cap of queue child is 1 CPU",
        "queue create b": "exists already",
        "queue create g --guarantee cpus=50": "the cluster has 2 CPUs",
        "submit --queue nowhere true": "There is no queue",
        "submit --tasks 3 true": "the whole cluster has 2 CPUs",
        "submit --gpus 1 true": "the largest node has 0 GPUs",
    }.items():
        assert expected in cluster.dibs(*words.split(), status=2).stderr
    assert [(one.name, one.parent, one.cap, one.guarantee) for one in before] == [
        (one.name, one.parent, one.cap, one.guarantee) for one in cluster.client.queues()
    ]

    cluster.dibs("queue", "set", "child", "--cap", "none", status=0)
    until(lambda: second.show().state == "running")
    cluster.client.wait(cluster.client.cancel([first, second]))
    assert states()["a"] == "closed"
    cluster.dibs("queue", "open", "a", status=0)
    assert states()["child"] == "open"


def test_why_names_a_change_and_update_applies_it(cluster):
    cluster.running(["sleep", "100"], time="1h", protected=True)
    wide, behind = cluster.client.submit(["true"], cpus=2), cluster.client.submit(["true"])
    text = cluster.dibs("why", wide.id, status=0).stdout
    assert "too few free CPUs" in text and "first in line" in text and "should start within 1h" in text
    assert f"dibs update {wide.id} --cpus 1" in text

    why = behind.why()
    assert (why.reason, why.ahead, list(why.changes[0])) == ("reserved", [wide.id], ["time"])
    assert "reserved" in cluster.dibs("ls").stdout
    assert "would wait" in cluster.dibs("submit", "--dry-run", "true").stdout
    assert cluster.client.dry_run(["true"], time="1m").nodes == [cluster.client.nodes()[0].name]
    cluster.dibs("update", behind.id, "--time", why.changes[0]["time"], status=0)
    assert behind.wait().state == "succeeded"
    cluster.dibs("update", wide.id, "--cpus", 9, status=2)
    wide.update(cpus=1, name="narrow")
    assert (wide.wait().name, wide.show().cpus) == ("narrow", 1)
    assert "not waiting" in wide.why().text
    with pytest.raises(dibs.Conflict):
        wide.update(cpus=2)


def test_labels_taints_resources_and_draining(cluster):
    client, name = cluster.client, cluster.client.nodes()[0].name
    cluster.dibs("node", "label", name, "rack=r1", "--taint", "slow", "--resource", "fpga=1", status=0)
    try:
        assert "--tolerate" in cluster.dibs("submit", "true", status=2).stderr
        options = {"on": "rack=r1,r2", "tolerate": "slow", "resource": {"fpga": 1}}
        first = cluster.running(["sleep", "100"], **options)
        second = client.submit(["true"], **options)
        assert second.show().reason == "fpga"
        cluster.dibs("node", "drain", name, "--reason", "repairs", status=0)
        assert "draining (repairs)" in cluster.dibs("node", "show", name).stdout
        first.cancel()
        first.wait()
        assert second.show().reason == "drained"
        client.resume_node(name)
        assert second.wait().state == "succeeded"
    finally:
        client.resume_node(name)
        client.label_node(name, remove=["rack", "slow", "fpga"])


def test_best_effort_work_runs_on_a_full_node_at_idle_priority(cluster):
    cluster.running(["sleep", "100"], cpus=2)
    script = "import os, time; time.sleep(0.1); print(os.sched_getscheduler(0) == os.SCHED_IDLE)"
    assert cluster.dibs("run", "--best-effort", sys.executable, "-c", script, status=0).stdout == "True\n"


def test_the_policy_changes_at_once_and_lasts(cluster):
    try:
        assert cluster.json("policy", "preset=easy", "placement=pack")["fair"] is False
        assert "Did you mean 'reserve'" in cluster.dibs("policy", "reserv=no", status=2).stderr
        cluster.kill("scheduler")
        assert cluster.client.policy()["placement"] == "pack"
    finally:
        cluster.client.policy(preset="default")


def test_ranks_know_each_other_and_a_gang_restarts_whole(client, tmp_path):
    script = """
        echo $DIBS_ATTEMPT $RANK $DIBS_RANK $LOCAL_RANK $WORLD_SIZE $DIBS_HOSTS $MASTER_ADDR $MASTER_PORT >> ran
        [ $DIBS_ATTEMPT = 2 ] && exit
        while [ $(wc -l < ran) -lt 3 ]; do sleep 0.05; done
        case $RANK in 0) exit 0;; 1) sleep 0.3; exit 3;; 2) exec sleep 100;; esac
    """
    job = client.submit(["sh", "-c", script], tasks=3, cpus=0.5, retries=1)
    assert job.wait().counts["succeeded"] == 3
    rows = sorted(line.split() for line in lines(tmp_path / "ran"))
    expected = [[attempt, rank, rank, rank, "3", client.nodes()[0].name] for attempt in "12" for rank in "012"]
    assert [row[:6] for row in rows] == expected and len({tuple(row[6:]) for row in rows[:3]}) == 1


def test_a_gang_without_retries_fails_with_the_rank_that_failed_and_can_be_requeued(cluster, tmp_path):
    job = cluster.client.submit(gated("gate", "[ -e gate -o $RANK = 0 ] || exit 3"), tasks=2)
    assert (job.wait().state, job.show().exit_code) == ("failed", 3)
    assert "whole job" in cluster.dibs("requeue", f"{job.id}.1", status=2).stderr
    (tmp_path / "gate").touch()
    job.requeue(failed=True)
    assert job.wait().counts["succeeded"] == 2


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.skipif(os.geteuid() != 0, reason="PyTorch listens on every address; a namespace for it needs root")
def test_torch_distributed_all_reduce(tmp_path):
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    cluster = Cluster(tmp_path / "home", offline).up()
    try:
        words = ("run", "--tasks", 2, "--env", "GLOO_SOCKET_IFNAME=lo", sys.executable, ROOT / "examples/all_reduce.py")
        assert cluster.dibs(*words, status=0).stdout == "rank 0 of 2: 3\nrank 1 of 2: 3\n"
    finally:
        cluster.down()


def test_a_job_with_running_tasks_stays_in_its_queue(cluster, queues):
    job = cluster.running(["sleep", "100"], array="1-3", queue="a")
    assert "has tasks running in queue a" in cluster.dibs("update", job.id, "--queue", "b", status=1).stderr
