"""A hub and two other clusters, all real, on loopback."""

import asyncio
import json
import select
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import dibs
from dibs_coordinator.gateway.clusters import Clusters
from dibs_coordinator.service import submitting
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.dispatcher import Dispatcher
from dibs_coordinator.service.store import Store
from dibs_shared.api import Submission
from dibs_shared.carbon import Series
from dibs_shared.services import CoordinatorSettings, split_address
from dibs_shared.spec import make_spec
from dibs_shared.tokens import parse_token
from tests.harness import Cluster, gated, lines, until
from tests.live.site import Site

PADDING = {"PADDING": "x" * 60_000}


class Wire(socketserver.ThreadingTCPServer):
    """Between the hub and a cluster. It can be cut, or lose the replies to requests that carry PADDING."""

    daemon_threads = True

    def __init__(self, address):
        self.target, self.is_cut, self.loses_replies = split_address(address), False, False
        super().__init__(("127.0.0.1", 0), None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with socket.create_connection(self.target) as far:
            sent = 0
            while not self.is_cut:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                sent += len(data) * (source is near)
                if source is near or not (self.loses_replies and sent > 50_000):
                    (far if source is near else near).sendall(data)

    def handle_error(self, request, client_address):
        pass


def forecast(cluster, name, *grams):
    """One value for each hour from this half hour on. The last holds for two days."""
    start, path = time.time() // 1800 * 1800, cluster.home.folder + ".csv"
    with open(path, "w") as file:
        for hour in range(-1, 48):
            at = datetime.fromtimestamp(start + 3600 * hour, UTC)
            print(at.isoformat(), grams[max(0, min(hour, len(grams) - 1))], sep=",", file=file)
    cluster.dibs("cluster", "set", name, "--intensity", path, status=0)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    hub, north, south = clusters = [Cluster(folder / name) for name in ("hub", "north", "south")]
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Cluster.up, clusters))
        token = parse_token(north.client.create_token(north.client.me().user))
        with Wire(token.address) as wire:
            token.address = f"127.0.0.1:{wire.server_address[1]}"
            hub.dibs("cluster", "add", "north", "-", input=f"{token}\n", status=0)
            hub.client.add_cluster("south", south.client.create_token(south.client.me().user), cpu_watts=10)
            yield SimpleNamespace(hub=hub, north=north, south=south, wire=wire)
            wire.shutdown()
    finally:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Cluster.down, clusters))


@pytest.fixture
def grid(three, tmp_path, monkeypatch):
    """North is the cleanest."""
    monkeypatch.chdir(tmp_path)
    for name, grams in {"local": 400, "north": 100, "south": 300}.items():
        forecast(three.hub, name, grams)
    yield three
    three.wire.is_cut = three.wire.loses_replies = False
    three.hub.clear()


def test_a_job_is_held_then_handed_to_the_cleaner_cluster_once_through_a_restart(grid, tmp_path):
    hub, north, ran = grid.hub, grid.north, tmp_path / "ran"
    forecast(hub, "north", 400, 400, 400, 100, 400)
    command = gated(tmp_path / "gate", f"echo $DIBS_JOB_ID >> {ran}; echo hello")
    job = hub.client.submit(command, name="once", time="1h", deadline="12h", cluster="any", env=PADDING)
    why = hub.dibs("why", job.id).stdout
    assert "held until" in why and "on north: about 75% less carbon, due" in why
    assert (job.show().state, job.show().reason) == ("held", "carbon")
    drawn = hub.dibs("plan", status=0).stdout
    assert "▁" in drawn and "starts" in drawn and "once" in drawn
    assert 2.4 * 3600 < hub.json("plan")["jobs"][0]["start_at"] - time.time() <= 3 * 3600

    grid.wire.loses_replies = True
    forecast_change = threading.Thread(target=forecast, args=(hub, "north", 100))
    forecast_change.start()
    until(lambda: lines(ran))
    assert job.show().reason == "handing-over"
    grid.wire.is_cut = True
    hub.kill("scheduler")
    forecast_change.join()
    forecast(hub, "south", 1)
    assert "run nowhere else" in job.why().text

    grid.wire.is_cut = grid.wire.loses_replies = False
    until(lambda: job.show().state == "running")
    until(lambda: job.logs() == "hello\n")
    assert "north" in hub.dibs("ls").stdout and job.show().attempts[0].state == "running"
    (tmp_path / "gate").touch()
    assert job.wait(30).state == "succeeded"
    assert lines(ran) == [str(one.id) for one in north.client.ls(all=True, name="once")] and len(lines(ran)) == 1
    assert not grid.south.client.ls(all=True, name="once")
    carbon = job.show().carbon
    assert carbon.grams == pytest.approx(100 * carbon.kwh) and carbon.grams_at_once == pytest.approx(4 * carbon.grams)
    assert "run at once on local, about" in hub.dibs("show", job.id).stdout


def test_run_works_on_another_cluster_and_nothing_leaves_unasked(grid):
    done = grid.hub.dibs("run", "--cluster", "any", "sh", "-c", "cat; echo oh >&2; exit 3", input="in\n", status=3)
    assert done.stdout == "in\n" and "oh\n" in done.stderr
    assert grid.hub.client.ls(all=True)[-1].cluster == "north"
    home = grid.hub.client.submit(["true"], time="1m", deadline="1d")
    named = grid.hub.client.submit(["true"], cluster="south")
    assert [one.cluster for one in grid.hub.client.wait([home, named], 30)] == ["local", "south"]


def test_an_array_elsewhere_is_shown_requeued_and_depended_on(grid, tmp_path):
    client, script = grid.hub.client, "echo $1 >> ran; echo out $1; [ $1 != b ] || [ -e fixed ]"
    job = client.submit(["sh", "-c", script, "sh", "{}"], each=["a", "b", "c"], cluster="north")
    child = client.submit(["true"], after=job.id)
    ended = job.wait(30)
    assert (ended.state, ended.exit_code, ended.counts["failed"], ended.counts["succeeded"]) == ("failed", 1, 1, 2)
    assert [client.show(f"{job.id}.{task}").state for task in (1, 2, 3)] == ["succeeded", "failed", "succeeded"]
    assert grid.hub.dibs("logs", f"{job.id}.3").stdout == "out c\n" and child.wait(30).reason == "dependency"
    (tmp_path / "fixed").touch()
    job.requeue(failed=True)
    assert job.wait(30).state == child.wait(30).state == "succeeded"
    assert sorted(lines(tmp_path / "ran")) == ["a", "b", "b", "c"]


def test_why_and_cancel_reach_a_job_that_waits_there_even_over_a_cut(grid, tmp_path):
    blocker = grid.north.running(gated(tmp_path / "gate"), cpus=2)
    job = grid.hub.client.submit(["touch", "ran"], cluster="north")
    until(lambda: "That cluster says," in job.why().text)
    grid.wire.is_cut = True
    until(lambda: job.show().reason == "cluster-silent")
    assert "silent" in grid.hub.dibs("cluster", "ls").stdout
    assert f"Job {job.id} is on north" in grid.hub.dibs("cluster", "remove", "north", status=1).stderr
    assert grid.hub.client.submit(["true"], cluster="any").wait(30).cluster == "local"
    job.cancel()
    assert not job.show().state.ended
    grid.wire.is_cut = False
    assert job.wait(30).state == "cancelled"
    (tmp_path / "gate").touch()
    assert blocker.wait(30).state == "succeeded" and not grid.north.client.ls() and not (tmp_path / "ran").exists()


def test_a_job_goes_where_it_is_taken_and_fails_with_the_reasons_if_nowhere(grid):
    grid.south.client.label_node(grid.south.client.nodes()[0].name, labels={"disk": "fast"})
    assert grid.hub.client.submit(["true"], on="disk=fast", cluster="any").wait(30).cluster == "south"
    ended = grid.hub.client.submit(["true"], on="disk=tape", cluster="any").wait(30)
    assert ended.reason == "start-failed" and "north: " in ended.message and "south: " in ended.message
    with pytest.raises(dibs.NeverFits):
        grid.hub.client.submit(["true"], cpus=64, cluster="any")


@pytest.mark.parametrize("cluster", ["local", "north"])
def test_only_a_suspendable_job_is_stopped_for_dirty_hours(grid, tmp_path, cluster):
    def start(name, **options):
        command = gated(tmp_path / "gate", f"echo $DIBS_ATTEMPT >> {name}")
        job = grid.hub.client.submit(command, time="3h", deadline="1d", cluster=cluster, **options)
        until(lambda: lines(tmp_path / name))
        return job

    steady, stoppable = start("steady"), start("stoppable", suspendable=True)
    forecast(grid.hub, cluster, 900, 900, 900, 100)
    until(lambda: stoppable.show().state == "held")
    assert "suspended until" in stoppable.why().text and steady.show().state == "running"
    (tmp_path / "gate").touch()
    forecast(grid.hub, cluster, 100)
    assert stoppable.wait(30).state == steady.wait(30).state == "succeeded"
    assert (lines(tmp_path / "steady"), lines(tmp_path / "stoppable")) == (["1"], ["1", "2"])


def test_a_job_outwaits_a_closed_queue_and_is_tried_afresh_after_an_update(grid):
    grid.north.client.close_queue("default")
    job = grid.hub.client.submit(["true"], cluster="north", on="disk=tape")
    assert "is closed" in job.why().text and job.show().reason == "no-cluster"
    job.hold()
    grid.north.client.open_queue("default")
    job.update(on="disk!=tape")
    job.release()
    assert job.wait(30).state == "succeeded"


def test_a_job_elsewhere_that_is_requeued_with_its_parent_waits_for_it(grid, tmp_path):
    client = grid.hub.client
    parent = client.submit(["sh", "-c", "sleep 0.5; echo parent >> ran; [ $DIBS_ATTEMPT != 2 ]"])
    child = client.submit(["sh", "-c", "echo child >> ran"], after=parent.id, cluster="north")
    child.wait(30)
    client.requeue([parent, child])
    assert (child.wait(30).state, child.show().reason) == ("failed", "dependency")
    parent.requeue()
    assert child.wait(30).state == "succeeded"
    assert lines(tmp_path / "ran") == ["parent", "child", "parent", "parent", "child"]


def test_a_restored_hub_finds_what_it_has_handed_over_and_reruns_nothing(grid, tmp_path):
    hub, options = grid.hub, {"time": "10m", "deadline": "1d", "hold": True}
    away = hub.client.submit(gated(tmp_path / "gate", "echo away >> ran"), cluster="any", **options)
    here = hub.client.submit(["sh", "-c", "echo here >> ran"], **options)
    hub.client.backup("backup")
    hub.client.release([away, here])
    until(lambda: len(lines(tmp_path / "ran")) == 2 and here.show().state.ended)
    hub.dibs("restore", "backup", status=0)
    here.update(name="renamed")
    until(lambda: away.show().state == "running")
    (tmp_path / "gate").touch()
    assert away.wait(30).state == "succeeded" and here.show().reason == "restored"
    assert sorted(lines(tmp_path / "ran")) == ["away", "here"]


def test_a_restored_cluster_does_not_obey_a_requeue_again(grid, tmp_path):
    command = gated(tmp_path / "gate", "echo $DIBS_ATTEMPT >> ran; [ $DIBS_ATTEMPT != 1 ] || exit 1")
    job = grid.hub.client.submit(command, cluster="south")
    job.wait(30)
    grid.south.client.backup("backup")
    job.requeue()
    until(lambda: len(lines(tmp_path / "ran")) == 2)
    grid.south.dibs("restore", "backup", status=0)
    assert job.wait(30).state == "failed" and not grid.south.client.ls()
    (tmp_path / "gate").touch()
    assert lines(tmp_path / "ran") == ["1", "2"]


def test_a_job_runs_there_as_its_user_and_no_namesake_is_asked_for_its_output(site, three):
    token = three.south.client.create_token(three.south.client.me().user)
    with closing(Site()) as other:
        other.start_agent("there")
        site.admin.add_cluster("far", other.token_of("boss"))
        job = site.sh("ann", "id -un; echo $DIBS_NODE", cluster="far")
        assert job.wait(30).state == "succeeded" and job.logs() == "ann\nthere\n"
        site.admin.remove_cluster("far")
    site.admin.add_cluster("far", token)
    with pytest.raises(dibs.Conflict, match="has been removed"):
        job.logs()
    site.admin.remove_cluster("far")


def test_what_ends_a_wait(grid, tmp_path):
    client = grid.hub.client

    def held():
        forecast(grid.hub, "local", 500, 500, 100)
        job = client.submit(["true"], time="10m", deadline="8h")
        assert job.why().reason == "carbon"
        return job

    job = held()
    assert client.submit(["true"]).wait(30).state == "succeeded"
    job.release()
    assert job.wait(30).state == "succeeded"

    job = held()
    job.update(deadline="20m")
    assert job.wait(30).state == "succeeded"

    job = held()
    client.policy(carbon=False)
    assert job.wait(30).state == "succeeded" and "earliest finish" in grid.hub.dibs("plan").stdout
    client.policy(carbon=True)

    job, other = held(), held()
    other.hold()
    (tmp_path / "old.csv").write_text("2020-01-01 00:00,500\n2020-01-01 01:00,100\n")
    client.set_cluster("local", intensity="old.csv")
    assert job.wait(30).state == "succeeded" and "forecast is stale" in grid.hub.dibs("plan").stdout
    assert other.show().state == "held"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--deadline", "2020-03-05 09:00", "--time", "1h"], "is past"),
        (["--deadline", "2h", "--time", "3h"], "cannot be met"),
        (["--deadline", "2h", "--time", "1h", "--array", "1-9"], "5 waves"),
        (["--deadline", "2h"], "needs --time"),
        (["--deadline", "03/05/2099 09:00", "--time", "1h"], "ambiguous"),
        (["--cluster", "west"], "no cluster 'west'"),
    ],
)
def test_what_cannot_be_planned_is_refused(three, words, cause):
    before = three.hub.client.page(all=True).total
    done = three.hub.dibs("submit", *words, "true")
    assert done.returncode and cause in done.stderr and three.hub.client.page(all=True).total == before


def test_a_zone_is_fetched_and_without_a_forecast_jobs_run(grid):
    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            hours = [datetime.fromtimestamp(time.time() + 3600 * hour, UTC).isoformat() for hour in range(-1, 24)]
            points = [
                {"datetime": at, "carbonIntensity": 100 if number > 3 else 500} for number, at in enumerate(hours)
            ]
            self.send_response(200 if self.headers["auth-token"] == "right" else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"zone": "DE", "forecast": points}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        words = "cluster", "set", "local", "--zone", "de", "--api-url", f"http://127.0.0.1:{service.server_port}"
        assert "answered 401" in grid.hub.dibs(*words, "--api-key", "wrong").stderr
        assert grid.hub.client.submit(["true"], time="1m", deadline="9h").wait(30).state == "succeeded"
        assert "500 g/kWh now" in grid.hub.dibs(*words, "--api-key", "-", input="right\n").stderr
        assert grid.hub.client.submit(["true"], time="1m", deadline="9h").why().reason == "carbon"
        assert "right" not in grid.hub.dibs("plan", "--json").stdout
        service.shutdown()


def test_when_the_solver_fails_jobs_run_and_the_plan_says_so(tmp_path):
    async def broken(function, problem):
        raise ArithmeticError("no luck")

    async def submit_and_plan():
        coordinator = Coordinator(Store(tmp_path / "store.db"), CoordinatorSettings())
        dispatcher, now = Dispatcher(coordinator, broken), time.time()
        coordinator.book.clusters["local"].has_file = True
        coordinator.book.add_intensity("local", Series.of([(now, 500), (now + 3600, 1), (now + 7200, 1)]))
        spec = make_spec({"command": ["true"], "time": "1m", "deadline": "9h"})
        [id] = submitting.submit(
            coordinator, coordinator.access.user(coordinator.access.owner, None), Submission([spec])
        )
        planning = asyncio.create_task(dispatcher.run())
        plan = await Clusters(coordinator, dispatcher).plan(Mock(reply=lambda body: body))
        planning.cancel()
        return coordinator.cluster.jobs[id].held, plan.notes

    is_held, notes = asyncio.run(submit_and_plan())
    assert not is_held and "no luck" in notes[0]
