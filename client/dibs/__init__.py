"""The Python SDK. docs/python.md is its manual."""

from importlib import import_module
from typing import TYPE_CHECKING

from dibs.client import Client, Job
from dibs_shared.api import (
    AttemptInfo,
    Chunk,
    JobDetail,
    JobInfo,
    Me,
    NodeInfo,
    PastJob,
    QueueInfo,
    RunningTask,
    State,
    TokenInfo,
    VolumeInfo,
    Why,
)
from dibs_shared.errors import (
    BadInput,
    Busy,
    CallFailed,
    Conflict,
    Denied,
    DibsError,
    NeverFits,
    NotFound,
    OutOfMemory,
    StoreFailure,
    TooLarge,
    TooSlow,
    Unidentified,
    Unreachable,
    WaitTimeout,
)

if TYPE_CHECKING:
    from dibs.executor.pool import Executor
    from dibs.keywords import JobOptions
    from dibs_shared.carbon import ClusterInfo, PlanInfo
    from dibs_shared.usage import UsageReport
else:
    # Commands start sooner without these.
    _LAZY = {
        "Executor": "dibs.executor.pool",
        "JobOptions": "dibs.keywords",
        "ClusterInfo": "dibs_shared.carbon",
        "PlanInfo": "dibs_shared.carbon",
        "UsageReport": "dibs_shared.usage",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'dibs' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


__all__ = [
    "AttemptInfo",
    "BadInput",
    "Busy",
    "CallFailed",
    "Chunk",
    "Client",
    "ClusterInfo",
    "Conflict",
    "Denied",
    "DibsError",
    "Executor",
    "Job",
    "JobDetail",
    "JobInfo",
    "JobOptions",
    "Me",
    "NeverFits",
    "NodeInfo",
    "NotFound",
    "OutOfMemory",
    "PastJob",
    "PlanInfo",
    "QueueInfo",
    "RunningTask",
    "State",
    "StoreFailure",
    "TokenInfo",
    "TooLarge",
    "TooSlow",
    "Unidentified",
    "Unreachable",
    "UsageReport",
    "VolumeInfo",
    "WaitTimeout",
    "Why",
]
