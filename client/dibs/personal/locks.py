"""Locks that tell who holds them. The kernel drops them with their process, so a pid is never stale."""

import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FLOCK = "hhqqi"


def take(path: str) -> bool:
    """Held until this process ends, or replaces itself."""
    handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(handle)
        return False
    return True


@contextmanager
def held(path: str) -> Iterator[None]:
    """Waits for its turn."""
    with open(path, "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield


def holder(path: str) -> int | None:
    """The pid; 0 for one in another pid namespace. Never ask about your own lock: that frees it."""
    try:
        with open(path, "rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0) + bytes(4))
    except (FileNotFoundError, NotADirectoryError):
        return None
    kind, _, _, _, pid = struct.unpack_from(_FLOCK, answer)
    return None if kind == fcntl.F_UNLCK else int(pid)


def keep_from_cleaning(folder: str) -> None:
    """systemd-tmpfiles deletes old files in /var/tmp, except in a folder that is locked."""
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)


def keep_records_from_cleaning(folder: str) -> None:
    """Nor does it delete a file that has the sticky bit, which lasts while the cluster is down."""
    for path in (*Path(folder).glob("*"), *Path(folder).glob("*/identity.json")):
        with suppress(FileNotFoundError):
            if path.is_file():
                path.chmod(path.stat().st_mode | stat.S_ISVTX)
