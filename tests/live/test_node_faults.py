"""Nodes that fall silent, or cannot start anything; and what is kept for how long."""

import asyncio
import json
import os
import time
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest
from msgspec import msgpack

import dibs
from dibs_shared.tokens import parse_token
from tests.harness import is_alive, lines, until
from tests.live.site import Site, needs_root

pytestmark = needs_root
OWN_WORK = "mount -t tmpfs -o mode=755 none {0}; mkdir -m 1777 {0}/b-only"


@pytest.fixture(scope="module")
def two_nodes():
    with closing(Site("--node-timeout", "2s", "--keep-logs", "2s", "--keep-history", "8s", "--allow-root")) as site:
        site.start_agent("a")
        site.start_agent("b", before=OWN_WORK.format(site.work))
        yield site


@pytest.fixture
def site(two_nodes):
    yield two_nodes
    two_nodes.clear()


def test_only_a_job_with_retries_is_rerun_when_its_node_is_silent_and_its_old_attempt_is_killed(site):
    site.admin.drain_node("b")
    record = f"trap '' TERM; echo $DIBS_NODE $$ >> {site.folder}/out/$DIBS_JOB_ID; sleep 1000"
    (site.folder / "out").mkdir()
    (site.folder / "out").chmod(0o777)
    plain, retried = (
        site.sh("ann", record, retries=n, cpus=0.5, cwd="/", grace="0s" if n == 0 else "1m") for n in (0, 1)
    )
    old = [until(lambda job=job: lines(site.folder / f"out/{job.id}"))[0].split()[1] for job in (plain, retried)]
    until(lambda: plain.show().state == retried.show().state == "running")
    site.admin.resume_node("b")
    site.stop("a")

    node, new = until(lambda: lines(site.folder / f"out/{retried.id}")[1:])[0].split()
    assert node == "b" and "was silent" in retried.show().attempts[0].message
    assert (plain.show().state, plain.show().reason) == ("running", "node-silent") and all(map(is_alive, old))
    site.start_agent("a")
    until(lambda: not is_alive(old[1]) and not site.admin.node("a").strays, 20)
    assert is_alive(old[0]) and is_alive(new) and len(lines(site.folder / f"out/{plain.id}")) == 1
    site.sh("ann", f"kill -9 -{new}", cwd="/", cpus=0).wait()


def test_a_node_that_waits_for_its_upgrade_is_not_given_up(site):
    site.admin.drain_node("b")
    job = site.sh("ann", "sleep 1000", retries=1, cwd="/")
    until(lambda: job.show().state == "running")
    site.admin.resume_node("b")
    site.stop("a")
    credential = json.loads((site.folder / "a/identity.json").read_text())["credential"]

    async def call_in(times):
        headers, pin = (
            {"Authorization": f"Bearer {credential}"},
            aiohttp.Fingerprint(parse_token(credential).fingerprint),
        )
        async with aiohttp.ClientSession(headers=headers) as http:
            for _ in range(times):
                async with http.ws_connect(f"https://{site.address}/v1/link", ssl=pin) as link:
                    await link.send_bytes(msgpack.encode({"version": 1}))
                    await link.receive()
                await asyncio.sleep(0.1)

    asyncio.run(call_in(30))
    assert job.show().reason == "node-silent" and len(job.show().attempts) == 1
    site.start_agent("a")


def test_a_node_that_cannot_start_what_others_can_is_drained_before_it_eats_the_queue(site):
    (site.work / "data").mkdir()
    job = site.sh("ann", "sleep 0.01", array="1-200", cwd=site.work / "data")
    assert job.wait().counts["succeeded"] > 150
    node = site.admin.node("b")
    assert node.state == "drained" and "Cannot enter the folder" in node.reason and f"job {job.id}" in node.reason
    site.admin.resume_node("b")


def test_a_job_that_can_start_nowhere_drains_no_node(site):
    assert site.client("bob").submit(["misspelt"], array="1-100", cwd="/").wait().counts["failed"] == 100
    assert site.states() == {"a": "up", "b": "up"}


def test_old_output_and_history_are_erased_but_not_a_running_tasks_and_no_id_comes_again(site, monkeypatch):
    monkeypatch.setenv("SECRET", "erase-" + "me" * 20)
    running = site.sh("ann", "echo early; sleep 1000", cwd="/", env={"SECRET": ""})
    monkeypatch.setenv("SECRET", "another-" + "one" * 20)
    old = site.client("ann").submit(["/bin/echo", "{}"], each=["a line of " + "mine" * 9] * 3, cwd="/")
    old.wait()
    store = Path(site.home.folder, "store.db")

    def is_stored(text):
        return any(text.encode() in path.read_bytes() for path in (store, Path(f"{store}-wal")))

    def refusal(read):
        try:
            read()
        except dibs.DibsError as error:
            return str(error)

    assert is_stored("one" * 20) and "mine" in old.logs()
    assert "kept for 2s" in until(lambda: refusal(old.logs))
    assert "erased 8s after" in until(lambda: refusal(old.show))
    until(lambda: not is_stored("one" * 20) and not is_stored("mine" * 9))
    assert running.logs() == "early\n" and is_stored("me" * 20)
    site.scheduler().kill()
    assert site.sh("ann", "true", cwd="/").id == old.id + 1


def test_an_executor_needs_no_shared_folder_and_retries_a_call_whose_node_is_lost(site, monkeypatch):
    (site.work / "only-here").mkdir()
    monkeypatch.chdir(site.work / "only-here")
    until(lambda: site.states() == {"a": "up", "b": "up"})
    site.admin.drain_node("a")

    # As root, since this Python may be where other users cannot read it.
    with dibs.Executor(1, client=site.client("root"), retries=1, grace="0s") as pool:
        assert pool.submit(os.getcwd).result() == "/"
        call = pool.submit(lambda: time.sleep(1000) if os.environ["DIBS_NODE"] == "b" else os.getcwd())
        until(call.running)
        site.admin.resume_node("a")
        site.stop("b")
        assert call.result() == os.getcwd()
    site.start_agent("b", before=OWN_WORK.format(site.work))
    until(lambda: not site.admin.node("b").strays)
