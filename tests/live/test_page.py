"""The status page in Chromium."""

import re
import shutil
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from dibs.web.relay import ticket_for
from tests.harness import gated, until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        names = "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[names])


@contextmanager
def opened(browser, link, **options):
    """Fails if the page has an error of its own, or asks any other address for anything."""
    with browser.new_context(**options) as context:
        page, faults, origin = context.new_page(), [], link.partition("/#")[0]
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(link)
        yield page
        assert not faults


@pytest.fixture(scope="module")
def page(browser, web):
    with opened(browser, f"{web.url}/#/?ticket={ticket_for(web.token)}") as page:
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        assert page.url == f"{web.url}/#/"
        yield page


def visit(page, route):
    page.goto(f"{page.url.partition('#')[0]}#{route}")
    page.wait_for_selector(f'main[data-shows="#{route}"]')


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_a_busy_cluster_at_a_glance(cluster, client, page, tmp_path):
    hog = cluster.running(gated(tmp_path / "gate", "echo before", "echo after"), name="hog", cpus=2, mem="64M")
    late, node = client.submit(["true"], name="late"), client.nodes()[0].name
    visit(page, "/?span=2h")
    expect(region(page, "CPUs")).to_contain_text("0 free of 2")
    expect(page.get_by_text("The node is up")).to_be_visible()
    expect(region(page, "Who is using what")).to_contain_text(f"{client.me().user}2100%")
    expect(region(page, "Why your jobs wait")).to_contain_text("too few free CPUs")
    page.get_by_role("link", name=f"{late.id} late").click()
    expect(region(page, "Why it waits")).to_contain_text("It is first in line.")

    visit(page, "/queues")
    expect(region(page, "default")).to_contain_text("2 used2 deserved1 waiting")
    visit(page, "/nodes")
    expect(region(page, node).get_by_role("img", name="CPUs pinned").first).to_be_visible()
    page.get_by_role("link", name=node).click()
    expect(page.locator(".cpu.requested")).to_have_count(2)

    region(page, "Running here").get_by_role("link", name=str(hog.id), exact=True).click()
    expect(page.locator(".log")).to_have_text("before")
    expect(region(page, "Use")).to_contain_text("requested 64M")
    expect(region(page, "Use").locator("path.line.used")).to_have_count(2)
    (tmp_path / "gate").touch()
    expect(page.locator(".log")).to_have_text("before after")
    expect(region(page, "Story")).to_contain_text(re.compile(f"Submitted.*Started on {node}.*Succeeded"))


def test_a_job_is_found_held_cancelled_and_requeued_by_keyboard(cluster, client, page):
    blocker, job = cluster.running(["sleep", "600"], cpus=2), client.submit(["echo", "ran", "needle"])

    def press(label, state):
        page.get_by_role("button", name=label, exact=True).press("Enter")
        if label in ("Cancel", "Requeue"):
            expect(page.get_by_role("dialog")).to_be_visible()
            page.keyboard.press("Tab")
            page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_contain_text(state)

    visit(page, "/queues")
    page.keyboard.press("4")
    expect(page.get_by_role("heading", name="Jobs")).to_be_focused()
    page.keyboard.type("/needle")
    page.wait_for_selector('main[data-shows="#/jobs?search=needle"]')
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    for label, state in (("Hold", "held"), ("Release", "pending"), ("Cancel", "cancelled"), ("Requeue", "pending")):
        press(label, state)
        assert job.show().state == state
    blocker.cancel()
    assert job.wait().state == "succeeded"


def test_hostile_text_stays_text(client, page):
    script = rf"printf 'before \376\234 \033[31m{MARKUP} after\n10%%\r99%%\n'; exit 3"
    job = client.submit(["sh", "-c", script, b"\xff\x1b]0;"], name=f"{MARKUP}\u202e")
    job.wait()
    client.label_node(node := client.nodes()[0].name, labels={"hostile": "x"})
    client.drain_node(node, MARKUP)
    try:
        for route in ("/", f"/nodes/{node}", "/nodes?search=hostile", "/jobs?state=failed", f"/jobs/{job.id}"):
            visit(page, route)
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("main img").count() == 0
    finally:
        client.resume_node(node)
        client.label_node(node, remove=["hostile"])
    expect(page.locator(".log")).to_have_text(f"before \ufffd\ufffd \\x1b[31m{MARKUP} after\n99%")
    expect(page.locator(".command")).to_contain_text(r"'\xff\x1b]0;'")
    expect(page.get_by_role("heading", level=1)).to_contain_text(rf"{MARKUP}\u202e")


def test_a_long_log_opens_at_its_end(cluster, page, tmp_path):
    job = cluster.running(gated(tmp_path / "gate", "seq 1000000"), array="7-7")
    until(lambda: job.logs().endswith("\n1000000\n"))
    visit(page, f"/jobs/{job.id}.7")
    expect(page.locator(".log")).to_contain_text("999999\n1000000")
    expect(region(page, "Output")).to_contain_text("Only the end.")
    assert len(page.locator(".log").text_content()) < 200_000


def test_the_plan_is_drawn(client, page, tmp_path):
    hours = (time.strftime("%FT%H:00Z", time.gmtime(time.time() + 3600 * hour)) for hour in range(-1, 12))
    (tmp_path / "grid.csv").write_text(
        "time,intensity\n" + "".join(f"{at},{100 if n > 5 else 400}\n" for n, at in enumerate(hours))
    )
    client.set_cluster("local", intensity=tmp_path / "grid.csv")
    try:
        job = client.submit(["true"], name=MARKUP, time="1h", deadline="10h")
        job.why()  # It is answered once the job has its place.
        visit(page, "/plan")
        expect(region(page, "Forecast")).to_contain_text("local 400")
        expect(region(page, "Planned jobs")).to_contain_text(f"{job.id} {MARKUP}")
        expect(page.get_by_text("About 75% less carbon")).to_be_visible()
        job.cancel()
    finally:
        client.set_cluster("local", zone="none")


def test_a_phone_in_the_dark_signs_in_at_the_shared_port_and_gets_only_what_its_user_may(browser, site):
    job = site.sh("ann", "echo $KEY", name="a-name-far-too-long-for-a-phone-" * 3, env={"KEY": "private"})
    job.wait()
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark", "ignore_https_errors": True}
    with opened(browser, f"https://{site.address}/#/jobs/{job.id}", **phone) as page:
        page.get_by_label("paste a token").fill(site.token_of("bob"))
        page.keyboard.press("Enter")
        expect(region(page, "Output")).to_contain_text("Only ann and the admins")
        assert "private" not in page.content() and page.locator("main button").count() == 0
        assert page.evaluate("getComputedStyle(document.documentElement).backgroundColor") == "rgb(14, 17, 22)"
        for route in ("/", "/nodes", "/nodes/a", "/queues", "/jobs", "/plan", f"/jobs/{job.id}", "/jobs/0"):
            visit(page, route)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, route
        expect(page.get_by_role("alert")).to_contain_text("There is no job 0")


def test_another_site_can_neither_read_nor_act(client, page, web, tmp_path):
    job = client.submit(["true"], hold=True)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server,
        page.context.new_page() as other,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / "index.html").write_text(f'<iframe src="{web.url}/#/jobs/{job.id}"></iframe>')
        other.goto(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
        assert other.frames[1].url.startswith("chrome-error:")
        attempt = """async ([url, id]) => {
            const body = JSON.stringify({ids: [id]});
            await fetch(`${url}/v1/jobs/cancel`, {method: "POST", mode: "no-cors", credentials: "include", body});
            return fetch(`${url}/v1/jobs`, {credentials: "include"}).then(() => "read", () => "refused");
        }"""
        assert other.evaluate(attempt, [web.url, job.id]) == "refused"
        assert other.goto(web.url.replace("127.0.0.1", "rebound.test")).status == 403
    assert job.show().state == "held"
