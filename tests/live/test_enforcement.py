"""Limits, on each back end: the best that this machine gives, and the one without cgroup rights.
test_vm.py runs these again on cgroup v2."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from dibs_agent.machine.memory import Memory
from tests.harness import CPUS, SLOWNESS, Cluster, gated, is_alive, lines, until

WITHOUT_CGROUPS = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o ro none /sys/fs/cgroup && exec "$@"', "sh"]
HOG = [
    sys.executable,
    "-S",
    "-c",
    "import sys,time; data = b'x' * (int(sys.argv[1]) << 20); time.sleep(float(sys.argv[2]))",
]


@pytest.fixture(scope="module", params=["best", "no-rights"])
def backend(request, tmp_path_factory):
    if request.param == "best":
        yield request.getfixturevalue("shared_cluster")
        return
    if os.geteuid():
        pytest.skip("taking cgroup rights away needs root")
    cluster = Cluster(tmp_path_factory.mktemp("home"), WITHOUT_CGROUPS).up()
    assert cluster.client.nodes()[0].enforcement == "affinity"
    yield cluster
    cluster.down()


@pytest.fixture
def cluster(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield backend
    backend.clear()


@pytest.fixture
def cgroups(client):
    if "affinity" in client.nodes()[0].enforcement:
        pytest.skip("only cgroups enforce this")


def start(client, name, **options):
    job = client.submit(["sh", "-c", f"echo $$ > {name}; exec sleep 1000"], **options)
    return job, int(until(lambda: lines(Path(name)))[0])


def test_the_node_reports_the_real_machine(client):
    (node,) = client.nodes()
    assert (node.cpus, node.mem) == (2, Memory().total) and node.mem <= psutil.virtual_memory().total
    assert node.disk_free > 0 and node.disk > 0
    assert node.enforcement == os.environ.get("DIBS_TEST_ENFORCEMENT", node.enforcement)


def test_whole_cpus_are_exclusive(client):
    pids = [start(client, name)[1] for name in "ab"]
    assert sorted(sorted(os.sched_getaffinity(pid)) for pid in pids) == [[cpu] for cpu in CPUS]


def test_fractions_share_what_is_not_pinned(client):
    _, shared = start(client, "shared", cpus=0.5)
    assert os.sched_getaffinity(shared) == set(CPUS)
    job, pinned = start(client, "pinned")
    assert os.sched_getaffinity(shared) == set(CPUS) - os.sched_getaffinity(pinned)
    assert client.submit(["true"]).show().reason == "cpus"
    job.cancel()
    until(lambda: os.sched_getaffinity(shared) == set(CPUS))


def test_a_request_for_nothing_runs_on_a_full_node(client):
    start(client, "all", cpus=2)
    assert client.submit(["true"], cpus=0).wait().state == "succeeded"


def test_a_task_cannot_widen_its_cpuset(client, cgroups):
    job = client.submit(["taskset", "-c", ",".join(map(str, CPUS)), "env", "-u", "OMP_NUM_THREADS", "nproc"])
    job.wait()
    assert job.logs() == "1\n"


def test_a_fraction_gets_only_its_time(client, cgroups):
    job = client.submit(["sh", "-c", "while :; do :; done"], cpus=0.1, time="2s")
    job.wait()
    (attempt,) = job.show().attempts
    assert 0 < attempt.cpu_seconds < 0.3 * (attempt.ended_at - attempt.started_at)


def test_a_childs_memory_kill_is_named_with_the_limit(client):
    ended = client.submit(["sh", "-c", '"$@" || exit 1', "sh", *HOG, 600, 1000], mem="150M").wait()
    assert (ended.state, ended.reason) == ("failed", "oom") and "150M" in ended.message


def test_a_memory_kill_is_not_blamed_on_the_next_task(client):
    job = client.submit([*HOG, "{}", 1], each=[300, 1], mem="100M", cpus=2)
    job.wait()
    first, second = job.show().attempts
    assert (first.reason, second.state) == ("oom", "succeeded")
    assert second.peak_mem < 50 << 20 < first.peak_mem


def test_a_plain_kill_is_not_called_a_memory_kill(client):
    assert client.submit(["sh", "-c", "kill -9 $$"], mem="100M").wait().reason == "signal"


def test_the_limit_does_not_stay_for_the_next_job(client):
    jobs = [client.submit([*HOG, size, 0.3], mem=mem, cpus=2) for size, mem in ((1, "32M"), (80, None), (80, "200M"))]
    assert {job.state for job in client.wait(jobs)} == {"succeeded"}


def test_file_cache_does_not_count_against_the_limit(client, tmp_path):
    with open("big", "wb") as file:
        file.truncate((400 << 20) // min(4, SLOWNESS))
    assert client.submit(["sh", "-c", "cat big big > /dev/null"], mem="32M").wait().state == "succeeded"


def test_files_left_in_memory_do_not_count_against_the_next_job(client, cgroups):
    left = Path(f"/dev/shm/dibs-test-{os.getpid()}")
    try:
        client.submit(["dd", "if=/dev/zero", f"of={left}", "bs=1M", "count=60"], mem="100M", cpus=2).wait()
        assert client.submit([*HOG, 60, 0], mem="100M", cpus=2).wait().state == "succeeded"
    finally:
        left.unlink()


def test_the_whole_tree_ends_with_its_task(client, tmp_path):
    script = "(setsid sleep 1000 & echo $! >> pids); env -i sleep 1000 & echo $! >> pids"
    assert client.submit(["sh", "-c", script]).wait().state == "succeeded"
    assert [is_alive(pid) for pid in lines(tmp_path / "pids")] == [False, False]


def test_a_tree_outlives_the_agent_and_is_all_gone_once_shown_as_cancelled(cluster, tmp_path):
    children = "trap '' TERM; echo $$ >> pids; for n in 1 2 3; do setsid sleep 1000 & echo $! >> pids; done"
    job = cluster.client.submit(gated("gate", children), grace="0.2s", mem="100M")
    pids = until(lambda: len(pids := lines(tmp_path / "pids")) == 4 and pids)
    cluster.kill("agent")
    until(lambda: cluster.client.submit(["true"]).wait().state == "succeeded")
    assert all(map(is_alive, pids))
    job.cancel()
    assert job.wait().state == "cancelled"
    assert not any(map(is_alive, pids))


def test_when_a_shepherd_dies_its_task_is_killed_and_a_retry_applies(client, tmp_path):
    script = "[ $DIBS_ATTEMPT = 2 ] && exit; (env -i setsid sleep 1000 & echo $! > orphan); "
    script += "echo $PPID $$ > pids; exec env -i sleep 1000"
    job = client.submit(["sh", "-c", script], retries=1)
    shepherd, task = until(lambda: lines(tmp_path / "pids"))[0].split()
    cells = [line.split(":")[2] for line in lines(Path(f"/proc/{task}/cgroup")) if ":memory:" in line]
    os.kill(int(shepherd), 9)
    assert job.wait().state == "succeeded"
    assert job.show().attempts[0].reason == "node-lost"
    assert not is_alive(task) and not is_alive(lines(tmp_path / "orphan")[0])
    assert not any("dibs-" in cell and os.path.exists(f"/sys/fs/cgroup/memory{cell}") for cell in cells)
