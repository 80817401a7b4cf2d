"""What this machine really has."""

import os
from pathlib import Path

import psutil

from dibs_agent.layout import DISK_RESERVE
from dibs_shared.link import Hardware, Usage


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def hardware(folder: Path, enforcement: str) -> Hardware:
    cpus = tuple(sorted(os.sched_getaffinity(0)))
    return Hardware(cpus, psutil.virtual_memory().total, psutil.disk_usage(str(folder)).total, enforcement)


def usage(folder: Path) -> Usage:
    free = psutil.disk_usage(str(folder)).free
    return Usage(psutil.virtual_memory().available, free, disk_full=free < DISK_RESERVE)
