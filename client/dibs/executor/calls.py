"""A call, which is its own future, and the worker that holds it."""

import itertools
import math
import pickle
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from dibs.executor import frames
from dibs.executor.frames import Frame, Kind
from dibs_shared.errors import CallFailed

_numbers = itertools.count(1)


class RemoteTraceback(Exception):
    """The cause of an exception that a call raised, so that Python prints where that happened."""


class Function(NamedTuple):
    name: str
    data: bytes
    kind: Hashable  # Calls of one kind are expected to take about as long.


class Call(Future[Any]):
    """Its base stays pending until it is done, since a call that runs can still be cancelled."""

    def __init__(self, function: Function, arguments: bytes, on_done: Callable[[Any], None]) -> None:
        super().__init__()
        self.number, self.function, self.arguments = next(_numbers), function, arguments
        self.add_done_callback(on_done)  # Ahead of the user's callbacks, which may take long.
        self.is_sent = self.is_withdrawn = False
        self.is_unwanted = False  # It may finish where it is, but is sent nowhere else.
        self.failures = 0
        self.seconds = 0.0  # As expected when it was sent.
        self.size = 0  # Of what was sent for it.

    def running(self) -> bool:
        return self.is_sent and not self.done()

    def fail(self, error: BaseException) -> None:
        self._forget()
        with suppress(InvalidStateError):
            self.set_exception(error)

    def finish(self, reply: Frame, worker: str) -> None:
        if reply.kind == Kind.RAISED:
            return self.fail(_raised(reply, worker))
        try:
            result = pickle.loads(reply.body)
        except Exception as error:
            error.add_note("dibs could not unpickle the result.")
            return self.fail(error)
        self._forget()
        with suppress(InvalidStateError):
            self.set_result(result)
        return None

    def _forget(self) -> None:
        """Its owner may keep the future for long."""
        self.function, self.arguments = _NO_FUNCTION, b""


_NO_FUNCTION = Function("", b"", None)


def _raised(reply: Frame, worker: str) -> BaseException:
    text, data = pickle.loads(reply.body)
    error = None
    with suppress(Exception):
        error = pickle.loads(data)
    if not isinstance(error, BaseException):
        summary = text.strip().rpartition("\n")[2][:1000]
        error = CallFailed(f"The call raised an exception that cannot be pickled: {summary}", "exception", worker)
    error.__cause__ = RemoteTraceback(f"in task {worker}\n{text.rstrip()}")
    return error


class Worker:
    """One attempt at a task of an Executor's job, as the client knows it."""

    def __init__(self, job: int, position: int, attempt: int) -> None:
        self.job, self.position, self.attempt = job, position, attempt
        self.phase: Literal["waiting", "dismissed", "ready", "leaving", "stopping"] = "waiting"
        self.inbox, self.received = bytearray(), 0
        self.outbox, self.sent, self.send_at = bytearray(), 0, 0.0
        self.calls: dict[int, Call] = {}  # In the order that it runs them.
        self.seconds, self.size = 0.0, 0  # Of those calls.
        self.answered = 0
        self.is_stuck = False  # Its call has turned out slow, so none is sent behind it.
        self.active_at, self.retire_at = 0.0, math.inf
        self._function = b""

    @property
    def name(self) -> str:
        return f"{self.job}.{self.position}"

    @property
    def is_going(self) -> bool:
        return self.phase in ("dismissed", "stopping") or (self.phase == "leaving" and not self.calls)

    def size_of(self, call: Call) -> int:
        return (
            frames.HEAD_BYTES + len(call.arguments) + len(call.function.data) * (call.function.data != self._function)
        )

    def give(self, call: Call, seconds: float) -> None:
        call.is_sent, call.seconds, call.size = True, seconds, self.size_of(call)
        if call.function.data != self._function:
            self.outbox += frames.pack(Kind.FUNCTION, call.function.data)
        self._function = call.function.data
        self.outbox += frames.pack(Kind.CALL, call.arguments, call.number)
        self.calls[call.number] = call
        self.seconds += seconds
        self.size += call.size

    def take(self, number: int) -> Call:
        call = self.calls.pop(number)
        self.seconds -= call.seconds
        self.size -= call.size
        return call

    def take_all(self) -> list[Call]:
        return [self.take(number) for number in list(self.calls)]

    def send_away(self) -> None:
        self.phase = "leaving"
        self.outbox += frames.pack(Kind.LEAVE)
