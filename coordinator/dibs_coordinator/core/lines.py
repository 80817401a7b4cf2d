"""Who is next. Jobs that could start, and ask for the same, wait in one line in the order submitted."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from dibs_coordinator.core.model import Ask, Shape
from dibs_coordinator.core.queues import Account, Holder, Queue, Queues

_place = attrgetter("place")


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

    @property
    def head(self) -> int:
        return self.heap[0]


class Lines:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self.by_key: dict[tuple[Ask, Together | None], Line] = {}
        self.by_job: dict[int, Line] = {}
        self.priorities: Counter[tuple[Queue, int]] = Counter()
        self.millicpus: Counter[int] = Counter()
        self.shapes: Counter[Shape] = Counter()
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
            del lines[bisect_left(lines, line.place, key=_place)]
        if line.heap:
            line.place = -line.ask.priority, line.heap[0]
            insort(lines, line, key=_place)
            return
        del self.by_key[line.ask, line.gang]
        self._tally(line, -1)
        if not lines:
            del line.queue.busy[line.account]

    def _tally(self, line: Line, change: int) -> None:
        self.best_effort += change * line.shape.best_effort
        bump(self.shapes, line.shape, change)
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
    counter[key] += change
    if not counter[key]:
        del counter[key]


class Order:
    """Lines in the order that they are served: by queue, down the tree, then by job priority, then by user.

    A line comes up again, wherever its new share and its new first job put it, until it is in `passed`.
    """

    def __init__(
        self,
        standing: Callable[[Holder], float],
        wanted: Callable[[Line], bool],
        is_open: Callable[[Queue], bool] = bool,
    ) -> None:
        self._standing, self._wanted, self._is_open = standing, wanted, is_open
        self.passed: set[Line] = set()

    def lines(self, queue: Queue) -> Iterator[Line]:
        if not queue.children:
            merged = self._merge([(account, self._of_user(account)) for account in queue.busy])
            return takewhile(lambda _: self._is_open(queue), merged)
        return self._merge(
            [
                (child, self.lines(child))
                for child in queue.children
                if child.children or (child.busy and self._is_open(child))
            ]
        )

    def _of_user(self, account: Account) -> Iterator[Line]:
        lines, wanted, passed, at = account.lines, self._wanted, self.passed, 0
        while at < len(lines):
            line = lines[at]
            if line in passed or not wanted(line):
                at += 1
                continue
            before = lines[at - 1].place if at else None
            yield line
            at = bisect_right(lines, before, key=_place) if before else 0

    def _merge(self, streams: list[tuple[Holder, Iterator[Line]]]) -> Iterator[Line]:
        if len(streams) == 1:
            yield from streams[0][1]
            return
        rank = self._rank
        heap = [
            (*rank(holder, line), number, line)
            for number, (holder, stream) in enumerate(streams)
            if (line := next(stream, None))
        ]
        heapify(heap)
        while heap:
            number = heap[0][3]
            yield heap[0][4]
            holder, stream = streams[number]
            if line := next(stream, None):
                heapreplace(heap, (*rank(holder, line), number, line))
            else:
                heappop(heap)

    def _rank(self, holder: Holder, line: Line) -> tuple[int, float, int]:
        if isinstance(holder, Queue):
            return -holder.spec.priority, self._standing(holder) / holder.spec.weight, line.heap[0]
        return line.place[0], self._standing(holder), line.heap[0]
