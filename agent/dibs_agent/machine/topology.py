"""Sockets, NUMA nodes, cores and threads, as sysfs gives them."""

import re
from pathlib import Path
from typing import NamedTuple

from dibs_shared.link import NumaNode

SYSFS = Path("/sys/devices/system")


class Topology(NamedTuple):
    numa: tuple[NumaNode, ...]
    sockets: int

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(sorted(cpu for node in self.numa for core in node.cores for cpu in core))


def text_of(path: Path) -> str:
    """Empty for a file that is not there. Some kernels end these files with a NUL."""
    try:
        return path.read_text().replace("\0", "").strip()
    except OSError:
        return ""


def parse_list(text: str) -> set[int]:
    return {n for low, high in re.findall(r"(\d+)(?:-(\d+))?", text) for n in range(int(low), int(high or low) + 1)}


def _parse_mask(text: str) -> set[int]:
    mask = int(text.replace(",", "") or "0", 16)
    return {bit for bit in range(mask.bit_length()) if mask >> bit & 1}


def _numbered(folder: Path, prefix: str) -> dict[int, Path]:
    return dict(sorted((int(path.name[len(prefix) :]), path) for path in folder.glob(f"{prefix}[0-9]*")))


def memory_of(node: Path) -> dict[str, int]:
    return {name: int(size) << 10 for name, size in re.findall(r"(\S+):\s+(\d+) kB", text_of(node / "meminfo"))}


def read(system: Path = SYSFS, allowed: set[int] | None = None) -> Topology:
    folders = _numbered(system / "cpu", "cpu")
    online = parse_list(text_of(system / "cpu/online"))
    online = online or {cpu for cpu, folder in folders.items() if text_of(folder / "online") != "0"}
    if allowed is not None:
        online = (online & allowed) or allowed

    def topology(cpu: int, name: str) -> str:
        return text_of(system / f"cpu/cpu{cpu}/topology/{name}")

    nodes = {
        id: (_parse_mask(text_of(path / "cpumap")), path) for id, path in _numbered(system / "node", "node").items()
    }
    home = {cpu: id for id, (cpus, _) in nodes.items() for cpu in cpus}
    cores: dict[tuple[int, int], list[int]] = {}
    for cpu in sorted(online):
        first_sibling = min(parse_list(topology(cpu, "thread_siblings_list")), default=cpu)
        cores.setdefault((home.get(cpu, -1), first_sibling), []).append(cpu)
    numa = tuple(
        NumaNode(
            id,
            tuple(tuple(core) for (node, _), core in cores.items() if node == id),
            memory_of(nodes[id][1]).get("MemTotal", 0) if id in nodes else 0,
        )
        for id in sorted({*nodes, *(node for node, _ in cores)})
    )
    return Topology(numa, len({topology(cpu, "physical_package_id") for cpu in online}))
