"""The agent's side of a shepherd's journal: read it, and delete what the coordinator has committed."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, msgpack

from dibs_agent.frames import take_frames
from dibs_shared.link import Ended, Started, TaskReport

_decode = msgpack.Decoder(TaskReport).decode


class JournalReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.intact = True
        self.rewind()

    def _segments(self) -> list[int]:
        return sorted(int(name) for name in os.listdir(self._folder) if name.isdecimal())

    def rewind(self) -> None:
        """Back to the oldest report that is kept. Sending one twice does no harm."""
        self.segment = self._oldest = min(self._segments(), default=0)
        self._offset = 0
        self.running: Started | None = None

    def end(self) -> tuple[int, int]:
        last = max(self._segments(), default=0)
        path = self._folder / str(last)
        return last, path.stat().st_size if path.exists() else 0

    def read(self, segment: int, offset: int) -> list[TaskReport]:
        """The reports from the last read up to that point."""
        reports: list[TaskReport] = []
        while self.segment < segment:
            self._read_segment(reports, None)
            self.segment, self._offset = self.segment + 1, 0
        if self.segment == segment and self._offset < offset:
            self._read_segment(reports, offset)
        for report in reversed(reports):
            if isinstance(report, Started | Ended):
                self.running = report if isinstance(report, Started) else None
                break
        return reports

    def _read_segment(self, reports: list[TaskReport], stop: int | None) -> None:
        try:
            with open(f"{self._folder}/{self.segment}", "rb", buffering=0) as file:
                file.seek(self._offset)
                buffer = bytearray(file.read(-1 if stop is None else stop - self._offset))
            size = len(buffer)
            for body in take_frames(buffer):
                reports.append(_decode(body))
        except (OSError, DecodeError, UnicodeError):
            self.intact = False
            self._offset = stop or 0
            return
        self._offset += size - len(buffer)
        # Only the very last record can be cut short by a death; anywhere else it is damage.
        if buffer and (stop is None or len(buffer) < 4 or int.from_bytes(buffer[:4]) > 1 << 16):
            self.intact = False

    def forget_before(self, segment: int) -> None:
        for old in range(self._oldest, segment if self.intact else 0):  # Damage is evidence of doubt.
            with suppress(FileNotFoundError):
                os.unlink(f"{self._folder}/{old}")
        self._oldest = max(self._oldest, segment)
