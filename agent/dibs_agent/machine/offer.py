"""What the node offers to jobs: what it has, less what its admin keeps back."""

import os
import re
from pathlib import Path

import psutil
from msgspec import structs

from dibs_agent.layout import DISK_RESERVE
from dibs_agent.machine import topology
from dibs_agent.machine.gpus import Gpus
from dibs_agent.machine.memory import Memory
from dibs_agent.shepherd.space import size_of
from dibs_shared.errors import BadInput
from dibs_shared.link import Hardware
from dibs_shared.services import AgentSettings, split_address
from dibs_shared.units import format_size, parse_size


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Offer:
    def __init__(self, root: Path, settings: AgentSettings, enforcement: str, addresses: int) -> None:
        self.memory, self.gpus, self._settings = Memory(), Gpus(), settings
        mem = self.memory.total - parse_size(settings.keep_mem)
        if mem <= 0:
            raise BadInput(f"--keep-mem: the machine has only {format_size(self.memory.total)}. Keep less.")
        # What dibs's own scratch and volumes hold is counted by their requests, so here it is free.
        ours = sum(size_of(str(root / name)) for name in ("scratch", "volumes"))
        disk = max(0, psutil.disk_usage(str(root)).free + ours - 2 * DISK_RESERVE)
        host = split_address(settings.address)[0] if settings.address else ""
        self.hardware = Hardware(
            (), mem, disk, enforcement, addresses=addresses, address=host, serves_anyone=not os.geteuid()
        )
        self._allowed: set[int] = set()
        if not self.refresh():
            raise BadInput("--cpus and --keep-cpus leave no CPU for jobs. Keep fewer back.")

    def refresh(self) -> bool:
        """Returns whether CPUs or cards have come or gone."""
        allowed, settings = os.sched_getaffinity(0), self._settings
        if not self.gpus.find() and allowed == self._allowed:
            return False
        self._allowed = allowed
        listed = allowed & topology.parse_list(settings.cpus) if settings.cpus else allowed
        cores = sorted(core for node in topology.read(allowed=listed).numa for core in node.cores) if listed else []
        # Kept back core by core, so that as few cores as can be are broken.
        if not (usable := set([cpu for core in cores for cpu in core][settings.keep_cpus :])):
            return False
        found, total = topology.read(allowed=usable), psutil.virtual_memory().total
        listed_mems = re.search(r"Mems_allowed_list:(.*)", topology.text_of(Path("/proc/self/status")))
        mems = topology.parse_list(listed_mems[1]) if listed_mems else set()
        kept = parse_size(settings.keep_mem) / total
        numa = tuple(structs.replace(node, mem=int(node.mem * (1 - kept)) * (node.id in mems)) for node in found.numa)
        gpus = tuple(card.gpu for card in self.gpus.cards)
        self.hardware = structs.replace(self.hardware, cpus=found.cpus, gpus=gpus, numa=numa, sockets=found.sockets)
        return True
