"""Runs a step's tasks on one node. srun does that for its own node, and starts this module on the others."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple

# What a task has from its node, and not from srun.
_OF_THE_NODE = ("DIBS_NODE", "DIBS_STOP_FILE", "CUDA_VISIBLE_DEVICES")
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)


class Task(NamedTuple):
    rank: int
    variables: dict[str, str]
    cards: list[int] | None  # Among the job's on this node; None for all.
    stdin: str | None  # None for that of srun.
    stdout: str | None
    stderr: str | None


class Plan(NamedTuple):
    command: list[str]
    cwd: str
    environment: dict[str, str]
    tasks: list[Task]
    to_empty: list[str]
    label_width: int  # 0 for no labels.
    has_one_reader: bool  # Only the first task takes srun's input, so it can read that itself.
    kills_on_failure: bool


def empty(paths: list[str]) -> None:
    for path in paths:
        os.close(_open(path, os.O_TRUNC))


def _open(path: str, flags: int = 0) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | flags, 0o666)


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


class Tasks:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._status = plan, 0
        self._processes: list[subprocess.Popen[bytes]] = []
        self._labellers: list[threading.Thread] = []
        # Outside the terminal's group, reading it would stop the task.
        self._has_groups = not (plan.has_one_reader and os.isatty(0))
        empty(plan.to_empty)
        self._started = [(task, self._start(task)) for task in plan.tasks]

    def _start(self, task: Task) -> subprocess.Popen[bytes] | None:
        plan, own = self._plan, os.environ
        environment = plan.environment | {name: own[name] for name in _OF_THE_NODE if name in own} | task.variables
        if "/scratch/" in own.get("TMPDIR", ""):
            environment["TMPDIR"] = own["TMPDIR"]
        if task.cards is not None:
            cards = own["CUDA_VISIBLE_DEVICES"].split(",")
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(cards[card] for card in task.cards)
        stdout = _open(task.stdout) if task.stdout else 1
        stderr = _open(task.stderr) if task.stderr else 2
        try:
            process = subprocess.Popen(
                plan.command,
                cwd=plan.cwd,
                env=environment,
                stdin=os.open(task.stdin, os.O_RDONLY)
                if task.stdin
                else None
                if plan.has_one_reader
                else subprocess.PIPE,
                stdout=subprocess.PIPE if plan.label_width else stdout,
                stderr=subprocess.PIPE if plan.label_width else stderr,
                process_group=0 if self._has_groups else None,
            )
        except OSError as error:
            os.write(stderr, os.fsencode(f"srun: error: {error.filename}: {error.strerror}\n"))
            self._status = max(self._status, error.errno or 1)  # As Slurm has it.
            return None
        self._processes.append(process)
        for pipe, handle in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe:
                self._label(pipe, handle, b"%*d: " % (plan.label_width, task.rank))
        return process

    def _label(self, pipe: IO[bytes], handle: int, label: bytes) -> None:
        def copy() -> None:
            with pipe, suppress(BrokenPipeError), open(handle, "wb", closefd=False) as file:
                for line in pipe:
                    file.write(label + line + b"\n" * (not line.endswith(b"\n")))
                    file.flush()

        self._labellers.append(in_background(copy))

    def feed(self, data: bytes) -> None:
        """Empty data ends their input."""
        for process in self._processes:
            if process.stdin and not process.stdin.closed:
                with suppress(BrokenPipeError):
                    process.stdin.write(data)
                    process.stdin.flush() if data else process.stdin.close()

    def send_signal(self, number: int) -> None:
        if not self._has_groups and number in _FROM_THE_TERMINAL:
            return  # They got it when srun did.
        for process in self._processes:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number) if self._has_groups else process.send_signal(number)

    def wait(self) -> int:
        """The highest of their statuses."""
        statuses = [self._status]

        def watch(task: Task, process: subprocess.Popen[bytes]) -> threading.Thread:
            return in_background(lambda: statuses.append(self._await(task, process)))

        if self._status and self._plan.kills_on_failure:
            self.send_signal(signal.SIGKILL)
        for thread in [watch(task, process) for task, process in self._started if process]:
            thread.join()
        self.send_signal(signal.SIGKILL)  # What they have left behind.
        for thread in self._labellers:
            thread.join()
        return max(statuses)

    def _await(self, task: Task, process: subprocess.Popen[bytes]) -> int:
        if status := process.wait():
            how = f"Exited with exit code {status}" if status > 0 else signal.strsignal(-status)
            with suppress(OSError):
                os.write(2, f"srun: error: {os.environ['DIBS_NODE']}: task {task.rank}: {how}\n".encode())
            if self._plan.kills_on_failure:
                self.send_signal(signal.SIGKILL)
        return status if status >= 0 else 128 - status


def _serve() -> int:
    """Its input is pickles from srun: the plan, then bytes for the tasks' input, and signals' numbers."""
    from queue import SimpleQueue

    # Not through sys.stdin, whose lock a thread would still hold when Python exits.
    orders, pieces = open(0, "rb", closefd=False), SimpleQueue[bytes]()  # noqa: SIM115
    tasks = Tasks(pickle.load(orders))

    def obey() -> None:
        with suppress(EOFError):
            while True:
                order = pickle.load(orders)
                tasks.send_signal(order) if isinstance(order, int) else pieces.put(order)

    def feed() -> None:
        while data := pieces.get():
            tasks.feed(data)
        tasks.feed(b"")

    in_background(obey)
    in_background(feed)
    return tasks.wait()


if __name__ == "__main__":
    try:
        os._exit(_serve())
    except OSError as error:
        sys.exit(f"srun: error: {error.filename}: {error.strerror}.")
