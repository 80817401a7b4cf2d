"""What every back end does. The agent makes, limits and removes a cell; the shepherd works inside it."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar

from msgspec import Struct

from dibs_shared.link import Limits


class Cell(Struct, tag=True, dict=True):
    name: str

    kernel_limits_memory: ClassVar[bool]

    @property
    def enforcement(self) -> str:
        raise NotImplementedError

    def create(self) -> None:
        pass

    def limit(self, shepherd: int, limits: Limits, cpus: tuple[int, ...], before: Limits | None) -> None:
        """`before` is what was last set, if that is known."""
        raise NotImplementedError

    def strays(self) -> list[int]:
        """The task's processes, found without the shepherd's help."""
        raise NotImplementedError

    def remove(self) -> None:
        pass

    def move_in(self) -> None:
        """The shepherd's first call."""

    def enter(self) -> None:
        """Until `leave`, what the shepherd spawns is confined."""

    def leave(self) -> None:
        pass

    def memory_kills(self) -> int:
        return 0

    def memory_used(self, shepherd: int) -> int:
        """Leaves out file cache that the kernel can drop."""
        raise NotImplementedError

    def holds_files_in_memory(self) -> bool:
        """Files that a task left in /dev/shm would count against the next one."""
        return False


def descendants(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with suppress(OSError):
                    found += map(int, read(f"/proc/{parent}/task/{thread}/children").split())
    return found[1:]


def addressees(shepherd: int, to: str) -> list[int]:
    """All of a task's processes, its command alone, or those of one name."""
    pids = descendants(shepherd)
    if to in ("all", "command"):
        return pids if to == "all" else pids[:1]  # The kernel lists the oldest child first.
    named = []
    for pid in pids:
        with suppress(OSError):
            named += [pid] if read(f"/proc/{pid}/comm") == f"{to}\n".encode() else []
    return named


def set_affinity(shepherd: int, cpus: tuple[int, ...]) -> None:
    os.sched_setaffinity(shepherd, cpus)
    for pid in descendants(shepherd):
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError):
                    os.sched_setaffinity(int(thread), cpus)


def send_signal(pids: Iterable[int], number: int = signal.SIGKILL) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def write(path: str, value: object) -> None:
    handle = os.open(path, os.O_WRONLY)
    try:
        os.write(handle, str(value).encode())
    finally:
        os.close(handle)


def counters(text: bytes, *names: bytes) -> int:
    """The sum of the named figures in a file of `name value` lines."""
    words = text.split()
    return sum(int(words[words.index(name) + 1]) for name in names if name in words)
