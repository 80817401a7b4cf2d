"""A worker: the task that runs an Executor's calls, one after another.

Each reply is written before the next call starts. So whenever a worker dies, only its oldest unanswered call can have
started, and the others are safe to run elsewhere.
"""

import os
import pickle
import select
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from dibs.executor import frames
from dibs.executor.frames import Frame, Kind
from dibs_shared.link import REPLIES_HANDLE

# An Executor sends its idle workers away sooner, so this is reached only when it has gone, or cannot get through.
_FORSAKEN_SECONDS = 30
_EXIT_SECONDS = 5


class _Function:
    def __init__(self, data: bytes | bytearray) -> None:
        self._data = data

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        function: Callable[..., Any] = _load(self._data)
        self._data = b""
        return function


def _load(data: bytes | bytearray) -> Any:
    try:
        return pickle.loads(data)
    except ImportError as error:
        node = os.environ.get("DIBS_NODE")
        error.add_note(f"Install it on node {node}, or send it along: cloudpickle.register_pickle_by_value(module).")
        raise


def _describe(error: BaseException) -> bytes:
    """The text is apart from the exception, which may not survive pickling."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next))
    data = b""
    with suppress(Exception):
        data = frames.pickled(error, "the exception")
    return pickle.dumps((text, data))


def _settle_in(folder: str | None, path: list[str]) -> None:
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    if folder:
        try:
            os.chdir(folder)
            os.environ["PWD"] = folder
        except OSError as error:
            print(f"dibs: calls run in /, since {folder!r} cannot be entered here: {error.strerror}.", file=sys.stderr)


class Worker:
    def __init__(self) -> None:
        self._input, self._replies = os.dup(0), open(REPLIES_HANDLE, "wb")  # noqa: SIM115
        os.set_inheritable(REPLIES_HANDLE, False)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._turn = threading.Condition()  # For the queue and the replies together, which keeps both in order.
        self._queue: deque[tuple[_Function, Frame]] = deque()
        self._began_at: float | None = None
        self._active_at, self._is_leaving = time.monotonic(), False

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        reply, pid = frames.pack(Kind.HELLO, frames.GREETING), os.getpid()
        while True:
            with self._turn:
                self._say(reply)
                self._began_at, self._active_at = None, time.monotonic()
                while not (self._queue or self._is_leaving):
                    self._turn.wait()
                if self._is_leaving:
                    return self._say(frames.pack(Kind.LEAVE))
                self._began_at, call = time.monotonic(), self._queue.popleft()
            reply = self._call(*call)
            if os.getpid() != pid:
                os._exit(0)  # The call forked, and this is the child.

    def _say(self, reply: bytes) -> None:
        self._replies.write(reply)
        self._replies.flush()

    def _call(self, function: _Function, call: Frame) -> bytes:
        began = time.monotonic()
        try:
            loaded, (arguments, keywords) = function.loaded, _load(call.body)
            call.body.clear()
            began = time.monotonic()
            kind, body = Kind.RESULT, frames.pickled(loaded(*arguments, **keywords), "the result")
        except BaseException as error:
            kind, body = Kind.RAISED, _describe(error)
        with suppress(Exception):
            sys.stdout.flush()
        return frames.pack(kind, body, call.call, time.monotonic() - began)

    def _listen(self) -> None:
        try:
            self._receive()
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def _receive(self) -> None:
        inbox, function = bytearray(), _Function(b"")
        while not self._is_leaving:
            is_readable = select.select([self._input], [], [], frames.SLOW_SECONDS / 3 if self._queue else 1)[0]
            with self._turn:
                now = time.monotonic()
                if is_readable:
                    inbox += (data := os.read(self._input, 1 << 16))
                    self._active_at, self._is_leaving = now, not data
                for frame in frames.take(inbox):
                    if frame.kind == Kind.CALL:
                        self._queue.append((function, frame))
                    elif frame.kind == Kind.FUNCTION:
                        function = _Function(frame.body)
                    elif frame.kind == Kind.SETUP:
                        _settle_in(*pickle.loads(frame.body))
                    else:
                        self._is_leaving = True
                if self._began_at is None:
                    self._is_leaving |= now > self._active_at + _FORSAKEN_SECONDS
                elif self._queue and now > self._began_at + frames.SLOW_SECONDS:
                    self._say(b"".join(frames.pack(Kind.RETURNED, call=frame.call) for _, frame in self._queue))
                    self._queue.clear()
                self._turn.notify()


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    Worker().run()
    last_resort = threading.Timer(_EXIT_SECONDS, os._exit, [0])  # A call may have left a thread running.
    last_resort.daemon = True
    last_resort.start()
