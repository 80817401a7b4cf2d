"""Who is next. Jobs that could start wait in one line per user and shape, in the order submitted."""

from heapq import heappop, heappush

import numpy as np

from dibs_coordinator.core.model import Job, Shape

NOBODY = np.iinfo(np.int64).max


class Line:
    __slots__ = ("heap", "members", "row", "shape", "user")

    def __init__(self, user: str, shape: Shape, row: int) -> None:
        self.user, self.shape, self.row = user, shape, row
        self.members: set[int] = set()
        self.heap: list[int] = []  # May hold jobs that have left, but never at the top.

    @property
    def head(self) -> int:
        return self.heap[0]


class Lines:
    """The lines' heads and shapes are columns too, so many shapes cost little more than one."""

    def __init__(self) -> None:
        self.by_key: dict[tuple[str, Shape], Line] = {}
        self._by_row: list[Line] = []
        self._table = np.zeros((4, 16), np.int64)
        self._heads, self._millicpus, self._mem, self._refused_at = self._table
        self._room_version = 1

    def add(self, job: Job) -> None:
        line = self.by_key.get((job.user, job.shape)) or self._open(job)
        if job.id not in line.members:
            line.members.add(job.id)
            heappush(line.heap, job.id)
            if line.head == job.id:
                self._heads[line.row] = job.id

    def discard(self, job: Job) -> None:
        line = self.by_key.get((job.user, job.shape))
        if line is None or job.id not in line.members:
            return
        line.members.remove(job.id)
        if not line.members:
            self._close(line)
        elif line.head == job.id:
            while line.head not in line.members:
                heappop(line.heap)
            self._heads[line.row] = line.head

    def refuse(self, line: Line) -> None:
        """No node takes this line's shape, so skip it until there is more room."""
        self._refused_at[line.row] = self._room_version

    def room_grew(self) -> None:
        self._room_version += 1

    def first_unrefused(self, room: Shape) -> Line | None:
        heads = self._heads_within(room)
        heads[self._refused_at[: len(heads)] == self._room_version] = NOBODY
        row = heads.argmin()
        return None if heads[row] == NOBODY else self._by_row[row]

    def first_rival(self, room: Shape, own: Line | None) -> int:
        """The earliest job of any other line that fits in the room."""
        if len(self._by_row) == (own is not None):
            return NOBODY
        heads = self._heads_within(room)
        if own:
            heads[own.row] = NOBODY
        return int(heads.min())

    def _heads_within(self, room: Shape) -> np.typing.NDArray[np.int64]:
        count = len(self._by_row)
        fits = (self._millicpus[:count] <= room.millicpus) & (self._mem[:count] <= room.mem)
        return np.where(fits, self._heads[:count], NOBODY)

    def _open(self, job: Job) -> Line:
        line = self.by_key[job.user, job.shape] = Line(job.user, job.shape, len(self._by_row))
        self._by_row.append(line)
        if line.row == self._table.shape[1]:
            self._table = np.hstack([self._table, self._table])
            self._heads, self._millicpus, self._mem, self._refused_at = self._table
        self._table[:, line.row] = job.id, *job.shape, 0
        return line

    def _close(self, line: Line) -> None:
        del self.by_key[line.user, line.shape]
        last = self._by_row.pop()
        if last is not line:
            self._table[:, line.row] = self._table[:, last.row]
            last.row = line.row
            self._by_row[line.row] = last
