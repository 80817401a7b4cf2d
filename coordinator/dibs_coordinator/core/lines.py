"""Jobs that could start, and ask for the same, wait in one line in the order submitted."""

from bisect import bisect_left, insort
from collections import Counter
from heapq import heappop, heappush
from operator import attrgetter
from typing import NamedTuple

from dibs_coordinator.core.model import Ask
from dibs_coordinator.core.queues import Account, Queue, Queues

place_of = attrgetter("place")


class Together(NamedTuple):
    """What a gang needs at once."""

    least: int
    per_node: int = 0
    within: str | None = None
    joins: int = 0  # The running gang that these tasks are extra ranks of.


class Line:
    def __init__(self, ask: Ask, gang: Together | None, account: Account, since: float) -> None:
        self.ask, self.shape, self.gang, self.least = ask, ask.shape, gang, gang.least if gang else 1
        self.account, self.queue = account, account.queue
        self.since = since  # Its wait counts from its last start, so a long backlog does not age as one.
        self.members: dict[int, int] = {}  # Each job's waiting tasks.
        self.tasks = 0
        self.heap: list[int] = []  # May hold jobs that have left, but never at the top.
        self.place = (0, 0)  # Among its user's lines.
        self.pool = (-1, 0)  # A version of the nodes, and `Targets.pool_of` then.
        self.no_room_in = -1  # The last epoch in which it found none.
        self._width: tuple[object, float] = None, 0

    @property
    def head(self) -> int:
        return self.heap[0]

    @property
    def is_due(self) -> bool:
        """Whether one start leaves its queue within what it is due."""
        return not self.queue.deserved or self.queue.within_deserved(self.shape.amounts)[0] >= self.least

    @property
    def is_oversize(self) -> bool:
        """Bigger, all by itself, than what its queue is due."""
        deserved, amounts = self.queue.deserved, self.queue.counted(self.shape.amounts)
        return any(self.least * amount > deserved.get(name, 1 << 62) + 0.5 for name, amount in amounts)

    def width(self, totals: dict[str, int]) -> float:
        """The dominant share of the cluster that one start takes."""
        if self._width[0] is not totals:
            shares = [amount / (totals.get(resource) or 1) for resource, amount in self.shape.amounts]
            self._width = totals, self.least * max(shares, default=0)
        return self._width[1]


class Lines:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self.by_key: dict[tuple[Ask, Together | None], Line] = {}
        self.by_job: dict[int, Line] = {}
        self.priorities: Counter[tuple[Queue, int]] = Counter()
        self.millicpus: Counter[int] = Counter()
        self.best_effort = 0
        self._none_before = float("inf")

    def put(self, job: int, ask: Ask, gang: Together | None, tasks: int, since: float) -> None:
        line = self.by_job.get(job)
        if line is None or (line.ask is not ask and line.ask != ask) or line.gang != gang:
            self.discard(job)
            line = self.by_job[job] = self.by_key.get((ask, gang)) or self._open(ask, gang, since)
            heappush(line.heap, job)
            if line.heap[0] == job:
                self._move(line)
        self._count(line, tasks - line.members.get(job, 0))
        line.members[job] = tasks

    def discard(self, job: int) -> None:
        if line := self.by_job.pop(job, None):
            self._count(line, -line.members.pop(job))
            if line.heap[0] == job:
                while line.heap and line.heap[0] not in line.members:
                    heappop(line.heap)
                self._move(line)

    def _count(self, line: Line, tasks: int) -> None:
        line.account.starts += (line.tasks + tasks) // line.least - line.tasks // line.least
        line.tasks += tasks
        if not line.shape.best_effort:
            waiting = line.queue.waiting
            for resource, amount in line.shape.amounts:
                waiting[resource] += tasks * amount

    def _open(self, ask: Ask, gang: Together | None, since: float) -> Line:
        line = self.by_key[ask, gang] = Line(ask, gang, self._queues.account(ask), since)
        line.queue.busy[line.account] = None
        self._none_before = min(self._none_before, since)
        self._tally(line, 1)
        return line

    def _move(self, line: Line) -> None:
        lines = line.account.lines
        if line.place[1]:
            del lines[bisect_left(lines, line.place, key=place_of)]
        if line.heap:
            line.place = -line.ask.priority, line.heap[0]
            insort(lines, line, key=place_of)
            return
        del self.by_key[line.ask, line.gang]
        self._tally(line, -1)
        if not lines:
            del line.queue.busy[line.account]

    def _tally(self, line: Line, change: int) -> None:
        self.best_effort += change * line.shape.best_effort
        bump(self.millicpus, line.shape.least_millicpus, change)
        if not line.shape.best_effort:
            bump(self.priorities, (line.queue, line.ask.priority), change)

    def waiting_since(self, moment: float) -> list[Line]:
        """Those that have waited since then or longer, the longest first."""
        if moment < self._none_before:
            return []
        self._none_before = min((line.since for line in self.by_key.values()), default=float("inf"))
        lines = [line for line in self.by_key.values() if line.since <= moment]
        return sorted(lines, key=attrgetter("since", "head"))


def bump(counter: Counter, key: object, change: int) -> None:  # type: ignore[type-arg]
    if count := counter.get(key, 0) + change:
        counter[key] = count
    else:
        counter.pop(key)
