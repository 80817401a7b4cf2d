"""What systemd, where there is one, does to processes at logout, and which cgroups it will hand over."""

import os
import pwd
import subprocess
from pathlib import Path


def _ask(*command: str) -> str | None:
    """Its output, or None if it failed."""
    if not os.path.isdir("/run/systemd/system"):
        return None
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def own_scope() -> list[str]:
    """Words that run a command in a cgroup delegated to it; none where that is not to be had."""
    manager = ["--user"] if os.geteuid() else []
    words = ["systemd-run", *manager, "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
    # Since systemd 253 one memory kill stops a whole scope, unless told not to. Older ones refuse this.
    for candidate in ([*words, "--property=OOMPolicy=continue"], words):
        if _ask(*candidate, "true") is not None:
            return candidate
    return []


def _user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def manager_outlives_logins() -> bool:
    return os.geteuid() == 0 or os.path.exists(f"/var/lib/systemd/linger/{_user()}")


def is_under_user_manager() -> bool:
    return f"/user@{os.geteuid()}.service/" in Path("/proc/self/cgroup").read_text()


def logout_warning(scoped: bool) -> str:
    """Empty if the cluster will outlive this login."""
    if scoped and manager_outlives_logins():
        return ""
    login1 = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
    kills = "true" in (_ask("busctl", "get-property", *login1, "KillUserProcesses") or "")
    if not is_under_user_manager() and not (kills and "/session-" in Path("/proc/self/cgroup").read_text()):
        return ""
    return (
        "This system will end the cluster and its jobs when you log out. "
        f"To keep them, run: loginctl enable-linger {_user()} && dibs down && dibs up"
    )
