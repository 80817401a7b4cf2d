"""Carries a task's output from a pipe to a file. A task that prints nothing costs no file."""

import errno
import os
import time
from contextlib import suppress

from dibs_agent.layout import DISK_RESERVE
from dibs_agent.shepherd.rights import OWN, Rights

_READ_BYTES = 1 << 16
_CHECK_EVERY_BYTES = 1 << 20


def open_for_append(path: str | bytes, flags: int, file_mode: int, folder_mode: int) -> int:
    # Without O_NONBLOCK, a named pipe or a terminal that nobody reads would hang the shepherd.
    flags |= os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    try:
        return os.open(path, flags, file_mode)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), folder_mode, exist_ok=True)
        return os.open(path, flags, file_mode)


class Output:
    def __init__(
        self, path: str, file: int | None = None, terminal: tuple[int, int] | None = None, rights: Rights = OWN
    ) -> None:
        """`file` is the user's own --output, and within their quota. Without it the output is kept at `path`."""
        self._rights = rights
        self.path, self._file, self._kept = path, file, file is None
        self.written = 0
        self.problem, self._unwritten = "", b""
        # The shepherd holds the writing end too, so the task's exit wakes it once and not twice.
        self.reader, self.writer = terminal or os.pipe()
        os.set_blocking(self.reader, False)
        self._next_check = _CHECK_EVERY_BYTES

    def pump(self) -> bool:
        """Returns whether there was anything to move."""
        try:
            data = os.read(self.reader, _READ_BYTES)
        except OSError:  # Nothing yet; or a terminal that has been hung up.
            return False
        if not self.problem:
            self._unwritten += data
            self._try_writing(give_up=len(self._unwritten) > _CHECK_EVERY_BYTES)
        return True

    def _try_writing(self, give_up: bool) -> None:
        """A little output waits in memory while the disk is full, so that this does not kill a quiet task."""
        try:
            with self._rights.for_files():
                self._write()
        except OSError as error:
            if give_up or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EAGAIN):
                self.problem = f"Its output could not be written to {self.path}: {error.strerror}."

    def _write(self) -> None:
        if self._file is None:
            self._file = open_for_append(self.path, os.O_TRUNC, 0o600, 0o700)
        while self._unwritten:
            count = os.write(self._file, self._unwritten)
            self.written += count
            self._unwritten = self._unwritten[count:]
        if self._kept and self.written >= self._next_check:
            self._next_check += _CHECK_EVERY_BYTES
            disk = os.fstatvfs(self._file)
            if disk.f_bavail * disk.f_frsize < DISK_RESERVE:
                self.problem = f"Its output filled the disk that holds {self.path}. Free space, or use --output."

    def close(self, durable: bool) -> None:
        # Bounded, since a process outside the task may have been handed the pipe.
        for _ in range(32):
            if not self.pump():
                break
        while self._unwritten and not self.problem:
            # The journal is on the kept output's disk, so the task's end would have to wait for room anyway.
            time.sleep(0.5 * self._kept)
            self._try_writing(give_up=not self._kept)
        os.close(self.reader)
        os.close(self.writer)
        if self._file is not None:
            if durable and self._kept:
                with suppress(OSError):
                    os.utime(self._file)  # Its age counts from the end of its task.
                    os.fdatasync(self._file)
            try:
                os.close(self._file)
            except OSError as error:  # NFS reports a full quota only now.
                self.problem = f"Its output could not be written to {self.path}: {error.strerror}."
