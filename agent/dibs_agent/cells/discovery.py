"""Finds the best back end that this process may use. Cgroups are made only beneath its own."""

import logging
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dibs_agent.cells import AffinityCell, AnyCell, V1Cell, V2Cell
from dibs_agent.cells.base import read, write
from dibs_shared.errors import BadInput

log = logging.getLogger(__name__)

MakeCell = Callable[[str], AnyCell]
_CONTROLLERS = ("memory", "cpuset", "cpu")
_HOME = "dibs-agent"


def discover(unit: str | None = None) -> MakeCell:
    """systemd cannot restart a service that has tasks beneath it, so these go beneath a unit that only idles."""
    own, pid = own_cgroups(), _main_process(unit) if unit else os.getpid()
    try:
        return _v1(own) if "memory" in own else _v2(own_cgroups(pid)[""], pid)
    except (OSError, KeyError) as error:
        log.warning("No right to make cgroups (%r), so limits rest on CPU affinity and a memory watch", error)
        return AffinityCell


def _main_process(unit: str) -> int:
    command = ["systemctl", "show", "--property=MainPID", "--value", "--", unit]
    with suppress(OSError, ValueError):
        if pid := int(subprocess.run(command, capture_output=True).stdout):
            return pid
    raise BadInput(f"--tasks-unit: {unit} is not running. `systemctl start {unit}` starts it.")


def own_cgroups(pid: int | str = "self") -> dict[str, str]:
    """A process's folder for each v1 controller, and under "" for v2."""
    paths: dict[str, str] = {}
    for line in os.fsdecode(read(f"/proc/{pid}/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    folders = {}
    for line in os.fsdecode(read("/proc/self/mountinfo")).splitlines():
        mount, _, source = line.partition(" - ")
        (root, mount_point), kind = mount.split()[3:5], source.split()[0]
        for controller in {"cgroup": source.split()[-1].split(","), "cgroup2": [""]}.get(kind, ()):
            if controller in paths and os.path.commonpath([root, paths[controller]]) == root:
                folders[controller] = os.path.normpath(f"{mount_point}/{os.path.relpath(paths[controller], root)}")
    return folders


def _v1(own: dict[str, str]) -> MakeCell:
    folders = [own[controller] for controller in _CONTROLLERS]
    for folder in folders:
        if not os.access(folder, os.W_OK) or not os.access(f"{folder}/tasks", os.W_OK):
            raise PermissionError(f"cannot write to {folder}")
    return lambda name: V1Cell(name, *folders)


def _v2(own: str, pid: int) -> MakeCell:
    parent = own.removesuffix(f"/{_HOME}")
    given = set(_CONTROLLERS) & set(read(f"{parent}/cgroup.controllers").decode().split())
    if missing := {"memory", "cpu"} - given:
        raise PermissionError(f"{parent} was not given the controllers {sorted(missing)}")
    # A cgroup cannot both hold processes and hand controllers down, so its one process steps into a leaf.
    home = f"{parent}/{_HOME}"
    os.makedirs(home, exist_ok=True)
    try:
        write(f"{home}/cgroup.procs", pid)
        write(f"{parent}/cgroup.subtree_control", " ".join(f"+{name}" for name in given))
    except OSError:
        with suppress(OSError):
            write(f"{own}/cgroup.procs", pid)
        with suppress(OSError):
            os.rmdir(home)
        raise
    return partial(V2Cell, parent=parent, home=home, has_cpuset="cpuset" in given)
