"""Calls a function for many values at once, as tasks of a private Ray."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import psutil

from dibs_coordinator.service import private_ray
from dibs_coordinator.service.processes import kill
from dibs_shared.errors import DibsError

Common = TypeVar("Common")
Value = TypeVar("Value")
Result = TypeVar("Result")


def sweep(
    function: Callable[[Common, Value], Result],
    common: Common,
    values: list[Value],
    at_once: int,
    on_progress: Callable[[int], object],
) -> list[Result]:
    """`on_progress` is told how many calls have ended."""
    with _private_ray():
        import ray

        task, stored = ray.remote(num_cpus=0)(function), ray.put(common)
        started: list[Any] = []
        running: list[Any] = []
        try:
            for ended in range(1, len(values) + 1):
                for value in values[len(started) :][: at_once - len(running)]:
                    started.append(task.remote(stored, value))
                    running.append(started[-1])
                done, running = ray.wait(running)
                ray.get(done)
                on_progress(ended)
            return ray.get(started)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            raise cause if isinstance(cause, DibsError) else DibsError(f"A run failed under Ray: {error}") from None


@contextmanager
def _private_ray() -> Iterator[None]:
    environment, others = dict(os.environ), psutil.Process().children(recursive=True)
    # Ray's workers import from the working folder.
    with tempfile.TemporaryDirectory(prefix="dibs-", ignore_cleanup_errors=True) as folder, chdir("/"):
        try:
            private_ray.start(Path(folder, "ray"))
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            yield
        finally:
            own = [process for process in psutil.Process().children(recursive=True) if process not in others]
            if ray := sys.modules.get("ray"):
                ray.shutdown()
            kill(own)
            os.environ.clear()
            os.environ.update(environment)
