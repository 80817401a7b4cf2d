"""`dibs doctor`: what an agent here can enforce, found by trying, and how to get the rest."""

import os
import secrets
import sys
from collections.abc import Iterator

import msgspec

from dibs_agent.cells.discovery import discover
from dibs_agent.machine import topology
from dibs_agent.machine.gpus import Gpus
from dibs_agent.machine.memory import Memory
from dibs_agent.shepherd import namespaces
from dibs_shared.api import Finding
from dibs_shared.units import count_of, format_size


def examine() -> Iterator[Finding]:
    found, memory = topology.read(allowed=os.sched_getaffinity(0)), Memory()
    cores, numa = sum(len(node.cores) for node in found.numa), sum(bool(node.cores) for node in found.numa)
    has = count_of(len(found.cpus), "CPU"), count_of(cores, "core"), count_of(numa, "NUMA node")
    yield Finding("machine", True, f"{', '.join(has)}, {format_size(memory.total)}")

    cell = discover()(f"dibs-{secrets.token_hex(6)}")
    cell.create()
    cell.remove()
    how, limits_memory, pins = cell.enforcement, cell.kernel_limits_memory, "affinity" not in cell.enforcement
    fix = "Run dibs as root, or log in under systemd with cgroup v2."
    delegate = "Have an admin add `Delegate=cpu cpuset memory pids` with `systemctl edit user@.service`."
    detail = "cpusets, with memory bound to NUMA nodes" if pins else "pinned by affinity, which a task can widen"
    yield Finding("cpus", pins, f"{how}: {detail}", "" if pins else delegate if limits_memory else fix)
    detail = "the kernel's limit; fractions of a CPU get a quota" if limits_memory else "watched five times a second"
    yield Finding("memory", limits_memory, detail, "" if limits_memory else fix)
    sees_trees = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
    fix = "" if sees_trees else "Use a kernel built with CONFIG_PROC_CHILDREN, as those of all distributions are."
    yield Finding("process trees", sees_trees, "a task's processes end with it" if sees_trees else "unseen", fix)
    yield Finding("disk", True, "scratch and volumes are watched, and a task that passes their size is stopped")

    is_root, gpus = namespaces.can_make(), Gpus()
    fix = "" if is_root else "Run dibs as root."
    if gpus.cards:
        how = "tasks cannot open others' cards" if is_root else "kept apart only by CUDA_VISIBLE_DEVICES"
        yield Finding("gpus", is_root, f"{count_of(len(gpus.cards), 'card')}; {how}", fix)
    else:
        fix = "If there are some, check that nvidia-smi works and that CUDA_VISIBLE_DEVICES is not set."
        yield Finding("gpus", True, "none found", fix)
    fix = "Offer addresses with: dibs up --bridge 10.77.0.0/24" if is_root else "Run dibs as root, with --bridge."
    yield Finding("network", is_root, "a bridge can be made" if is_root else "host mode only", fix)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(list(examine())))
