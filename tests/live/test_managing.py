"""Listing, cancelling, holding and requeueing; dependencies and leases."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import dibs
from tests.harness import gated, is_alive, lines, until

APPEND_INDEX = ["sh", "-c", "echo {} >> ran"]


def test_wait_fails_for_a_failed_job_and_for_a_cancelled_one(cluster):
    failed, held = cluster.client.submit(["sh", "-c", "exit 7"]), cluster.client.submit(["true"], hold=True)
    cluster.dibs("cancel", held.id, status=0)
    cluster.dibs("wait", failed.id, status=1)
    cluster.dibs("wait", held.id, status=1)
    shown = cluster.json("show", failed.id)
    assert (shown["state"], shown["reason"], shown["exit_code"], shown["queue"]) == ("failed", "exit", 7, "default")


def test_wait_can_time_out(client):
    with pytest.raises(dibs.WaitTimeout):
        client.submit(["true"], hold=True).wait(timeout=0.05)


def test_a_waiting_job_says_why_each_node_refused_it(cluster):
    cluster.running(["sleep", "100"])
    shown = cluster.client.submit(["true"], cpus=2).show()
    assert (shown.state, shown.reason) == ("pending", "cpus")
    assert shown.refusals == {"cpus": [cluster.client.nodes()[0].name]}
    assert "too few free CPUs" in cluster.dibs("show", shown.id).stdout


def test_ls_shows_a_page_and_says_so_while_json_lists_all(cluster):
    jobs = cluster.client.submit_many([{"command": ["true"], "hold": True, "name": "a&b"}] * 5003)
    table = cluster.dibs("ls").stdout.splitlines()
    assert len(table) == 52 and "50 of 5,003" in table[-1]
    assert [job["id"] for job in cluster.json("ls", "--name", "a&b")] == [job.id for job in jobs]
    assert [job["id"] for job in cluster.json("ls", "--all", "--limit", 2)] == [job.id for job in jobs[-2:]]
    assert len(cluster.json("cancel", "--name", "a&b")["ids"]) == 5003
    assert cluster.json("ls") == []


def test_names_cannot_steer_the_terminal_and_variables_are_shown_only_on_request(cluster):
    job = cluster.client.submit(["echo", "\x1b[2J"], name="\x1b]0;x\x07\n", env={"KEY": "hunter2"}, hold=True)
    for words in (["ls"], ["show", job.id], ["show", job.id, "--json"]):
        text = cluster.dibs(*words, status=0).stdout
        assert "\x1b" not in text and "hunter2" not in text
    assert "KEY=hunter2" in cluster.dibs("show", job.id, "--env").stdout


def test_the_next_job_starts_only_once_a_cancelled_one_is_gone(cluster, tmp_path):
    slow = cluster.client.submit(gated("gate", "trap '' TERM; echo $$ > pid"), cpus=2, grace="1m")
    (pid,) = until(lambda: lines(tmp_path / "pid"))
    waiting = cluster.client.submit(["sh", "-c", f"! kill -0 {pid}"], cpus=2)
    slow.cancel()
    time.sleep(0.3)
    assert (slow.show().state, waiting.show().state, is_alive(pid)) == ("running", "pending", True)
    (tmp_path / "gate").touch()
    assert [job.state for job in cluster.client.wait([slow, waiting])] == ["cancelled", "succeeded"]


def test_one_task_can_be_cancelled_running_or_waiting(cluster, tmp_path):
    job = cluster.running(gated("gate"), array="1-5")
    cluster.dibs("cancel", f"{job.id}.1", f"{job.id}.4", status=0)
    cluster.dibs("wait", f"{job.id}.1", status=1)
    (tmp_path / "gate").touch()
    assert job.wait().counts["cancelled"] == 2
    states = [task.state for task in cluster.client.ls([f"{job.id}.{index}" for index in range(1, 6)])]
    assert states == ["cancelled", "succeeded", "succeeded", "cancelled", "succeeded"]


def test_hold_and_cancel_reach_leased_tasks(client, tmp_path):
    job = client.submit(APPEND_INDEX, array="1-1000000")
    until(lambda: job.show().counts["succeeded"] > 500)
    job.hold()
    done = until(lambda: (shown := job.show()).state == "held" and shown.counts["succeeded"])
    time.sleep(0.4)
    assert len(lines(tmp_path / "ran")) == done
    job.release()
    until(lambda: job.show().counts["succeeded"] > done + 500)
    job.cancel()
    counts, ran = job.wait().counts, lines(tmp_path / "ran")
    assert len(ran) == len(set(ran)) and 0 <= len(ran) - counts["succeeded"] <= 2
    assert counts["succeeded"] + counts["cancelled"] == 1_000_000


def test_an_array_limit_holds_for_leased_tasks(client):
    job = client.submit(["sh", "-c", "mkdir lock && rmdir lock"], array="1-300%1", cpus=0.25)
    assert job.wait().state == "succeeded"


def test_tasks_leased_behind_a_long_one_move_to_another_slot(client, tmp_path):
    job = client.submit(gated("gate", "[ {} = 200 ] || exit 0"), array="1-400")
    until(lambda: job.show().counts["succeeded"] == 399)
    (tmp_path / "gate").touch()
    assert job.wait().state == "succeeded"


def test_separate_jobs_on_one_slot_start_in_the_order_submitted(client, tmp_path):
    jobs = client.submit_many({"command": ["sh", "-c", f"echo {n} >> ran"], "cpus": 2} for n in range(300))
    client.wait(jobs)
    assert lines(tmp_path / "ran") == [str(n) for n in range(300)]


def test_requeue_failed_reruns_only_the_failed_tasks(cluster, tmp_path):
    script = "echo {} >> ran; [ $DIBS_ATTEMPT = 2 ] || exit $(( {} % 3 ? 0 : {} ))"
    job = cluster.client.submit(["sh", "-c", script], array="1-9")
    assert (job.wait().exit_code, job.show().counts["failed"]) == (3, 3)
    cluster.dibs("requeue", f"{job.id}.3", status=0)
    assert job.wait().exit_code == 6
    cluster.dibs("requeue", "--failed", job.id, status=0)
    assert job.wait().state == "succeeded"
    assert sorted(lines(tmp_path / "ran")) == sorted("123456789369")


def test_requeue_restarts_a_running_job_without_using_a_retry(cluster):
    job = cluster.running(["sh", "-c", "[ $DIBS_ATTEMPT = 1 ] && exec sleep 100; [ $DIBS_ATTEMPT = 3 ]"], retries=1)
    job.requeue()
    assert job.wait().state == "succeeded"
    assert [attempt.reason for attempt in job.show().attempts] == ["requeued", "exit", None]


def test_a_cancelled_job_that_never_ran_can_be_requeued(client):
    job = client.submit(["echo", "{}"], array="1-3", hold=True)
    job.cancel()
    client.requeue(f"{job.id}.2")
    assert (job.wait().state, job.logs()) == ("cancelled", "2\n")
    job.requeue()
    assert (job.wait().state, job.logs()) == ("succeeded", "1\n2\n2\n3\n")


def test_requeueing_a_parent_brings_back_the_jobs_that_it_failed(client, tmp_path):
    parent = client.submit(["test", "-e", "fixed"])
    child = client.submit(["true"], after=parent)
    grandchild = client.submit(["true"], after=[child, parent])
    rescue, always = client.submit(["true"], after_fail=parent), client.submit(["true"], after_any=parent)
    ended = client.wait([parent, child, grandchild, rescue, always])
    assert [job.reason for job in ended] == ["exit", "dependency", "dependency", None, None]
    (tmp_path / "fixed").touch()
    parent.requeue()
    assert {job.state for job in client.wait([parent, child, grandchild])} == {"succeeded"}
    assert len(always.show().attempts) == 1


def test_threads_can_share_a_client(client):
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda n: (job := client.submit(["echo", n])).wait() and job.logs(), range(80))
    assert list(outputs) == [f"{n}\n" for n in range(80)]


def test_show_names_the_options_that_are_not_at_their_defaults(cluster):
    job = cluster.client.submit(["true"], hold=True, tolerate=iter("ab"), no_preempt=True, signal="USR1", time="1m")
    row = next(line for line in cluster.dibs("show", job.id).stdout.splitlines() if line.startswith("other options"))
    assert row.split(None, 2)[2] == "--tolerate a --tolerate b --no-preempt --signal USR1"
