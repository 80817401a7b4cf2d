"""`Executor`."""

import concurrent.futures
import os
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, Unpack

from dibs import context
from dibs.client import Client
from dibs.executor import frames
from dibs.executor.calls import Call, Function
from dibs.executor.crew import Crew
from dibs.keywords import JobOptions
from dibs_shared.errors import BadInput
from dibs_shared.spec import MAX_NAME_LENGTH
from dibs_shared.text import printable
from dibs_shared.workers import MAX_WORKERS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_UNFIT_OPTIONS = {
    **dict.fromkeys(("command", "array", "each"), "it makes its own tasks; max_workers says how many"),
    **dict.fromkeys(("tasks", "min_tasks", "per_node", "within"), "its workers are not a gang"),
    **dict.fromkeys(("deadline", "suspendable", "cluster"), "its calls run here, as soon as they can"),
}


class Executor(concurrent.futures.Executor):
    """Runs calls on the cluster, in long-lived workers that are the tasks of a job.

    `options` are those of `Client.submit`, for each worker. `max_workers` is by default as many as the cluster can
    hold. `python` is the interpreter on the nodes: by default this one's path.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        client: Client | None = None,
        python: str | os.PathLike[str] | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        if max_workers is not None and not (isinstance(max_workers, int) and 0 < max_workers <= MAX_WORKERS):
            raise BadInput(f"max_workers: {max_workers!r} will not do. Give a whole number from 1 to {MAX_WORKERS:,}.")
        for name, why in _UNFIT_OPTIONS.items():
            if options.get(name):
                raise BadInput(f"An Executor takes no {name}: {why}.")
        client, cwd = client or Client(), options.get("cwd")
        command = [python or sys.executable, "-P", "-m", "dibs.executor.worker"]
        # A node need not have this folder, so unless one is named the worker tries to enter it by itself.
        job = {**options, "command": command, "array": range(max_workers or MAX_WORKERS), "cwd": cwd or "/"}
        spec = client.specs([job])[0]
        spec.worker = True
        path = [os.path.abspath(entry) for entry in (sys.path[:1] if python else sys.path)]
        self._crew = Crew(client, spec, max_workers, pickle.dumps((None if cwd else context.working_folder(), path)))

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        """The function and its arguments are pickled now. The future's `cancel` stops even a call that runs."""
        try:
            call = self._call(_function(fn), args, kwargs)
        except Exception as error:
            self._crew.add([])
            (failed := Future[Result]()).set_exception(error)
            return failed
        self._crew.add([call])
        return call

    def _call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return Call(function, frames.pickled((args, kwargs), "the arguments"), self._crew.withdraw)

    def map(
        self,
        fn: Callable[..., Result],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[Result]:
        """The function is sent once to each worker. Once results are no longer read, waiting calls are cancelled.

        `chunksize` items make one call. With `buffersize`, only that many calls are made ahead of the reader.
        """
        for name, value in (("chunksize", chunksize), ("buffersize", 1 if buffersize is None else buffersize)):
            if not (isinstance(value, int) and value > 0):
                raise BadInput(f"{name}: {value!r} will not do. Give a whole number above 0.")
        deadline = None if timeout is None else time.monotonic() + timeout
        function, items = _function(fn, chunksize), zip(*iterables, strict=False)
        batches = iter(lambda: (list(islice(items, chunksize)),), ([],)) if chunksize > 1 else items
        calls = (self._call(function, args, {}) for args in batches)
        ahead = deque[Call]()

        def extend(count: int | None) -> None:
            self._crew.add(more := list(islice(calls, count)))
            ahead.extend(more)

        def results() -> Iterator[Result]:
            try:
                while ahead:
                    result = ahead[0].result(deadline and deadline - time.monotonic())
                    ahead.popleft()
                    if buffersize:
                        extend(1)
                    yield from result if chunksize > 1 else (result,)
            except BaseException as error:
                self._crew.cancel(ahead, even_running=isinstance(error, KeyboardInterrupt))
                raise

        extend(buffersize)
        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` cancels the calls that no worker has yet. Ctrl-C during the wait stops all."""
        unfinished = self._crew.close()
        if cancel_futures:
            self._crew.cancel(unfinished, even_running=False)
        try:
            if wait:
                self._crew.join()
        except KeyboardInterrupt:
            self._stop()
            raise

    def _stop(self) -> None:
        self._crew.cancel(self._crew.close(), even_running=True)
        self._crew.join()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._stop()
        self.shutdown()


def _each(fn: Callable[..., Result], chunk: list[tuple[Any, ...]]) -> list[Result]:
    return [fn(*args) for args in chunk]


def _function(fn: Callable[..., Any], chunksize: int = 1) -> Function:
    data = frames.pickled(partial(_each, fn) if chunksize > 1 else fn, "the function")
    inner = fn.func if isinstance(fn, partial) else fn
    name = printable(str(getattr(inner, "__name__", type(inner).__name__)))[:MAX_NAME_LENGTH]
    return Function(name, data, (getattr(inner, "__code__", name), chunksize))
