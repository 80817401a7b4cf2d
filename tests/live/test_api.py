"""The HTTP API, as another program would use it."""

import asyncio
import http.client
import json
import os
import socket
import threading
from contextlib import closing, suppress

import aiohttp
import jsonschema
import openapi_spec_validator
import pytest
from msgspec import msgpack

import dibs
from dibs_shared import link
from tests.harness import until


def connect(cluster):
    sock, folder = socket.socket(socket.AF_UNIX), os.open(cluster.home.folder, os.O_PATH)
    sock.connect(f"/proc/self/fd/{folder}/api.sock")
    os.close(folder)
    return sock


def exchange(cluster, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection("dibs")) as connection:
        connection.sock = connect(cluster)
        connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body), headers)
        response = connection.getresponse()
        return response, json.loads(response.read())


def call(cluster, *request, **headers):
    response, body = exchange(cluster, *request, **headers)
    return response.status, body


def test_a_job_can_be_run_with_json_alone(cluster):
    assert call(cluster, "GET", "/healthz")[1]["status"] == "ok"
    _, made = call(cluster, "POST", "/v1/jobs", {"jobs": [{"command": ["sh", "-c", "exit 3"], "mem": "1G"}]})
    _, progress = call(cluster, "POST", "/v1/jobs/wait", made)
    assert [(job["exit_code"], job["mem"]) for job in progress["jobs"]] == [(3, 1 << 30)]


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[" * 100_000,
        b'{"jobs": [{"command": ["\\ud800"]}]}',
        {"jobs": [{"command": []}]},
        {"jobs": [{"command": ["a\0b"]}]},
        {"jobs": [{"command": ["true"], "mem": "4"}]},
        {"jobs": [{"command": ["true"], "cpus": -1}]},
        {"jobs": [{"command": ["true"], "cwd": "relative"}]},
        {"jobs": [{"command": ["true"], "after": [1 << 63]}]},
        {"jobs": [{"command": ["true"], "colour": "red"}]},
        {"jobs": [{"command": ["true"]}], "environment": {"A=B": ""}},
    ],
    ids=lambda body: str(body)[:50],
)
def test_a_bad_body_is_refused_in_the_one_error_shape(cluster, body):
    status, problem = call(cluster, "POST", "/v1/jobs", body)
    assert (status, problem["error"]) == (400, "BadInput") and problem["message"]


@pytest.mark.parametrize(
    "method, path, body, expected",
    [
        ("GET", "/v1/nothing", None, (404, "NotFound")),
        ("GET", "/v1/jobs/999999999", None, (404, "NotFound")),
        ("DELETE", "/v1/jobs", None, (405, "BadInput")),
        ("GET", "/v1/nodes?limit=0", None, (400, "BadInput")),
        ("GET", "/v1/jobs?colour=red", None, (400, "BadInput")),
        ("GET", "/v1/usage?by=%ff", None, (400, "BadInput")),
        ("GET", "/v1/jobs?name=" + "x" * 10_000, None, (400, "BadInput")),
        ("N0T-HTTP", "/", None, (400, "BadInput")),
        ("POST", "/v1/queues/default/open", {"options": {"weight": 2}}, (400, "BadInput")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_every_error_has_the_one_shape(cluster, method, path, body, expected):
    status, problem = call(cluster, method, path, body)
    assert (status, problem["error"]) == expected and problem.keys() == {"error", "message"}


def test_the_openapi_document_is_valid_and_true(cluster):
    document = call(cluster, "GET", "/v1/openapi.json")[1]
    openapi_spec_validator.validate(document)
    job, node = cluster.running(["sh", "-c", "echo hi; sleep 1000"]), cluster.client.nodes()[0].name

    def check(value, part):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)

    held, ids = {"jobs": [{"command": ["true"], "mem": "1G", "hold": True}]}, {"ids": [job.id]}
    requests = [("get", path, None) for path, methods in document["paths"].items() if "get" in methods]
    requests += [("post", "/v1/jobs", held), ("post", "/v1/jobs/dry-run", held), ("post", "/v1/jobs/{id}/output", {})]
    requests += [
        ("post", "/v1/policy", {"options": {}}),
        ("post", "/v1/jobs/cancel", ids),
        ("post", "/v1/jobs/wait", ids),
    ]
    for method, path, body in requests:
        operation = document["paths"][path][method]
        if path not in ("/metrics", "/v1/openapi.json"):
            status, reply = call(cluster, method.upper(), path.format(id=job.id, name=node), body)
            assert status == 200, reply
            check(reply, operation["responses"]["200"])
        if body is not None:
            check(body, operation["requestBody"])
    check(call(cluster, "GET", "/v1/jobs/x")[1], document["components"]["responses"]["Problem"])
    with pytest.raises(jsonschema.ValidationError, match="colour"):
        check({"jobs": [{"command": ["true"], "colour": "red"}]}, document["paths"]["/v1/jobs"]["post"]["requestBody"])


def test_link_headers_lead_through_every_list(cluster):
    def pages(path):
        while path:
            response, page = exchange(cluster, "GET", path)
            yield page
            path = response.getheader("Link", "<>").partition(">")[0][1:]

    job = cluster.client.submit(["sleep", "1000"], array="8-12", cpus=0, name="paged")
    more = cluster.client.submit_many([{"command": ["true"], "hold": True, "name": "paged"}] * 3)
    until(lambda: job.show().counts["running"] == 5)
    assert [[task["task"] for task in page] for page in pages("/v1/tasks?limit=2")] == [[8, 9], [10, 11], [12]]
    found = [[one["id"] for one in page["jobs"]] for page in pages("/v1/jobs?name=paged&newest_first=true&limit=2")]
    assert found == [[more[2].id, more[1].id], [more[0].id, job.id]]
    for name in ("nodes", "queues", "volumes", "tokens", "clusters"):
        assert sum(map(len, pages(f"/v1/{name}?limit=1"))) == len(call(cluster, "GET", f"/v1/{name}")[1])


def test_a_request_sent_again_after_a_restart_is_carried_out_once(cluster):
    request = ("POST", "/v1/jobs", {"jobs": [{"command": ["true"], "name": "once"}]})
    first = call(cluster, *request, **{"Idempotency-Key": "k"})
    cluster.kill("scheduler")
    cluster.process("scheduler")
    assert call(cluster, *request, **{"Idempotency-Key": "k"}) == first
    assert len(cluster.client.ls(all=True, name="once")) == 1


def test_400_submissions_make_400_jobs_though_replies_are_lost(cluster):
    listener, lost = socket.create_server("proxy.sock", family=socket.AF_UNIX), []

    def relay():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as near, connect(cluster) as far:
                    for _ in range(37):
                        far.sendall(near.recv(1 << 20))
                        near.sendall(far.recv(1 << 20))
                    far.sendall(near.recv(1 << 20))
                    lost.append(far.recv(1 << 20))

    threading.Thread(target=relay, daemon=True).start()
    client = dibs.Client(url=f"unix:{os.getcwd()}/proxy.sock")
    ids = [client.submit(["true"], name="lossy").id for _ in range(400)]
    listener.close()
    assert len(lost) == 10
    assert ids == [job.id for job in cluster.client.ls(all=True, name="lossy")]


def test_an_agent_of_another_version_is_told_so(cluster):
    async def greet():
        folder = os.open(cluster.home.folder, os.O_PATH)
        connector = aiohttp.UnixConnector(f"/proc/self/fd/{folder}/api.sock")
        async with (
            aiohttp.ClientSession(connector=connector) as session,
            session.ws_connect("http://dibs/v1/link") as ws,
        ):
            await ws.send_bytes(msgpack.encode({"version": 999, "shaped": "otherwise"}))
            answer = await ws.receive_bytes()
        os.close(folder)
        return msgpack.decode(answer, type=link.Refusal)

    assert "version 999" in asyncio.run(greet()).message
