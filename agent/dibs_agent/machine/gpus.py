"""NVIDIA cards, through NVML."""

import glob
import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import pynvml as nvml

from dibs_agent.machine.topology import text_of
from dibs_shared.link import Gpu, GpuUsage

log = logging.getLogger(__name__)
_MEM_STEP = 64 << 20


class Card(NamedTuple):
    gpu: Gpu
    handle: Any
    device: str


class Gpus:
    def __init__(self) -> None:
        self.cards: list[Card] = []
        self._by_index: dict[str, Card] = {}
        try:
            nvml.nvmlInit()
            self._count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError:
            self._count = 0  # No driver, so no cards.
        self.find()
        if missing := self._count - len(self._by_index):
            log.error("%d GPUs do not answer, and are left out until they do", missing)

    @property
    def devices(self) -> dict[str, str]:
        """Of every card, offered or not; by UUID where that is known."""
        known = {card.gpu.uuid: card.device for card in self._by_index.values()}
        return known | {path: path for path in glob.glob("/dev/nvidia[0-9]*") if path not in known.values()}

    def find(self) -> bool:
        """Returns whether a card has answered for the first time."""
        by_index, before = self._by_index, len(self._by_index)
        for index in range(self._count):
            if str(index) not in by_index:
                with suppress(nvml.NVMLError):
                    by_index[str(index)] = _describe(nvml.nvmlDeviceGetHandleByIndex(index))
        # Indices are NVML's, which go by the bus, as nvidia-smi shows them.
        visible = [word.strip() for word in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(by_index)).split(",")]
        self.cards = [
            card
            for index, card in by_index.items()
            if index in visible or any(word.startswith("GPU-") and card.gpu.uuid.startswith(word) for word in visible)
        ]
        return len(by_index) > before

    def measure(self, slots: Mapping[int, int], given: Collection[str]) -> tuple[dict[str, GpuUsage], dict[int, int]]:
        """Each card's use, and each slot's GPU memory. `slots` maps the tasks' processes to their slots."""
        usage, by_slot = {}, dict[int, int]()
        for gpu, handle, _ in self.cards:
            try:
                barred = _fault(handle)
                for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    if slot := slots.get(process.pid):
                        by_slot[slot] = by_slot.get(slot, 0) + (process.usedGpuMemory or 0)
                    else:
                        barred = barred or _outsider(process.pid, gpu.uuid in given)
                used = _memory(handle, "used") // _MEM_STEP * _MEM_STEP
                usage[gpu.uuid] = GpuUsage(_percent(handle), used, barred)
            except nvml.NVMLError as error:
                usage[gpu.uuid] = GpuUsage(-1, 0, f"unhealthy ({error})")
        return usage, by_slot


def _describe(handle: Any) -> Card:
    # NVML writes the PCI domain with eight digits, and sysfs with four.
    bus = os.fsdecode(nvml.nvmlDeviceGetPciInfo(handle).busId)[-12:].lower()
    numa = int(text_of(Path(f"/sys/bus/pci/devices/{bus}/numa_node")) or -1)
    uuid, model = os.fsdecode(nvml.nvmlDeviceGetUUID(handle)), os.fsdecode(nvml.nvmlDeviceGetName(handle))
    gpu = Gpu(uuid, model, _memory(handle, "total"), numa)
    return Card(gpu, handle, f"/dev/nvidia{nvml.nvmlDeviceGetMinorNumber(handle)}")


def _memory(handle: Any, figure: str) -> int:
    """0 for a card that has none of its own, and shares the machine's."""
    with suppress(nvml.NVMLError_NotSupported):
        return int(getattr(nvml.nvmlDeviceGetMemoryInfo(handle), figure))
    return 0


def _percent(handle: Any) -> int:
    """-1 where the card cannot tell. Any use at all is at least 5."""
    with suppress(nvml.NVMLError_NotSupported):
        return -(-int(nvml.nvmlDeviceGetUtilizationRates(handle).gpu) // 5) * 5
    return -1


def _fault(handle: Any) -> str:
    with suppress(nvml.NVMLError_NotSupported):
        if nvml.nvmlDeviceGetTotalEccErrors(handle, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC):
            return "unhealthy (uncorrected memory errors)"
    return ""


def _outsider(pid: int, card_is_given: bool) -> str:
    try:
        process = psutil.Process(pid)
        # The server of the Multi-Process Service works for whoever has the card.
        name = process.name()
        return "" if name.startswith("nvidia-cuda-mps") else f"in use by {process.username()} (process {pid}, {name})"
    except psutil.Error:
        # Inside a container NVML gives the host's process ids, so a task's own cannot be told from others.
        return "" if card_is_given else f"in use by process {pid}"
