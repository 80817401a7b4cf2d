"""GPUs, against a stand-in for NVML. As root, the cluster gets a /dev of its own with a device for each card."""

import getpass
import json
import os

import pytest

from tests.harness import ROOT, Cluster, lines, until

IS_ROOT = os.geteuid() == 0
OWN_DEV = """
    mount -t tmpfs none "$0" && cp -a /dev/null /dev/zero /dev/urandom "$0" && mkdir "$0/shm" &&
    for n in 0 1 2 3; do cp -a /dev/zero "$0/nvidia$n"; done && mount --rbind "$0" /dev && exec "$@"
"""
MODELS = ["NVIDIA T4", "NVIDIA T4", "NVIDIA T4", "NVIDIA H100 PCIe"]


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    (folder / "dev").mkdir()
    cluster = Cluster(folder / "home", ["unshare", "--mount", "sh", "-c", OWN_DEV, str(folder / "dev")] * IS_ROOT)
    cluster.env |= {"PYTHONPATH": str(ROOT / "tests/live/nvml"), "FAKE_CARDS": str(folder / "cards")}
    cluster.env["CUDA_VISIBLE_DEVICES"] = "1,3"

    def set_cards(**changes):
        cards = [{"model": model} | changes.get(f"card{index}", {}) for index, model in enumerate(MODELS)]
        (folder / "draft").write_text(json.dumps(cards))
        (folder / "draft").replace(folder / "cards")

    cluster.set_cards = set_cards
    set_cards()
    yield cluster.up()
    cluster.down()


@pytest.fixture
def cluster(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield machine
    machine.clear()
    machine.set_cards()
    until(lambda: not any(card.barred for card in machine.client.nodes()[0].cards))


def test_only_the_visible_cards_are_handed_out_by_uuid(client, tmp_path):
    job = client.submit(["sh", "-c", "echo $CUDA_VISIBLE_DEVICES >> cards; sleep 100"], gpus=1, cpus=0, array="1-3")
    assert sorted(until(lambda: len(cards := lines(tmp_path / "cards")) == 2 and cards)) == ["GPU-1", "GPU-3"]
    assert (client.nodes()[0].gpus, job.why().reason) == (2, "gpus")


def test_a_type_picks_its_card_on_a_mixed_node(cluster):
    assert (
        cluster.dibs("run", "--gpus", 0.5, "--gpu-type", "h100", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "GPU-3\n"
    )
    assert "Lower --gpus" in cluster.dibs("submit", "--gpus", 2, "--gpu-type", "t4", "true", status=2).stderr


@pytest.mark.skipif(not IS_ROOT, reason="hiding devices needs root")
def test_a_task_can_open_only_the_card_that_it_was_given(cluster):
    script = "for n in 0 1 2 3; do head -c1 /dev/nvidia$n > /dev/null 2>&1 && echo $n; done; true"
    for options, opened in ((["--gpus", 1, "--gpu-type", "t4"], "1\n"), ([], ""), (["--gpus", 2], "1\n3\n")):
        assert cluster.dibs("run", *options, "sh", "-c", script, status=0).stdout == opened


def test_a_card_that_is_busy_outside_or_lost_is_not_handed_out(cluster):
    cluster.set_cards(card1={"pids": [os.getpid()]}, card3={"lost": True})
    until(lambda: all(card.barred for card in cluster.client.nodes()[0].cards))
    job = cluster.client.submit(["true"], gpus=1)
    for text in (job.why().text, cluster.dibs("nodes").stdout):
        assert f"in use by {getpass.getuser()} (process {os.getpid()}" in text and "unhealthy" in text
    cluster.set_cards()
    assert job.wait().state == "succeeded"


def test_idle_cards_are_flagged_and_a_queue_can_take_them_back(cluster, tmp_path):
    cluster.client.create_queue("strict", gpu_idle="2s")
    busy = cluster.client.submit(
        ["sh", "-c", "echo $$ > pid; exec sleep 100"], gpus=1, gpu_type="h100", queue="strict", hold=True
    )
    cluster.set_cards(card3={"percent": 93})
    busy.release()
    cluster.set_cards(card3={"percent": 93, "pids": [int(until(lambda: lines(tmp_path / "pid"))[0])]})
    idle = cluster.running(["sleep", "100"], gpus=1, queue="strict")
    until(lambda: any(task.used and task.used.gpu_idle_seconds for task in cluster.client.running_tasks()))
    assert (idle.wait().reason, busy.show().state) == ("gpu-idle", "running")
    used = busy.show().attempts[0].used
    assert (used.gpu_percent, used.gpu_mem, cluster.client.nodes()[0].cards[1].barred) == (95, 1 << 30, None)


def test_a_card_that_did_not_answer_at_the_start_is_offered_once_it_does(cluster):
    cluster.set_cards(card1={"lost": True})
    cluster.kill("agent")
    until(lambda: cluster.client.nodes()[0].gpus == 1)
    cluster.set_cards()
    until(lambda: cluster.client.nodes()[0].gpus == 2)
    cluster.dibs("run", "--gpus", 2, "head", "-c1", "/dev/nvidia1" if IS_ROOT else "/dev/zero", status=0)
