"""The SDK's keyword arguments, for editors and type checkers. `JobSpec` says what each means, and checks it."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from os import PathLike
from signal import Signals
from typing import Literal, TypedDict

from dibs.client import Ids

_Words = str | Iterable[str]


class JobOptions(TypedDict, total=False):
    # Written by `python -m tests.keywords`.
    cpus: float | None
    mem: str | None
    gpus: float | None
    gpu_type: str | None
    cores: int | None
    numa: Literal["prefer", "single", "spread"] | None
    disk: str | None
    volume: _Words | None
    network: Literal["host", "bridge"] | None
    resource: str | Mapping[str, float | str] | None
    on: _Words | Mapping[str, _Words] | None
    tolerate: _Words | None
    node: str | None
    array: str | Iterable[int] | None
    each: Iterable[object] | None
    tasks: int | None
    min_tasks: int | None
    per_node: int | None
    within: str | None
    queue: str | None
    priority: int | None
    best_effort: bool | None
    no_preempt: bool | None
    protected: bool | None
    hold: bool | None
    after: Ids | None
    after_any: Ids | None
    after_fail: Ids | None
    time: str | timedelta | None
    retries: int | None
    retry_mem: str | None
    signal: str | Signals | None
    grace: str | timedelta | None
    deadline: str | datetime | timedelta | None
    suspendable: bool | None
    cluster: _Words | None
    name: str | None
    env: _Words | Mapping[str, object] | None
    cwd: str | PathLike[str] | None
    output: str | PathLike[str] | None


class Filters(TypedDict, total=False):
    user: str | None
    queue: str | None
    name: str | None


class ListFilters(Filters, total=False):
    all: bool
    newest_first: bool
