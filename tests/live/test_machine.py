"""Real use, memory pressure, disk, volumes, the bridge, and shells."""

import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from dibs_agent.cells.discovery import own_cgroups
from tests.harness import DIBS, Cluster, gated, is_alive, lines, until
from tests.live.test_enforcement import HOG

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def test_use_is_shown_beside_the_request(cluster):
    burn = [sys.executable, "-c", "data = b'x' * (100 << 20)\nwhile True: pass"]
    job = cluster.running(burn, mem="1G", cpus=2)
    used = until(lambda: (used := job.show().attempts[0].used) and used.cpus > 0.2 and used.mem > 99 << 20 and used)
    assert used.cpus < 1.2 and used.mem < 150 << 20
    (node,) = cluster.client.nodes()
    assert node.cpus_used > 0.1 and sum(len(numa.pinned) for numa in node.numa) == 2
    assert "MEM USED" in cluster.dibs("top").stdout and "% BUSY" in cluster.dibs("node", "show", node.name).stdout
    assert cluster.json("top")["tasks"][0]["job"] == job.id


def test_show_says_when_the_request_was_far_off(cluster):
    job = cluster.client.submit(["sleep", "1.1"], mem="1G", cpus=2)
    job.wait()
    text = cluster.dibs("show", job.id).stdout
    assert "It reserved 1G of memory" in text and "It asked for 2 CPUs and used 0.0" in text


def test_a_retry_after_a_memory_kill_can_ask_for_more(client):
    job = client.submit([*HOG, 150, 0.5], mem="64M", retries=1, retry_mem="300M")
    assert (job.wait().state, job.show().mem) == ("succeeded", 300 << 20)
    assert "its limit is 64M, and its peak" in job.show().attempts[0].message


def test_an_admin_can_keep_cpus_and_memory_back(fresh, shared_cluster):
    assert "--keep-mem" in fresh.dibs("up", "--keep-mem", "900T", status=1).stderr
    fresh.up("--keep-cpus", "1", "--keep-mem", "1G")
    (whole,), (node,) = shared_cluster.client.nodes(), fresh.client.nodes()
    assert (node.cpus, node.mem) == (1, whole.mem - (1 << 30))


@needs_root
@pytest.mark.skipif("memory" not in own_cgroups(), reason="it makes its container with cgroup v1")
def test_under_pressure_best_effort_work_goes_first_then_what_grew_and_never_what_reserved(fresh, tmp_path):
    box = Path(own_cgroups()["memory"], f"dibs-test-{os.getpid()}")
    box.mkdir()
    (box / "memory.limit_in_bytes").write_text(str(800 << 20))
    services = [fresh.spawn("coordinator", stdout=None)]
    enter = ["sh", "-c", f'echo $$ > {box}/cgroup.procs; exec "$@"', "sh"]
    services.append(subprocess.Popen([*enter, *DIBS, "agent"], env=fresh.env))
    try:
        fresh.process("scheduler")
        assert until(fresh.client.nodes)[0].mem == 800 << 20
        kinds = {"cpus": 0, "mem": "300M"}, {"cpus": 0}, {"best_effort": True}
        reserved, steady, scavenger = (fresh.running([*HOG, 120, 100], **kind) for kind in kinds)
        until(lambda: sum(task.used.mem > 100 << 20 for task in fresh.client.running_tasks() if task.used) == 3)
        grow = "import time\nheld = []\nwhile True: held.append(b'x' * (5 << 20)); time.sleep(0.05)"
        grower, first = fresh.client.wait([fresh.client.submit([sys.executable, "-c", grow], cpus=0), scavenger])
        assert first.ended_at < grower.ended_at
        assert all(job.reason == "oom" and "ran short of memory" in job.message for job in (first, grower))
        assert [job.show().state for job in (reserved, steady)] == ["running"] * 2
    finally:
        fresh.down()
        for service in services:
            service.wait()
        until(lambda: not (box / "cgroup.procs").read_text())
        for folder, _, _ in os.walk(box, topdown=False):
            os.rmdir(folder)


def test_scratch_is_private_and_removed_without_following_links(client, tmp_path):
    (tmp_path / "precious").mkdir()
    (tmp_path / "precious/file").touch()
    script = 'cd "$TMPDIR"; pwd; ls -A; mkdir locked; ln -s "$0" link; ln -s "$0" locked/link; chmod 0 locked'
    job = client.submit(["sh", "-c", script, tmp_path / "precious"], disk="10M", array="1-20")
    assert job.wait().state == "succeeded"
    folders = job.logs().splitlines()
    assert len(folders) == 20 and not any(map(os.path.exists, folders)) and (tmp_path / "precious/file").exists()


@pytest.mark.parametrize("then", ["sleep 100", "true"])
def test_a_task_that_passes_its_scratch_fails_as_disk(client, then):
    ended = client.submit(["sh", "-c", f'head -c 30M /dev/zero > "$TMPDIR/big"; {then}'], disk="10M").wait()
    assert ended.reason == "disk" and "10M of --disk" in ended.message


def test_a_volume_outlives_its_job_until_it_is_deleted(cluster):
    def in_volume(script, volume="my-data", status=0):
        return cluster.dibs(
            "run", "--volume", volume, "sh", "-c", f'cd "$DIBS_VOLUME_MY_DATA"; {script}', status=status
        )

    assert "give a size" in in_volume("true", status=2).stderr
    assert "volume's name" in in_volume("true", "../up:1M", status=2).stderr
    folder = in_volume("echo kept > file; pwd", "my-data:10M").stdout.strip()
    assert in_volume("cat file").stdout == "kept\n"
    assert "(disk)" in in_volume("head -c 20M /dev/zero > big", status=None).stderr
    in_volume("rm big")
    assert [(one["name"], one["size"]) for one in cluster.json("volume", "ls")] == [("my-data", 10 << 20)]
    user = cluster.client.submit(["true"], volume="my-data", hold=True)
    assert f"used by job {user.id}" in cluster.dibs("volume", "delete", "my-data", status=1).stderr
    user.cancel()
    cluster.dibs("volume", "delete", "my-data", status=0)
    assert cluster.json("volume", "ls") == [] and not os.path.exists(folder)
    cluster.dibs("volume", "create", "my-data:1M", status=0)
    cluster.dibs("run", "--volume", "my-data", "no-such-program", status=127)
    assert cluster.client.volumes()[0].node is None and not os.path.exists(folder)
    cluster.client.delete_volume("my-data")
    for size in ("1M", "2M"):
        cluster.dibs("run", "--volume", f"my-data:{size}", "no-such-program", status=127)
    assert cluster.client.volumes() == []


def test_only_the_task_that_overfills_a_shared_volume_is_stopped(cluster, tmp_path):
    reader = cluster.running(gated("gate"), volume="shared:5M")
    fill = 'head -c 20M /dev/zero > "$DIBS_VOLUME_SHARED/big"; sleep 100'
    assert cluster.client.submit(["sh", "-c", fill], volume="shared").wait().reason == "disk"
    (tmp_path / "gate").touch()
    assert reader.wait().state == "succeeded"
    cluster.client.delete_volume("shared")


def test_files_without_a_name_count_against_scratch(client):
    script = "import tempfile, time; file = tempfile.TemporaryFile(); file.write(bytes(30 << 20)); time.sleep(100)"
    assert client.submit([sys.executable, "-c", script], disk="10M").wait().reason == "disk"


def test_a_very_deep_tree_is_cleaned_up(cluster):
    script = "import os\nos.chdir(os.environ['TMPDIR'])\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')"
    assert cluster.client.submit([sys.executable, "-c", script], disk="50M").wait().state == "succeeded"
    assert os.listdir(f"{cluster.home.agent_folder(None)}/scratch") == []


@needs_root
def test_cleaning_never_enters_a_mount(tmp_path):
    for folder in ("precious", "scratch/task/deep/mount"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "precious/file").touch()
    clean = f"from dibs_agent.shepherd.space import remove_tree; remove_tree('{tmp_path}/scratch/task')"
    script = 'mount --bind precious scratch/task/deep/mount && exec "$0" -c "$1"'
    subprocess.run(["unshare", "--mount", "sh", "-c", script, sys.executable, clean], cwd=tmp_path, check=True)
    assert (tmp_path / "precious/file").exists() and not (tmp_path / "scratch/task").exists()


def test_a_guests_memory_kill_is_its_own(cluster, tmp_path):
    host = cluster.running(gated("gate"), mem="100M")
    assert cluster.client.exec(host, [*HOG, 300, 100]).wait().reason == "oom"
    (tmp_path / "gate").touch()
    assert host.wait().state == "succeeded"


def test_without_a_bridge_the_option_is_refused_and_not_dropped(cluster):
    assert "No node offers a bridge" in cluster.dibs("submit", "--network", "bridge", "true", status=2).stderr


@needs_root
def test_bridged_tasks_have_addresses_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    cluster = Cluster(tmp_path / "home", offline).up("--bridge", "10.77.0.0/29")
    serve = """if True:
        import os, socket
        with socket.create_server(("", 8000)) as server:
            print(os.environ["DIBS_ADDRESS"], file=open("addresses", "a"), flush=True)
            server.accept()[0].send(os.environ["DIBS_INDEX"].encode())
    """
    ask = "import socket, sys; print(*(socket.create_connection((a, 8000)).recv(9).decode() for a in sys.argv[1:]))"
    try:
        job = cluster.client.submit([sys.executable, "-c", serve], network="bridge", cpus=0, array="1-6")
        addresses = until(lambda: len(found := lines(tmp_path / "addresses")) == 5 and found)
        assert (len(set(addresses)), job.why().reason) == (5, "bridge")
        assert "eth0" in cluster.dibs("exec", job.id, "cat", "/proc/net/dev", status=0).stdout
        assert sorted(cluster.dibs("run", sys.executable, "-c", ask, *addresses, status=0).stdout.split()) == list(
            "12345"
        )
        last = until(lambda: lines(tmp_path / "addresses")[5:])
        assert cluster.dibs("run", sys.executable, "-c", ask, *last, status=0).stdout == "6\n"
        cluster.dibs("run", "--network", "bridge", "no-such-program", status=127)
        until(lambda: "dibsv" not in Path(f"/proc/{cluster.process('agent').pid}/net/dev").read_text())
    finally:
        cluster.down()


def test_run_pty_gives_a_shell_with_a_terminal(cluster):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    command = ["setsid", "--ctty", "--wait", *DIBS, "run", "--pty"]
    process = subprocess.Popen(
        command, env=cluster.env | {"SHELL": "/bin/sh"}, stdin=theirs, stdout=theirs, stderr=theirs
    )
    seen = b""

    def expect(text):
        nonlocal seen
        while text not in seen:
            seen += os.read(ours, 4096)

    until(lambda: not termios.tcgetattr(ours)[3] & termios.ICANON)
    os.write(ours, b"stty size; sh -c 'echo $((6 * 7)); exec sleep 100'\n")
    expect(b"31 97")
    expect(b"42")
    os.write(ours, b"\x03")
    expect(b"^C")
    termios.tcsetwinsize(ours, (40, 120))
    os.write(ours, b"until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done; exit 5\n")
    assert process.wait() == 5 and termios.tcgetattr(ours)[3] & termios.ICANON


def test_exec_joins_a_tasks_allocation_and_ends_with_it(cluster, tmp_path):
    look = (
        "grep Cpus_allowed_list /proc/self/status; grep -E 'memory|^0::' /proc/self/cgroup; echo $DIBS_JOB_ID $TMPDIR"
    )
    cluster.running(["sleep", "100"])
    job = cluster.running(gated("gate", f"({look}) > seen"), mem="100M", disk="1M")
    until(lambda: "scratch" in (tmp_path / "seen").read_text())
    assert cluster.dibs("exec", job.id, "--", "sh", "-c", look, status=0).stdout == (tmp_path / "seen").read_text()
    guest = cluster.client.exec(job, ["sh", "-c", "echo $$ > pid; exec sleep 100"])
    (pid,) = until(lambda: lines(tmp_path / "pid"))
    (tmp_path / "gate").touch()
    assert job.wait().state == "succeeded" and guest.wait().state != "succeeded" and not is_alive(pid)
    assert "not running" in cluster.dibs("exec", job.id, "true", status=1).stderr


def test_doctor_agrees_with_the_agent(cluster):
    findings = {finding["what"]: finding for finding in cluster.json("doctor")}
    assert findings["cpus"]["detail"].startswith(cluster.client.nodes()[0].enforcement)
    assert all(finding["ok"] or finding["fix"] for finding in findings.values())
