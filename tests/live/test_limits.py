"""Callers that send too much, too slowly or too often are refused at a stated limit, and others are served."""

import json
import resource
import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest

import dibs
from dibs_coordinator.gateway.budgets import MAX_CONNECTIONS
from tests.live.site import acting_as


def connect(site, user="bob"):
    sock = socket.socket(socket.AF_UNIX)
    with acting_as(user):
        sock.connect(str(site.socket))
    sock.settimeout(30)
    return sock


def answer(sock):
    head, _, body = sock.recv(1 << 16).partition(b"\r\n\r\n")
    return int(head[9:12]), json.loads(body or sock.recv(1 << 16))


def post(sock, path, body=b"", length=None, headers=""):
    sock.sendall(
        f"POST {path} HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {length or len(body)}\r\n\r\n".encode() + body
    )


@pytest.mark.parametrize("path, mebibytes", [("/v1/jobs", 64), ("/v1/jobs/cancel", 16)])
def test_an_oversized_body_is_refused_before_it_is_sent(site, path, mebibytes):
    with connect(site) as sock:
        post(sock, path, length=(mebibytes << 20) + 1)
        status, problem = answer(sock)
    assert status == 413 and f"{mebibytes} MiB" in problem["message"]


def test_the_client_tells_of_the_limit_when_it_sends_too_much(site):
    with pytest.raises(dibs.TooLarge, match="64 MiB"):
        site.client("bob").submit_many([{"command": ["true", "x" * (1 << 20)]}] * 70)


def test_slow_clients_are_turned_away_while_others_are_served(site):
    with connect(site) as silent, connect(site) as half_a_head, connect(site) as half_a_body:
        half_a_head.sendall(b"GET /v1/jobs HTTP/1.1\r\nHost")
        post(half_a_body, "/v1/jobs", b'{"jobs": [', length=1000)
        assert site.sh("ann", "true").wait(5).state == "succeeded"
        assert [answer(sock)[0] for sock in (silent, half_a_head, half_a_body)] == [408] * 3


def test_a_user_has_only_so_many_connections(site):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, before)
        statuses = []
        for _ in range(MAX_CONNECTIONS + 1):
            (sock := stack.enter_context(connect(site, "ann"))).sendall(b"GET /v1/me HTTP/1.1\r\nHost: x\r\n\r\n")
            statuses.append(answer(sock)[0])
        assert statuses[-1] == 429 and statuses.count(200) > MAX_CONNECTIONS - 10
        assert site.sh("bob", "true").wait(5).state == "succeeded"
    assert site.sh("ann", "true").wait().state == "succeeded"


def test_a_user_has_only_so_many_unfinished_jobs(site):
    jobs = [{"command": ["true"], "hold": True}] * 3000
    site.client("bob").submit_many(jobs)
    with pytest.raises(dibs.TooLarge, match="3,000 unfinished jobs, and the limit is 5,000"):
        site.client("bob").submit_many(jobs)
    assert len(site.client("ann").submit_many(jobs)) == 3000
    cancelled = site.client("ann").cancel(name="true")
    site.client("ann").submit_many(jobs)
    with pytest.raises(dibs.TooLarge):
        site.client("ann").requeue(cancelled)


def test_volumes_that_jobs_make_count_too(site):
    jobs = [{"command": ["true"], "volume": [f"v{job}-{n}:1K" for n in range(16)]} for job in range(700)]
    with pytest.raises(dibs.Conflict, match="10,000 volumes"):
        site.client("ann").submit_many(jobs)


def test_no_small_request_makes_a_huge_reply(site):
    job = site.client("ann").submit(["/bin/true", "x" * 100_000], cwd="/")
    assert job.wait().command == ["/bin/true", "..."] and len(job.show().command[1]) == 100_000
    with connect(site) as sock:
        post(sock, "/v1/jobs/wait", json.dumps({"ids": [job.id] * 10_001}).encode())
        assert "10000" in answer(sock)[1]["message"]
    assert len(site.admin.wait([job.id] * 10_001)) == 10_001


def test_a_flood_is_refused_at_its_share_of_the_time(site):
    body = json.dumps({"jobs": [{"command": ["true"]}] * 2000 + [{"command": []}]}).encode()
    refusals, deadline = [], time.monotonic() + 60

    def flood():
        while not refusals and time.monotonic() < deadline:
            with connect(site) as sock, suppress(ConnectionError):
                post(sock, "/v1/jobs", body)
                status, problem = answer(sock)
                refusals.extend([problem["message"]] * (status == 429))

    threads = [threading.Thread(target=flood) for _ in range(8)]
    for thread in threads:
        thread.start()
    assert site.sh("ann", "true").wait(20).state == "succeeded"
    for thread in threads:
        thread.join()
    assert "50% of the coordinator's time" in refusals[0]
    assert site.sh("bob", "true").wait().state == "succeeded"  # The client waits, and tries again.


def test_a_client_of_another_version_is_told_so(site):
    with connect(site) as sock:
        post(sock, "/v1/jobs", b"{}", headers="Dibs-Api: 2\r\n")
        assert "version 2 of the API" in answer(sock)[1]["message"]
        for path, body in (("/v1/later", b"{}"), ("/v1/jobs/cancel", b'{"later": 1}')):
            post(sock, path, body, headers="User-Agent: dibs/9.0\r\n")
            assert "This client is dibs 9.0" in answer(sock)[1]["message"]
