"""Run by test_vm.py, as root, in a throw-away machine with systemd."""

import subprocess
import sys
from pathlib import Path

from dibs.personal.home import Home
from tests.harness import DIBS, ROOT, until


def test_a_home_on_a_network_file_system_keeps_its_store_on_the_local_disk():
    assert Home(ROOT / "home").folder.startswith("/var/tmp/dibs-0/")
    assert Home("/root/home").folder == "/root/home/cluster"


def test_an_ordinary_user_gets_cgroups_and_is_warned_if_logging_out_would_end_them():
    Path("/etc/systemd/logind.conf").write_text("[Login]\nKillUserProcesses=yes\n")
    subprocess.run("useradd -m user && systemctl restart systemd-logind", shell=True, check=True)
    Path("/tmp/probe.py").write_text(
        "import os, sys\n"
        "from dibs.personal import login\n"
        "print(login.logout_warning(scoped=login.manager_outlives_logins()), flush=True)\n"
        "find = 'from dibs_agent.cells.discovery import discover; print(discover()(\"\").enforcement)'\n"
        "os.execvp('systemd-run', [*login.own_scope(), sys.executable, '-c', find])\n"
    )

    def log_in():
        command = ["runuser", "-l", "user", "-c", f"{sys.executable} /tmp/probe.py"]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()

    warning, enforcement = log_in()
    assert "loginctl enable-linger user" in warning and enforcement == "cgroup-v2+affinity"
    subprocess.run(["loginctl", "enable-linger", "user"], check=True)
    assert log_in() == ["", "cgroup-v2+affinity"]


def test_a_users_cluster_from_the_unit_outlives_the_login_and_enforces_limits():
    def as_user(script):
        command = ["runuser", "-l", "user", "-c", f"PATH={Path(sys.executable).parent}:$PATH; {script}"]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    unit = (ROOT / "deploy/dibs-personal.service").read_text()
    Path("/etc/systemd/user/dibs-personal.service").write_text(unit.replace("%h/.local/bin/dibs", " ".join(DIBS)))
    as_user(f"systemd-run --user --working-directory={ROOT} {sys.executable} -m tests.vm.without_ray coordinator")
    until(Path("/home/user/.local/state/dibs/cluster/api.sock").exists)
    assert as_user("systemctl --user daemon-reload && systemctl --user start dibs-personal") == ""
    seen = as_user("dibs run --mem 32M sh -c 'grep Cpus_allowed_list /proc/self/status; tail /dev/zero'")
    assert "Cpus_allowed_list:\t0\n" in seen and "(oom)" in seen
    assert as_user("dibs down") == ""
