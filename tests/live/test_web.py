"""`dibs web` and the page's routes, without a browser."""

import http.client
import json
import socket
import urllib.error
from contextlib import closing, nullcontext
from urllib.parse import quote

import psutil
import pytest

from dibs.web.relay import ticket_for
from tests.harness import lines, until
from tests.live.site import acting_as, needs_root
from tests.live.web import Web


def test_a_script_uses_the_url_and_the_token(cluster, web):
    status, body = web.ask("/v1/jobs", {"jobs": [{"command": ["/bin/true"], "name": "scripted"}]})
    assert status == 200 and cluster.client.wait(json.loads(body)["ids"])[0].name == "scripted"
    assert web.ask("/v1/jobs/0")[0] == 404 and web.ask("/v1/status?span=1y")[0] == 400
    assert vars(web) == cluster.json("web")


def test_the_address_is_closed_to_all_but_the_tokens_bearer(web):
    for path in ("/v1/jobs", "/metrics", "/v1/status", "/static/../v1/jobs", "/static/..%2fv1%2fjobs"):
        for token in ("", "\xe9", ticket_for(web.token)):
            assert web.ask(path, Authorization=f"Bearer {token}")[0] == 401
    assert [web.ask(path, Authorization="")[0] for path in ("/", "/static/main.js", "/healthz")] == [200] * 3
    for headers in ({"Host": "rebound.example"}, {"Host": "localhost.example"}, {"Origin": "http://127.0.0.1:1"}):
        assert web.ask("/v1/jobs", **headers)[0] == web.ask("/", **headers)[0] == 403
    port = int(web.url.rpartition(":")[2])
    assert {one.laddr.ip for one in psutil.net_connections() if one.laddr.port == port and not one.raddr} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize("head", ["Content-Length: {}\r\nContent-Length: 0", "Content-Length: {}", "Accept: a\r\n b"])
def test_a_request_for_what_is_public_carries_no_other_inside_it(web, head):
    inner = "POST /v1/queues/smuggled/create HTTP/1.1\r\nHost: dibs\r\n\r\n"
    with socket.create_connection(("127.0.0.1", int(web.url.rpartition(":")[2]))) as stranger:
        stranger.sendall(
            f"GET /healthz HTTP/1.1\r\nHost: localhost\r\n{head.format(len(inner))}\r\n\r\n{inner}".encode()
        )
        assert stranger.recv(12) == b"HTTP/1.1 400"


@needs_root
def test_what_the_browser_is_given_is_of_no_use_to_other_users(cluster, web, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    printed = cluster.dibs("web", "http://127.0.0.1:1/#/jobs?state=failed", env={"BROWSER": str(browser)}).stdout
    assert printed == f"{web.url}/#/jobs?state=failed&token={web.token}\n"
    (opened,) = until(lambda: lines(tmp_path / "opened"))
    assert web.token not in opened

    def redeem(user):
        with closing(http.client.HTTPConnection(web.url.removeprefix("http://"))) as connection:
            with acting_as(user) if user else nullcontext():
                connection.connect()
            connection.request("POST", "/sign-in", headers={"Authorization": f"Bearer {opened.rpartition('=')[2]}"})
            return json.load(connection.getresponse()).get("token")

    assert (redeem(None), redeem("bob")) == (web.token, None)


def test_on_a_shared_cluster_each_user_has_their_own_address(site):
    env = {"DIBS_TOKEN": (token := site.token_of("bob"))}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in site.dibs("web", "--port", taken.getsockname()[1], env=env, status=1).stderr
    bobs = Web(**json.loads(site.dibs("web", "--json", env=env).stdout))
    try:
        anns = site.sh("ann", "true", hold=True, env={"KEY": "hunter2"})
        assert bobs.get("/v1/me") == {"user": "bob", "admin": False}
        assert bobs.ask("/v1/jobs/cancel", {"ids": [anns.id]})[0] == 403
        assert bobs.get("/v1/status/jobs?search=hunter2")["jobs"] == []
        assert b"hunter2" not in bobs.ask(f"/v1/status/jobs/{anns.id}")[1]
        site.admin.revoke_tokens([token])
        assert bobs.ask("/v1/status")[0] == 401
    finally:
        site.dibs("web", "--stop", env=env)
    with pytest.raises(urllib.error.URLError):
        bobs.ask("/healthz")


def test_jobs_are_found_by_words_state_and_id_a_page_at_a_time(client, web):
    many = client.submit_many({"command": ["fit", f"Seed={n}"], "name": "Paged", "hold": True} for n in range(510))
    failed = client.submit(["sh", "-c", "exit 3"], name="paged 100%")
    failed.wait()

    def found(query):
        page = web.get(f"/v1/status/jobs?{query}")
        return [job["id"] for job in page["jobs"]], page["before"]

    newest_first = [job.id for job in reversed(many)]
    assert found("search=paged&state=waiting") == (newest_first[:50], newest_first[49])
    assert found(f"search=paged&state=waiting&before={newest_first[489]}") == (newest_first[490:], None)
    assert found("search=PAGED+seed%3D509")[0] == [many[509].id]
    assert found("search=paged&state=failed")[0] == found(f"search={quote('d 100%')}")[0][:1] == [failed.id]
    assert found(f"search={many[3].id}")[0][0] == many[3].id
    many[0].update(name="Größe")
    assert found(f"search={quote('GRÖSSE')}")[0] == [many[0].id]
    assert (
        found("search=paged&state=running")[0] == found("search=paged&user=absent")[0] == found("search=%ff'")[0] == []
    )


def test_the_address_outlasts_a_crash(cluster, web):
    cluster.kill("scheduler")
    assert until(lambda: web.ask("/v1/me")[0] == 200)
    until(lambda: web.get("/v1/status")["nodes"]["up"])
