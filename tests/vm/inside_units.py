"""Run by test_vm.py, as root, in a throw-away machine: `dibs install`, and its units under systemd."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

import dibs
from tests.harness import DIBS, ROOT, lines, until


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, cwd="/", **options)
    assert done.returncode == 0, done.stderr + subprocess.getoutput("journalctl -n 60 --no-pager")
    return done.stdout.strip()


def show(unit, setting):
    return run("systemctl", "show", "--value", "-P", setting, unit)


def drop_in(text):
    folder = Path("/etc/systemd/system/dibs-coordinator.service.d")
    folder.mkdir(exist_ok=True)
    (folder / f"{len(os.listdir(folder))}.conf").write_text(f"[Service]\n{text}\n")


def test_one_command_on_each_machine_makes_a_cluster_whose_services_restart_under_running_tasks():
    run("ip", "link", "set", "lo", "up")
    run("useradd", "-m", "-G", "users", "ann")
    if sys.base_prefix.startswith(("/root/", "/home/")) or str(ROOT).startswith(("/root/", "/home/")):
        assert "cannot use the dibs in" in subprocess.run([*DIBS, "install"], capture_output=True, text=True).stderr
        # The tests' own Python is in a home, which the installer rightly refuses. So it is let into the sandbox.
        drop_in(f"ProtectHome=tmpfs\nBindReadOnlyPaths={sys.base_prefix} {ROOT}")
        install = [sys.executable, "-c", _UNCHECKED, "install"]
    else:
        install = [*DIBS, "install"]
    start = f"{sys.executable} {ROOT}/tests/vm/without_ray.py"
    drop_in(f"ExecStart=\nExecStart={start} coordinator --config /etc/dibs/coordinator.yaml")

    token = run(*install, "--admins", "@sudo")
    run(*DIBS, "install", "--join", "-", "--keep-cpus", "1", input=token)
    coordinator = psutil.Process(int(show("dibs-coordinator", "MainPID")))
    assert coordinator.username() == "dibs" and "NoNewPrivs:\t1" in Path(f"/proc/{coordinator.pid}/status").read_text()

    admin = dibs.Client()
    until(lambda: [(node.state, node.cpus, node.enforcement) for node in admin.nodes()] == [("up", 7, "cgroup-v2")])
    script = "id -Gn > facts; cat /proc/self/cgroup >> facts; until [ -e gate ]; do sleep 1; done; tail /dev/zero"
    id = run("runuser", "-l", "ann", "-c", f"{' '.join(DIBS)} submit --mem 32M --disk 1M sh -c '{script}'")
    job, facts = admin.job(int(id)), Path("/home/ann/facts")
    until(lambda: len(lines(facts)) == 2)
    assert lines(facts)[0] == "ann users" and "/dibs-tasks.service/dibs-" in lines(facts)[1]

    admin.backup("/root/copy")
    before = show("dibs-agent", "MainPID")
    run(*install)  # As after an upgrade: both units are written again, reloaded and restarted.
    killed = show("dibs-agent", "MainPID")
    os.kill(int(killed), 9)
    until(
        lambda: (
            show("dibs-agent", "MainPID") not in (before, killed, "0") and show("dibs-agent", "SubState") == "running"
        )
    )
    assert subprocess.run(["systemctl", "restart", "dibs-tasks"], capture_output=True).returncode
    run(*DIBS, "restore", "/root/copy")
    until(lambda: (job.show().state, job.show().reason) == ("running", None))
    Path("/home/ann/gate").touch()
    assert (job.wait().reason, len(job.show().attempts)) == ("oom", 1)

    for unit, said in (("dibs-coordinator", "Node numa-vm connected"), ("dibs-agent", "Connected to numa-vm:7464")):
        pinged = show(unit, "WatchdogTimestampMonotonic")
        until(lambda unit=unit, pinged=pinged: show(unit, "WatchdogTimestampMonotonic") != pinged)
        assert show(unit, "WatchdogUSec") != "0" and said in run("journalctl", "-u", unit)
    assert "219/CGROUP" not in run("journalctl", "-u", "dibs-agent")
    run("systemctl", "stop", "dibs-agent", "dibs-coordinator")
    run("rm", "-r", "/etc/dibs")


_UNCHECKED = "from dibs.cli import installing, main; installing._check_others_can_run_dibs = lambda: None; main.main()"
