"""Every route against every role."""

import asyncio
import http.client
import json
import socket
import ssl
from contextlib import closing, nullcontext
from unittest.mock import Mock

import aiohttp
import pytest
from msgspec import msgpack

import dibs
from dibs_coordinator.gateway.routes import routes
from dibs_shared import link
from dibs_shared.tokens import parse_token
from tests.harness import until
from tests.live.site import acting_as

OWNER = {"owner", "owner, local", "admin", "admin, local", "root, local"}
USERS, ADMINS = OWNER | {"other", "other, local"}, OWNER - {"owner", "owner, local"}
STRANGERS = {"no token", "forged", "revoked", "expired"}
EVERYONE = USERS | STRANGERS | {"join token", "node"}
JOB, IDS = {"jobs": [{"command": ["true"], "hold": True}]}, {"ids": ["{id}"]}
MARK = {"job": "{number}", "position": 0, "attempt": 1, "offset": 0}

# Who gets past the guard. Job {id} is the owner's, and has ended.
TABLE = [
    ("GET", "/healthz", None, EVERYONE),
    ("GET", "/v1/openapi.json", None, EVERYONE),
    *(("GET", f"/v1/{path}", None, USERS) for path in ("me", "jobs", "jobs/{id}", "jobs/{id}/why", "tasks", "history")),
    *(
        ("GET", f"/v1/{path}", None, USERS)
        for path in ("volumes", "nodes", "nodes/{name}", "queues", "policy", "tokens", "clusters", "plan", "usage")
    ),
    *(("GET", path, None, EVERYONE) for path in ("/", "/static/{name}")),
    *(("GET", path, None, USERS) for path in ("/metrics", "/v1/status")),
    *(
        ("GET", f"/v1/status/{path}", None, USERS)
        for path in ("waits", "nodes", "nodes/{name}", "queues", "jobs", "jobs/{id}", "jobs/{id}/why", "plan")
    ),
    ("GET", "/v1/status/jobs/{id}/tail", None, OWNER),
    ("POST", "/v1/jobs", JOB, USERS - {"root, local"}),
    ("POST", "/v1/jobs/dry-run", JOB, USERS - {"root, local"}),
    ("POST", "/v1/jobs/wait", IDS, USERS),
    ("POST", "/v1/jobs/rows", {}, USERS),
    ("POST", "/v1/jobs/{id}/signal", {"signal": "USR1"}, OWNER),
    *(("POST", f"/v1/jobs/{verb}", IDS, OWNER) for verb in ("cancel", "hold", "release")),
    ("POST", "/v1/jobs/cancel", {"user": "ann", "name": "none"}, OWNER),
    ("POST", "/v1/jobs/requeue", IDS | {"failed": True}, OWNER),
    ("POST", "/v1/jobs/update", IDS | {"options": {"name": "x"}}, OWNER),
    ("GET", "/v1/jobs/{id}/environment", None, OWNER),
    ("POST", "/v1/jobs/{id}/output", {}, OWNER),
    ("POST", "/v1/jobs/{id}/input", {"offset": 0, "data": ""}, OWNER),
    ("POST", "/v1/jobs/{id}/exec", {"spec": {"command": ["true"]}}, OWNER),
    ("POST", "/v1/workers/send", {"parcels": [MARK | {"data": "AA=="}]}, OWNER),
    ("POST", "/v1/workers/collect", {"marks": [MARK | {"attempt": 9}]}, OWNER),
    ("POST", "/v1/workers/dismiss", IDS, OWNER),
    ("POST", "/v1/volumes/{name}/create", {}, USERS),
    ("POST", "/v1/volumes/{name}/delete", {}, USERS),
    ("POST", "/v1/volumes/{name}/delete", {"options": {"user": "ann"}}, OWNER),
    *(("POST", f"/v1/nodes/{{name}}/{verb}", {}, ADMINS) for verb in ("label", "drain", "resume", "remove")),
    *(("POST", f"/v1/queues/{{name}}/{verb}", {}, ADMINS) for verb in ("create", "set", "close", "open", "delete")),
    *(("POST", f"/v1/clusters/{{name}}/{verb}", {}, ADMINS) for verb in ("add", "set", "remove")),
    ("POST", "/v1/handovers", {}, USERS),
    ("POST", "/v1/handovers", {"orders": [{"key": "k", "user": "ann"}]}, OWNER),
    ("POST", "/v1/policy", {}, ADMINS),
    ("POST", "/v1/shutdown", {"force": "not a flag, so that nothing is paused"}, ADMINS),
    ("POST", "/v1/backup", {}, ADMINS),
    ("POST", "/v1/tokens", {"node": ""}, ADMINS),
    ("POST", "/v1/tokens", {"user": "ann"}, ADMINS | {"owner, local"}),
    ("POST", "/v1/tokens/revoke", {"user": "nobody"}, USERS),
    ("POST", "/v1/join", {}, {"join token"}),
    ("GET", "/v1/link", None, {"node", "root, local"}),
    ("GET", "/v1/trunk", None, set()),
]


def unverified():
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def credential_of(site, node):
    return json.loads((site.folder / node / "identity.json").read_text())["credential"]


@pytest.fixture(scope="module")
def callers(shared_site):
    site = shared_site
    revoked, forged = site.token_of("ann"), parse_token(site.token_of("boss"))
    site.admin.revoke_tokens([revoked])
    forged.secret = bytes(24)
    tokens = {"owner": site.token_of("ann"), "other": site.token_of("bob"), "admin": site.token_of("boss")}
    tokens |= {"no token": "", "forged": str(forged), "revoked": revoked}
    tokens |= {"expired": site.admin.create_token("boss", expires="0s"), "join token": site.join_token}
    tokens["node"] = credential_of(site, "a")
    local = {"owner, local": "ann", "other, local": "bob", "admin, local": "boss", "root, local": None}
    job = site.sh("ann", "echo secret")
    assert job.wait().state == "succeeded" and tokens.keys() | local.keys() == EVERYONE

    def call(who, method, path, body):
        path, body = (
            text.replace("{id}", str(job.id)).replace('"{number}"', str(job.id))
            for text in (path, json.dumps(body) if body is not None else "")
        )
        with closing(http.client.HTTPSConnection(site.address, context=unverified())) as connection:
            if who in local:
                connection.sock = socket.socket(socket.AF_UNIX)
                with acting_as(local[who]) if local[who] else nullcontext():
                    connection.sock.connect(str(site.socket))
            # On the socket a token must change nothing.
            headers = {"Authorization": f"Bearer {tokens.get(who, tokens['admin'])}"}
            connection.request(method, path.replace("{name}", "absent"), body, headers)
            response = connection.getresponse()
            response.read()
            return response.status

    return call


def test_the_table_has_every_route():
    assert {(one.method, one.path) for one in routes(*[Mock()] * 6)} == {row[:2] for row in TABLE}


@pytest.mark.parametrize("method, path, body, allowed", TABLE, ids=[f"{row[0]} {row[1]}" for row in TABLE])
def test_a_route_is_open_to_its_roles_and_no_other(site, callers, method, path, body, allowed):
    statuses = {who: callers(who, method, path, body) for who in EVERYONE}
    assert {who for who, status in statuses.items() if status not in (401, 403)} == allowed
    assert {who for who, status in statuses.items() if status == 401} == STRANGERS - allowed
    assert max(statuses.values()) < 500


def test_choosing_by_name_reaches_only_ones_own_jobs(site):
    anns, bobs = (site.sh(user, "true", name="same", hold=True) for user in ("ann", "bob"))
    with pytest.raises(dibs.Denied, match="ann's"):
        site.client("bob").cancel([bobs, anns])
    assert site.client("bob").cancel(name="same") == [bobs.id]
    assert site.client("boss").cancel(name="same") == [anns.id]


def test_only_admins_pass_a_queues_limits(site):
    for options in ({"priority": 5}, {"protected": True}):
        with pytest.raises(dibs.BadInput, match="ask an admin"):
            site.sh("ann", "true", **options)
        assert site.sh("boss", "true", **options).wait().state == "succeeded"


def test_a_user_sees_and_revokes_only_their_own_tokens(site):
    bobs = site.token_of("bob")
    assert {one.name for one in site.client("ann").tokens()} == {"ann"}
    with pytest.raises(dibs.NotFound):
        site.client("ann").revoke_tokens([bobs])
    assert site.client("ann").revoke_tokens(user="bob") == []
    assert dibs.Client(token=bobs).me().user == "bob"


def test_a_node_can_neither_pose_as_another_nor_report_for_it(site):
    job = site.sh("ann", "sleep 1000")
    until(lambda: job.show().state == "running")
    site.start_agent("b")
    site.stop("b")
    token, hardware = parse_token(credential_of(site, "b")), link.Hardware((0,), 1 << 30, 0, "none")

    async def say(name, *more, journal="j"):
        pin, headers = aiohttp.Fingerprint(token.fingerprint), {"Authorization": f"Bearer {token}"}
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(f"https://{token.address}/v1/link", ssl=pin, headers=headers) as ws,
        ):
            for message in (link.Hello(link.LINK_VERSION, name, None, journal, "b", hardware, link.Usage(1, 1)), *more):
                await ws.send_bytes(msgpack.encode(message))
                answer = msgpack.decode(await ws.receive_bytes(), type=link.FromCoordinator)
                if isinstance(answer, link.Welcome):
                    for reports in more:
                        reports.reports = [link.Ended(answer.last_lease - back, 0, 1, 0) for back in range(100)]
            return answer

    assert "not that of node a" in asyncio.run(say("a")).message
    assert asyncio.run(say("b", link.Reports(7, 0, []))) == link.Acknowledged(7)
    assert job.show().state == "running"
    until(lambda: site.states()["b"] == "silent")

    site.start_agent("b")  # What says its journal but another boot is a clone, and must not displace it.
    journal = json.loads((site.folder / "b/identity.json").read_text())["journal"]
    assert "clone" in asyncio.run(say("b", journal=journal)).message and site.states()["b"] == "up"
    site.stop("b")
    until(lambda: site.states()["b"] == "silent")
    site.admin.remove_node("b")
