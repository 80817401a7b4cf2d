"""The Python SDK. docs/python.md is its manual."""

from typing import TYPE_CHECKING

from dibs.client import Client, Job
from dibs_shared.api import JobDetail, JobInfo, NodeInfo, QueueInfo, State, Why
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
    Unidentified,
    Unreachable,
    WaitTimeout,
)

if TYPE_CHECKING:
    from dibs.executor.pool import Executor
else:

    def __getattr__(name: str) -> object:
        """Commands start sooner without the Executor's imports."""
        if name != "Executor":
            raise AttributeError(f"module 'dibs' has no attribute {name!r}")
        from dibs.executor.pool import Executor

        return Executor


__all__ = [
    "BadInput",
    "Busy",
    "CallFailed",
    "Client",
    "Conflict",
    "Denied",
    "DibsError",
    "Executor",
    "Job",
    "JobDetail",
    "JobInfo",
    "NeverFits",
    "NodeInfo",
    "NotFound",
    "OutOfMemory",
    "QueueInfo",
    "State",
    "StoreFailure",
    "TooLarge",
    "Unidentified",
    "Unreachable",
    "WaitTimeout",
    "Why",
]
