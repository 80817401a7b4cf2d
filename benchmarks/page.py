"""The status page on a large cluster, and what open pages cost. docs/status.md has the method.

Name measurements on the command line to run only those.
"""

import http.client
import json
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from launch import TRUE, array_rate, medians, rate, report
from peers import DIBS, Dibs, run, until
from playwright.sync_api import sync_playwright
from scale import fleet, head

ARRAY, PAGES, REFRESH_SECONDS, LEFT_ALONE_SECONDS = 20_000, 50, 2, 20
SCRAPE = ["/metrics"], 1
# The coordinator would otherwise give the same answer again for a while.
NO_KEPT_ANSWERS = "const plain = fetch; fetch = (url, options) => plain(url, {...options, cache: 'reload'});"
# Settles when the view has its data and has been laid out, with the milliseconds since the tab was opened.
WHEN_SHOWN = """window.shown = (route) => new Promise((resolve) => {
    const look = () => {
        if (document.querySelector("main")?.dataset.shows !== `#${route}`) return;
        watcher.disconnect();
        document.body.offsetHeight;
        resolve(document.querySelector("[role=alert]") ? null : performance.now());
    };
    const watcher = new MutationObserver(look);
    watcher.observe(document, {subtree: true, childList: true, attributes: true});
});
window.first = shown(location.hash.slice(1));"""
SWITCH = "async (route) => { const at = performance.now(); location.hash = route; return await shown(route) - at; }"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def relay(home):
    env = os.environ | {"DIBS_HOME": str(home)}
    try:
        yield json.loads(run(DIBS, "web", "--json", env=env))
    finally:
        run(DIBS, "web", "--stop", env=env)


def signed_in(browser, web):
    context = browser.new_context(viewport={"width": 1360, "height": 800})
    with context.new_page() as page:
        page.goto(web["link"])
        page.wait_for_selector(".tabs")
    return context


@contextmanager
def busy_cluster(nodes):
    """For each node, 20 jobs: 8 have ended, 4 run and 8 wait. Yields the views' routes, and how to reach them."""
    with head() as coordinator, fleet(coordinator, nodes, 32) as tally, relay(coordinator.home.path) as web:
        client = coordinator.client
        for queue in "abcd":
            client.create_queue(queue)

        def jobs(name, each, **options):
            common = {"name": name, "cpus": 8, "time": "1d"} | options
            return client.submit_many(
                {"command": ["./fit", f"--seed={n}"], "queue": "abcd"[n % 4], "mem": f"{1 + n % 10}G"} | common
                for n in range(each * nodes)
            )

        client.cancel(jobs("ended", 8, hold=True))
        running = jobs("running", 4)
        until(lambda: tally()["binds"] >= 4 * nodes, 0.2)
        routes = {"overview": "/", "nodes": "/nodes", "a node": "/nodes/n7", "queues": "/queues", "jobs": "/jobs"}
        routes |= {"running jobs": "/jobs?state=running", "a search": "/jobs?search=waiting"}
        routes |= {"a search of every job": "/jobs?search=absent", "a running job": f"/jobs/{running[0].id}"}
        yield routes | {"a waiting job": f"/jobs/{jobs('waiting', 8)[-1].id}", "the plan": "/plan"}, web


def views():
    with busy_cluster(5000) as large, busy_cluster(10) as small, chromium() as browser:

        def timer(routes, web):
            context = signed_in(browser, web)
            context.add_init_script(NO_KEPT_ANSWERS + WHEN_SHOWN)

            def measure(view):
                with context.new_page() as page:
                    page.goto(f"{web['url']}/#{routes[view]}")
                    opening = page.evaluate("first")
                    page.evaluate(SWITCH, "/nodes/n1")
                    return opening, page.evaluate(SWITCH, routes[view])

            return measure

        timers = {"5,000 nodes": timer(*large), "10 nodes": timer(*small)}
        for view in large[0]:
            rounds = [{name: measure(view) for name, measure in timers.items()} for _ in range(5)]
            for index, how in enumerate(("in a new tab", "from another view")):
                times = {name: statistics.median(one[name][index] for one in rounds) for name in timers}
                report(f"{view.capitalize()}, {how}", "ms", times)


def requests_of(context, web, routes):
    """What an open page of each view asks for each time that it refreshes."""
    for route in routes:
        with context.new_page() as page:
            page.goto(f"{web['url']}/#{route}")
            page.wait_for_timeout(1000)
            asked = set()
            page.on("request", lambda request, asked=asked: asked.add(request.url.removeprefix(web["url"])))
            page.wait_for_timeout(1500 * REFRESH_SECONDS)
            assert asked
            yield sorted(asked)


def keep_asking(web, schedule, newest_job):
    """Each entry is a connection of its own: its paths, and its pause."""

    def ask(paths, pause, delay):
        connection = http.client.HTTPConnection(web["url"].removeprefix("http://"))
        time.sleep(delay)
        while True:
            for path in paths:
                path = path.replace("/jobs/1", f"/jobs/{newest_job.value}")
                connection.request("GET", path, headers={"Authorization": f"Bearer {web['token']}"})
                reply = connection.getresponse()
                if not (reply.read() and reply.status == 200):
                    os._exit(1)
            time.sleep(pause)

    for number, (paths, pause) in enumerate(schedule):
        threading.Thread(target=ask, args=(paths, pause, pause * number / len(schedule))).start()


@contextmanager
def array_bench():
    """Yields the relay, a route for each view, and what measures the array while a schedule of requests is kept."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as stack:
        cluster, web = stack.enter_context(closing(Dibs(Path(folder)))), stack.enter_context(relay(folder))
        array_rate(cluster, TRUE, 100)()
        routes = "/", "/nodes", f"/nodes/{cluster.client.nodes()[0].name}", "/queues", "/jobs", "/jobs/1", "/plan"
        newest_job = multiprocessing.Value("i", 1)

        def submit(cluster):
            cluster.submit_array(TRUE, ARRAY)
            newest_job.value = cluster.jobs[-1].id  # The pages of a job show the array that is running.

        def measure(schedule=()):
            (pages := multiprocessing.Process(target=keep_asking, args=(web, schedule, newest_job))).start()
            try:
                return rate(cluster, ARRAY, submit)()
            finally:
                assert not pages.exitcode, "a request was refused"
                pages.kill()

        yield web, routes, measure


def open_pages():
    with array_bench() as (web, routes, measure):
        with chromium() as browser:
            asked = list(requests_of(signed_in(browser, web), web, routes))
        schedule = [(asked[page % len(asked)], REFRESH_SECONDS) for page in range(PAGES)]
        figures = medians(5, watched=partial(measure, [*schedule, SCRAPE]), alone=measure)
        report(f"Array of {ARRAY:,} with the requests of {PAGES} pages, and scrapes", "tasks/s", figures)


def open_tabs():
    with array_bench() as (web, routes, measure):
        alone = [measure(), measure()]
        with chromium() as browser:
            context = signed_in(browser, web)
            for page in range(PAGES):
                context.new_page().goto(f"{web['url']}/#{routes[page % len(routes)]}")
            context.pages[0].wait_for_timeout(1000 * LEFT_ALONE_SECONDS)
            figures = medians(4, watched=partial(measure, [SCRAPE]))
        figures["alone"] = statistics.median([*alone, measure(), measure()])
        report(f"Array of {ARRAY:,} with {PAGES} tabs of Chromium on the same cores, and scrapes", "tasks/s", figures)


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for measure in (views, open_pages, open_tabs):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
