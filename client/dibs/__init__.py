"""The Python SDK. docs/python.md is its manual."""

from dibs.client import Client, Job
from dibs_shared.api import JobDetail, JobInfo, NodeInfo, QueueInfo, State, Why
from dibs_shared.errors import (
    BadInput,
    Busy,
    Conflict,
    Denied,
    DibsError,
    NeverFits,
    NotFound,
    StoreFailure,
    TooLarge,
    Unidentified,
    Unreachable,
    WaitTimeout,
)

__all__ = [
    "BadInput",
    "Busy",
    "Client",
    "Conflict",
    "Denied",
    "DibsError",
    "Job",
    "JobDetail",
    "JobInfo",
    "NeverFits",
    "NodeInfo",
    "NotFound",
    "QueueInfo",
    "State",
    "StoreFailure",
    "TooLarge",
    "Unidentified",
    "Unreachable",
    "WaitTimeout",
    "Why",
]
