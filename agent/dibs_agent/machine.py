"""What this machine really has."""

import os
import random
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from dibs_agent.layout import DISK_RESERVE
from dibs_shared.link import GANG_PORTS, Hardware, Usage

_PORTS_OFFERED = 32


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def hardware(folder: Path, enforcement: str) -> Hardware:
    cpus = tuple(sorted(os.sched_getaffinity(0)))
    return Hardware(cpus, psutil.virtual_memory().total, psutil.disk_usage(str(folder)).total, enforcement)


def usage(folder: Path, last: Usage | None) -> Usage:
    free = psutil.disk_usage(str(folder)).free
    return Usage(psutil.virtual_memory().available, free, free < DISK_RESERVE, _free_ports(last.ports if last else []))


def _free_ports(offered: list[int]) -> list[int]:
    ports: list[int] = []
    for port in (*offered, *random.sample(GANG_PORTS, 2 * _PORTS_OFFERED)):
        if len(ports) < _PORTS_OFFERED and port not in ports:
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("", port))  # It never listens.
                ports.append(port)
    return ports
