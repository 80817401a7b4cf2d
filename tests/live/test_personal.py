"""A personal cluster's life, and who can reach it."""

import ipaddress
import os
import pty
import sqlite3
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

import dibs
from tests.harness import DIBS, Cluster, gated, is_alive, lines, until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def test_commands_that_race_start_one_cluster_which_outlives_their_terminal(fresh, tmp_path):
    assert "dibs up" in fresh.dibs("ls", status=1).stderr
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *DIBS, "submit", *gated("gate")]
    first = subprocess.Popen(command, env=fresh.env, stdin=theirs, stdout=-1, stderr=-1, text=True)
    second = fresh.spawn("submit", "true", stderr=-1)
    ids, notes = zip(first.communicate(), second.communicate(), strict=True)
    os.close(ours)
    assert sorted(ids) == ["1\n", "2\n"] and "".join(notes).count("starting a personal cluster") == 1
    (tmp_path / "gate").touch()
    fresh.dibs("wait", 1, 2, status=0)


def test_down_refuses_while_jobs_run_and_force_keeps_the_waiting_ones(fresh, tmp_path):
    running = fresh.up().running(["sh", "-c", "cat /proc/self/cgroup > cgroups; exec sleep 1000"], cpus=2)
    waiting = fresh.client.submit(["true"], cpus=2)
    assert "--force" in fresh.dibs("down", status=1).stderr
    processes = [fresh.process("keeper"), *fresh.process("keeper").children(recursive=True)]
    cell = until(lambda: lines(tmp_path / "cgroups"))
    fresh.down()
    until(lambda: not any(is_alive(process.pid) for process in processes))
    for _, controller, path in (line.split(":") for line in cell if "/dibs-" in line):
        assert not os.path.exists(f"/sys/fs/cgroup/{controller}{path}")
    fresh.dibs("ls", status=1)
    fresh.up("--keep-cpus", "0", "--keep-mem", "64 M")
    assert [job.state for job in fresh.client.wait([running, waiting])] == ["cancelled", "succeeded"]
    fresh.dibs("up", "--keep-mem", "64M", status=0)
    assert "other options" in fresh.dibs("up", "--keep-mem", "0", status=1).stderr


def test_the_services_run_in_the_foreground_with_several_nodes(fresh):
    services = [fresh.spawn("coordinator", stdout=None)]
    fresh.process("scheduler")
    job = fresh.client.submit(gated("gate", "echo $DIBS_NODE"), array="1-2")
    assert job.show().reason == "no-nodes"
    job.hold()
    services += [fresh.spawn("agent", "--name", name, stdout=None) for name in "ab"]
    until(lambda: len(fresh.client.nodes()) == 2)
    job.release()
    Path("gate").touch()
    job.wait()
    assert sorted(job.logs().split()) == ["a", "b"]
    refusal = fresh.dibs("coordinator", status=1).stderr
    assert f"process {services[0].pid}" in refusal and os.uname().nodename in refusal
    for service in services:
        service.terminate()
    assert [service.wait() for service in services] == [0, 0, 0]


def test_another_hosts_cluster_is_refused_by_name(fresh):
    fresh.home.create()
    Path(fresh.home.folder, "host").write_text("elsewhere 0123")
    assert "belongs to the host elsewhere" in fresh.dibs("submit", "true", status=1).stderr


@pytest.mark.parametrize("damage", ["zeros", "newer"])
def test_a_store_that_cannot_be_read_is_kept_and_named(fresh, damage):
    fresh.up().client.submit_many({"command": ["true"], "hold": True} for _ in range(500))
    fresh.down()
    store = Path(fresh.home.folder, "store.db")
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 999" if damage == "newer" else "SELECT 1")
        (page,) = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'jobs'").fetchone()
    if damage == "zeros":
        with store.open("r+b") as file:
            file.seek(4096 * (page - 1))
            file.write(bytes(4096))
    size = store.stat().st_size
    message = fresh.dibs("up", status=1).stderr
    assert str(store) in message and message.count("\n") == 1
    assert store.stat().st_size == size


def test_nothing_in_the_home_is_open_to_others(cluster):
    cluster.dibs("run", "echo", "secret", status=0)
    folder = Path(cluster.home.folder)
    paths = [folder, *folder.glob("store.db*"), folder / "api.sock", folder / "ray/token", *folder.glob("agent/**/*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@needs_root
def test_another_user_is_refused_even_if_the_socket_is_opened_to_them(cluster):
    script = (
        "import os, socket, sys; s = socket.socket(socket.AF_UNIX); os.chdir(sys.argv[1]); os.setuid(65534);"
        "s.connect('api.sock'); s.send(b'GET /v1/jobs HTTP/1.0\\r\\n\\r\\n'); print(s.recv(999))"
    )

    def intrude():
        return subprocess.run([sys.executable, "-c", script, cluster.home.folder], capture_output=True, text=True)

    assert "PermissionError" in intrude().stderr
    try:
        os.chmod(cluster.home.folder, 0o777)
        os.chmod(cluster.home.socket, 0o777)
        assert "403" in intrude().stdout
    finally:
        os.chmod(cluster.home.folder, 0o700)
        os.chmod(cluster.home.socket, 0o600)


def test_ray_uses_loopback_alone_and_wants_its_token(cluster, tmp_path):
    coordinator, ports = cluster.process("coordinator"), {}
    for process in [coordinator, *coordinator.children(recursive=True)]:
        for connection in process.net_connections():
            for address in filter(None, (connection.laddr, connection.raddr)):
                assert ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback
            if connection.status == "LISTEN":
                ports[process.name()[:15]] = connection.laddr.port

    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"http://127.0.0.1:{ports['ray::RuntimeEnv']}/get_runtime_envs_info", b"")
    ask = f"import ray; ray._raylet.GcsClient(address='127.0.0.1:{ports['gcs_server']}').internal_kv_keys(b'')"
    for token, allowed in ((Path(cluster.home.folder, "ray/token").read_text(), True), ("guess", False)):
        env = {"HOME": str(tmp_path), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        env["RAY_py_gcs_connect_timeout_s"] = "2"
        done = subprocess.run([sys.executable, "-c", ask], env=env, capture_output=True, text=True)
        assert (done.returncode == 0) == allowed, done.stderr


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64M", "none", "disk"], check=True)
    cluster = Cluster(tmp_path / "disk/home").up()
    yield cluster
    (tmp_path / "disk/filler").unlink(missing_ok=True)
    cluster.down()
    subprocess.run(["umount", "--lazy", "disk"], check=True)


@needs_root
def test_a_full_disk_refuses_a_submission_whole_and_loses_nothing(small_disk, tmp_path):
    client = small_disk.client
    running = small_disk.running(gated("gate", "echo start >> starts", "echo bye; touch ended; exit 4"))
    subprocess.run(["dd", "if=/dev/zero", "of=disk/filler", "bs=1M"], capture_output=True)
    accepted = []
    with pytest.raises(dibs.StoreFailure, match=r"disk is full.*Free some space"):
        for _ in range(100):
            accepted += client.submit_many([{"command": ["true", "x" * 50_000]}] * 10)
    assert len(client.ls(all=True)) == 1 + len(accepted)
    (tmp_path / "gate").touch()
    until((tmp_path / "ended").exists)
    time.sleep(0.2)
    (tmp_path / "disk/filler").unlink()
    assert (running.wait().reason, running.logs(), lines(tmp_path / "starts")) == ("exit", "bye\n", ["start"])
    assert all(job.state == "succeeded" for job in client.wait([*accepted, client.submit(["true"])]))


@needs_root
def test_a_job_that_prints_without_end_is_stopped_and_its_neighbour_lives(small_disk, tmp_path):
    client = small_disk.client
    quiet, noisy = small_disk.running(gated("gate", after="echo fine")), client.submit(["yes"])
    assert noisy.wait().reason == "disk"
    (tmp_path / "gate").touch()
    assert (quiet.wait().state, quiet.logs()) == ("succeeded", "fine\n")
    until(lambda: client.nodes()[0].state == "disk-full")
    later = client.submit(["true"])
    assert later.show().reason == "disk-full"
    next(Path(small_disk.home.agent_folder(None)).glob(f"logs/*/{noisy.id}.*")).unlink()
    assert later.wait().state == "succeeded"


def test_a_damaged_log_of_the_store_is_kept_and_named(fresh):
    for _ in range(30):
        fresh.client.submit(["true"], hold=True)
    fresh.kill("services")
    with open(f"{fresh.home.folder}/store.db-wal", "r+b") as log:
        log.seek(300_000)
        log.write(bytes(4096))
    for _ in range(2):
        assert "store.db-wal.damaged" in fresh.dibs("ls", status=1).stderr


def test_an_interrupted_down_does_not_leave_the_cluster_paused(cluster, tmp_path):
    job = cluster.client.submit(gated("gate", "trap 'touch told' TERM; touch ready"), grace="1m")
    until((tmp_path / "ready").exists)
    down = cluster.spawn("down", "--force", stdout=None)
    until((tmp_path / "told").exists)
    down.kill()
    down.wait()
    (tmp_path / "gate").touch()
    assert (job.wait().state, cluster.client.submit(["true"]).wait().state) == ("cancelled", "succeeded")


def test_a_task_does_not_bring_its_cluster_back_inside_itself(fresh, tmp_path):
    job = fresh.up().running(gated("gate", after=f"touch asking; {' '.join(DIBS)} submit --cpus 2 true"))
    fresh.kill("services")
    (tmp_path / "gate").touch()
    until((tmp_path / "asking").exists)
    time.sleep(1)
    assert job.wait().state == "succeeded"
    assert (fresh.client.nodes()[0].cpus, fresh.client.wait(int(job.logs()))[0].state) == (2, "succeeded")
