"""kill -9 of any part loses nothing and repeats nothing."""

import gzip
import json
import os
import random
import signal
import sysconfig
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.harness import gated, is_alive, lines, until


@pytest.mark.parametrize("victim", ["scheduler", "ray", "raylet", "gcs_server", "coordinator", "agent", "services"])
def test_running_tasks_go_on_and_their_status_and_output_arrive(fresh, tmp_path, victim):
    fresh.up()
    echo = "echo start >> starts; echo before; read line; echo $line; exit 5"
    attached = fresh.spawn("run", "sh", "-c", echo, stdin=-1)
    assert attached.stdout.readline() == "before\n"
    ends_meanwhile = fresh.running(gated("gate", "echo start >> starts", "echo done; exit 3"))
    waiting = fresh.client.submit(["sh", "-c", "echo start >> starts"], cpus=2)

    fresh.kill(victim)
    (tmp_path / "gate").touch()
    assert (attached.communicate("after\n")[0], attached.returncode) == ("after\n", 5)
    assert (ends_meanwhile.wait().exit_code, ends_meanwhile.logs()) == (3, "done\n")
    assert waiting.wait().state == "succeeded"
    assert len(lines(tmp_path / "starts")) == 3


def test_the_standard_library_is_compressed_exactly_once_through_two_crashes(cluster, tmp_path):
    library = Path(sysconfig.get_path("stdlib"))
    files = [path for path in sorted(library.rglob("*")) if path.is_file() and "site-packages" not in path.parts]
    (tmp_path / "list").write_text("".join(f"{path}\n" for path in files))
    (tmp_path / "out").mkdir()
    # Appending makes a second run show as a doubled archive.
    compress = ["sh", "-c", 'exec gzip -1 -c < "$0" >> out/$DIBS_INDEX.gz', "{}"]
    job = cluster.client.job(int(cluster.dibs("submit", "--each", "list", "--", *compress, status=0).stdout))
    for victim, share in (("scheduler", 0.1), ("agent", 0.4)):
        until(lambda share=share: len(os.listdir("out")) > share * len(files))
        cluster.kill(victim)
        assert len(os.listdir("out")) < len(files)
    assert job.wait().counts["succeeded"] == len(files)
    for index, path in enumerate(files, 1):
        assert gzip.decompress((tmp_path / f"out/{index}.gz").read_bytes()) == path.read_bytes()


def test_jobs_submitted_during_random_kills_each_run_once(cluster, tmp_path):
    chance, stop, jobs = random.Random(1), threading.Event(), []

    def submit():
        while not stop.is_set():
            append = ["sh", "-c", "echo $DIBS_JOB_ID.$DIBS_INDEX >> ran"]
            jobs.append(cluster.client.submit(append, array=f"1-{chance.choice([1, 1, 50])}", name="storm"))
            time.sleep(0.01)

    submitter = threading.Thread(target=submit)
    submitter.start()
    for victim in ["scheduler", "agent", "agent", "scheduler", "agent", "scheduler"]:
        seen = len(lines(tmp_path / "ran"))
        until(lambda seen=seen: len(lines(tmp_path / "ran")) > seen + 300)
        cluster.kill(victim)
    stop.set()
    submitter.join()
    ended = cluster.client.wait(jobs)
    assert len(cluster.client.ls(all=True, name="storm")) == len(jobs)
    assert {job.state for job in ended} == {"succeeded"}
    expected = [f"{job.id}.{index + 1}" for job in ended for index in range(job.counts["succeeded"])]
    assert Counter(lines(tmp_path / "ran")) == Counter(expected)


def test_a_job_cancelled_while_its_agent_is_away_is_stopped_when_it_returns(cluster):
    job, keeper = cluster.running(["sleep", "1000"]), cluster.process("keeper")
    keeper.suspend()
    try:
        cluster.kill("agent")
        until(lambda: job.show().reason == "node-silent")
        job.cancel()
        assert (job.show().state, cluster.client.nodes()[0].state) == ("running", "silent")
    finally:
        keeper.resume()
    assert job.wait().state == "cancelled"


def test_a_shepherd_that_hangs_does_not_keep_its_node_out(cluster, tmp_path):
    job = cluster.running(gated("gate", "echo $PPID > shepherd"))
    shepherd = psutil.Process(int(until(lambda: lines(tmp_path / "shepherd"))[0]))
    shepherd.suspend()
    cluster.kill("agent")
    assert cluster.client.submit(["true"]).wait().state == "succeeded"
    shepherd.resume()
    (tmp_path / "gate").touch()
    assert (job.wait().state, len(job.show().attempts)) == ("succeeded", 1)


def test_after_a_reboot_any_command_brings_the_cluster_back(fresh, tmp_path):
    fresh.up()
    record = "echo $PPID $$ >> pids; [ $DIBS_ATTEMPT = 2 ] || exec sleep 1000"
    plain, retried = (fresh.running(["sh", "-c", record], retries=retries) for retries in (0, 1))
    waiting = fresh.client.submit(["true"])
    pids = until(lambda: len(pids := (tmp_path / "pids").read_text().split()) == 4 and pids)
    fresh.kill("services")
    births = list(Path(fresh.home.agent_folder(None)).glob("shepherds/*/birth.json"))
    for pid in pids:
        os.kill(int(pid), signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)))
    for path in births:
        birth = json.loads(path.read_text())
        for controller in ("memory", "cpuset", "cpu"):
            if controller in birth["cell"]:
                os.rmdir(f"{birth['cell'][controller]}/{birth['cell']['name']}")
        path.write_text(json.dumps(birth | {"boot": "the one before"}))

    assert "bringing back" in fresh.dibs("ls", status=0).stderr
    ended = fresh.client.wait([plain, retried, waiting])
    assert [job.reason for job in ended] == ["node-lost", None, None]
    assert "restarted" in ended[0].message


def test_the_journal_does_not_grow_with_the_tasks_run(cluster):
    assert cluster.client.submit(["true"], array="1-6000").wait().counts["succeeded"] == 6000
    shepherds = Path(cluster.home.agent_folder(None), "shepherds")
    until(lambda: all(len(list(folder.glob("[0-9]*"))) <= 2 for folder in shepherds.iterdir()))
