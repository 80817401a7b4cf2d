"""A stand-in for NVML. The cards are whatever the JSON file in FAKE_CARDS says at the moment."""

import json
import os
from types import SimpleNamespace

NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC = 1, 0


class NVMLError(Exception):
    pass


class NVMLError_NotSupported(NVMLError):
    pass


def _cards():
    with open(os.environ["FAKE_CARDS"]) as file:
        return json.load(file)


def _query(answer):
    def query(index, *_):
        if (card := _cards()[index]).get("lost"):
            raise NVMLError("GPU is lost")
        return answer(index, card)

    return query


def _memory(index, card):
    if card["model"] == "NVIDIA GB10":
        raise NVMLError_NotSupported
    return SimpleNamespace(total=80 << 30, used=0)


def nvmlInit():
    _cards()


def nvmlDeviceGetCount():
    return len(_cards())


nvmlDeviceGetHandleByIndex = nvmlDeviceGetMinorNumber = _query(lambda index, card: index)
nvmlDeviceGetUUID = _query(lambda index, card: f"GPU-{index}")
nvmlDeviceGetName = _query(lambda index, card: card["model"])
nvmlDeviceGetPciInfo = _query(lambda index, card: SimpleNamespace(busId=f"00000000:F{index}:00.0"))
nvmlDeviceGetMemoryInfo = _query(_memory)
nvmlDeviceGetUtilizationRates = _query(lambda index, card: SimpleNamespace(gpu=card.get("percent", 0)))
nvmlDeviceGetTotalEccErrors = _query(lambda index, card: 0)
nvmlDeviceGetComputeRunningProcesses = _query(
    lambda index, card: [SimpleNamespace(pid=pid, usedGpuMemory=1 << 30) for pid in card.get("pids", ())]
)
