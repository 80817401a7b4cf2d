"""A shepherd's record of each start, written before the spawn, and of each exit."""

import os
import time

from dibs_agent.frames import frame
from dibs_shared.link import TaskReport

_SEGMENT_BYTES = 64 << 10


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.segment, self.offset = 0, 0
        self._handle = self._open(0)

    def _open(self, segment: int) -> int:
        return os.open(f"{self._folder}/{segment}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def append(self, report: TaskReport) -> None:
        data = frame(report)
        while data:
            try:
                written = os.write(self._handle, data)
            except OSError:
                time.sleep(0.5)  # The disk is full. To go on unrecorded could run a task twice.
                continue
            data = data[written:]
            self.offset += written

    def rotate_if_full(self) -> None:
        """Called between tasks, so the agent can delete a segment whole once it is acknowledged."""
        if self.offset >= _SEGMENT_BYTES:
            try:
                handle = self._open(self.segment + 1)
            except OSError:
                return
            os.close(self._handle)
            self._handle, self.segment, self.offset = handle, self.segment + 1, 0

    def make_durable(self) -> None:
        os.fdatasync(self._handle)
