"""Stays with a job: its input, its output, its terminal, and its exit status."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import FrameType

from dibs.cli.main import complain
from dibs.client import Client, Job
from dibs_shared.api import State
from dibs_shared.errors import DibsError, Unreachable
from dibs_shared.spec import JobSpec

_EXPLAIN_WAIT_AFTER_SECONDS = 1.0


def window() -> tuple[int, int]:
    for handle in (1, 0, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(handle)
            return rows or 24, columns or 80
    return 24, 80


def attend(client: Client, spec: JobSpec, submit: Callable[[JobSpec], Job]) -> int:
    """Returns the status to exit with."""
    spec.split_stderr = not spec.window
    spec.takes_input = bool(spec.window) or (spec.is_single and _has_input())
    interruption = _Interruption()
    job = interruption.job = submit(spec)
    if interruption.number:
        job.cancel()
    if sys.stderr.isatty():
        threading.Thread(target=_explain_wait, args=(job,), daemon=True).start()
    try:
        with _terminal(client, job) if spec.window and os.isatty(0) else nullcontext():
            if spec.takes_input:
                threading.Thread(target=_send_input, args=(client, job), daemon=True).start()
            for chunk in () if spec.output else client.output(job, follow=True):
                stream = sys.stderr.buffer if chunk.stderr else sys.stdout.buffer
                stream.write(chunk.data)
                stream.flush()
        ended = job.wait()
    except Unreachable as error:
        raise Unreachable(f"{error} Job {job.id} is kept: do not submit it again; see `dibs show {job.id}`.") from None
    except OSError as error:
        job.cancel()
        if not isinstance(error, BrokenPipeError):
            raise
        os._exit(128 + signal.SIGPIPE)

    if ended.state is State.CANCELLED:
        complain(f"Job {job.id} was cancelled.")
        return 128 + (interruption.number or signal.SIGTERM)
    if ended.state is State.FAILED and (ended.reason != "exit" or not spec.is_single):
        complain(f"Job {job.id} failed ({ended.reason}). {ended.message}")
    return 0 if ended.state is State.SUCCEEDED else ended.exit_code or 1


@contextmanager
def _terminal(client: Client, job: Job) -> Iterator[None]:
    """Once the job runs every key is its own, Ctrl-C too. Until then Ctrl-C cancels it."""
    import termios
    import tty

    def resize(*_: object) -> None:
        threading.Thread(target=client.resize, args=(job, *window()), daemon=True).start()

    client.resize(job, *window())  # It returns when the task has started.
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    signal.signal(signal.SIGWINCH, resize)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


class _Interruption:
    """The first signal cancels the job, whose last output still arrives. The second leaves at once."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.number = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.number:
            os._exit(128 + number)
        self.number = number
        if self.job:
            self.job.cancel()


def _has_input() -> bool:
    return sys.stdin is not None and not os.path.samestat(os.fstat(0), os.stat(os.devnull))


def _send_input(client: Client, job: Job) -> None:
    # With this blocked, reading the terminal from the background fails instead of stopping the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN, signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    offset = 0
    with suppress(DibsError):
        while True:
            try:
                data = os.read(0, 1 << 20)
            except OSError as error:
                if isinstance(error, BlockingIOError) or os.isatty(0):
                    time.sleep(0.1)
                    continue
                data = b""
            if not client.send_input(job, offset, data) or not data:
                return
            offset += len(data)


def _explain_wait(job: Job) -> None:
    time.sleep(_EXPLAIN_WAIT_AFTER_SECONDS)
    with suppress(DibsError):
        if (shown := job.show()).state in (State.PENDING, State.HELD):
            os.write(2, f"dibs: Job {job.id} is waiting. {shown.message}\n".encode())
