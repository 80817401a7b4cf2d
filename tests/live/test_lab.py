"""What a lab's users and admins meet in an ordinary week."""

import os
import subprocess

import pytest

from dibs_shared import VERSION
from dibs_shared.errors import BadInput, Conflict, NotFound
from tests.harness import DIBS, gated, lines, until


def rows(done):
    return {" ".join(line.split()) for line in done.stdout.splitlines()}


def test_a_queue_takes_the_members_of_a_group_and_lists_its_rules(site):
    site.dibs("queue", "create", "ours", "--users", "@lab,boss", "--max-priority", "3", "--default-cpus", "0.5")
    assert {site.sh(user, "true", queue="ours").wait().state for user in ("ann", "boss")} == {"succeeded"}
    with pytest.raises(BadInput, match="does not list bob"):
        site.sh("bob", "true", queue="ours")
    assert "@lab,boss  --max-priority 3 --default-cpus 0.5\n" in site.dibs("queue", "ls").stdout
    site.dibs("queue", "delete", "ours")


def test_a_draining_node_names_what_it_still_runs_and_a_gang_blames_the_drain(cluster, client, tmp_path):
    node = client.nodes()[0].name
    job = cluster.running(gated(tmp_path / "go"), array="7-8%1", signal="USR1", grace="3s")
    client.drain_node(node)
    try:
        assert {f"running {job.id}.7", f"version {VERSION}"} <= rows(cluster.dibs("node", "show", node))
        assert {"other options --signal USR1", "grace 3s"} <= rows(cluster.dibs("show", job.id))
        assert client.submit(["true"], tasks=2).show().reason == "drained"
    finally:
        client.resume_node(node)


def test_the_folder_of_a_shared_cluster_that_is_down_does_not_become_a_personal_one(fresh, tmp_path):
    words = [*DIBS, "coordinator", "--socket", tmp_path / "api.sock"]
    with subprocess.Popen(words, env=fresh.env, stderr=subprocess.PIPE, text=True) as coordinator:
        try:
            assert "scheduler.log" in coordinator.stderr.readline()
            fresh.process("scheduler")
            assert "the coordinator's listen" in fresh.dibs("token", "create", "--node").stderr
        finally:
            coordinator.terminate()
    for command in (["ls"], ["run", "true"], ["up"]):
        assert "is down. Start `dibs coordinator`" in fresh.dibs(*command, status=1).stderr
    assert not os.path.exists(fresh.home.wanted)


def test_failed_tasks_are_given_more_and_rerun(cluster, client, tmp_path):
    job = client.submit(["sh", "-c", "test -e more || exec sleep 600"], array="1-2", time="0.1s")
    job.wait()
    (tmp_path / "more").touch()
    assert f"dibs update {job.id} --time TIME && dibs requeue --failed {job.id}" in cluster.dibs("show", job.id).stdout
    with pytest.raises(Conflict, match="--queue is for waiting work"):
        client.update(job, {"queue": "default"})
    assert client.update(job, {"time": "1h", "name": "longer"}) == [job.id]
    assert [(one.id, one.state) for one in client.ls(all=True, name="longer")] == [(job.id, "failed")]
    job.requeue(failed=True)
    assert (job.wait().state, job.show().time) == ("succeeded", 3600)
    with pytest.raises(Conflict, match="Only waiting or failed work"):
        client.update(job, {"time": "2h"})


def test_a_broken_chain_names_the_job_that_brings_it_back(cluster, client):
    first = client.submit(["false"], hold=True)
    last = client.submit(["true"], after=client.submit(["true"], after=first))
    first.release()
    assert f"`dibs requeue --failed {first.id}`" in last.wait().message
    assert "failed again at once" in cluster.dibs("requeue", last.id).stderr


def test_jobs_of_one_submission_depend_on_each_other_by_counting_back(client):
    (failed := client.submit(["false"])).wait()
    chain = [{"after": failed}, {"after": -1}, {"after_fail": -1, "after_any": -2}]
    jobs = client.submit_many({"command": ["true"], **links} for links in chain)
    assert [one.state for one in client.wait(jobs)] == ["failed", "failed", "succeeded"]
    assert (jobs[2].show().after_fail, jobs[2].show().after_any) == ([jobs[1].id], [jobs[0].id])
    with pytest.raises(BadInput, match="-2 counts back past the first job"):
        client.submit_many([{"command": ["true"]}, {"command": ["true"], "after": -2}])
    with pytest.raises(NotFound):  # The id that the first would get is a guess.
        client.submit_many([{"command": ["true"]}, {"command": ["true"], "after": jobs[2].id + 1}])


def test_a_cancelled_sweep_resumes_without_what_has_succeeded(cluster, client, tmp_path):
    sweep = client.submit(gated("gate", before="echo {} >> ran; [ {} = 1 ] && exit"), array="1-3%1")
    child = client.submit(["true"], after=sweep)
    until(lambda: len(lines(tmp_path / "ran")) == 2)
    sweep.cancel()
    assert f"dibs requeue --resume {sweep.id}" in child.wait().message
    (tmp_path / "gate").touch()
    cluster.dibs("requeue", "--resume", sweep.id, status=0)
    assert child.wait().state == "succeeded" and sorted(lines(tmp_path / "ran")) == ["1", "2", "2", "3"]


def test_a_running_job_is_not_requeued_beside_its_parent(cluster, client):
    (parent := client.submit(["true"])).wait()
    child = cluster.running(gated("gate"), after=parent)
    assert f"dibs cancel {child.id}" in cluster.dibs("requeue", parent.id, child.id, status=1).stderr
    assert client.requeue([parent, child], failed=True) == [] and client.requeue(child) == [child.id]


def test_a_request_in_parts_requeues_no_child_twice(client, tmp_path, monkeypatch):
    parent = client.submit(["test", "-e", "gate"])
    (child := client.submit(["sh", "-c", "echo ran >> ran"], after=parent)).wait()
    (tmp_path / "gate").touch()
    monkeypatch.setattr("dibs_shared.api.MAX_JOBS_PER_REQUEST", 1)
    change = client._call

    def slowly(method, path, *rest, **options):
        reply = change(method, path, *rest, **options)
        if path.endswith("requeue"):
            child.wait()
        return reply

    monkeypatch.setattr(client, "_call", slowly)
    assert client.requeue([child, parent]) == [parent.id, child.id] and lines(tmp_path / "ran") == ["ran"]


def test_a_pipeline_keeps_its_order_with_after_and_with_names_of_digits(cluster, client, tmp_path):
    (first := client.submit(["true"])).wait()
    name = first.id
    stages = f"- {{name: {name}, hold: true, command: [a]}}\n- {{after: {name}, command: [b]}}"
    (tmp_path / "p.yaml").write_text(stages)
    assert "-f p.yaml" in cluster.dibs("submit", "p.yaml", status=2).stderr
    second = client.show(cluster.dibs("submit", "-f", "p.yaml", "--after", first.id, status=0).stdout.split()[1])
    assert (second.state, second.reason) == ("pending", "dependency")
