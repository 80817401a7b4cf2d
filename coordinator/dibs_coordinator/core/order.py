"""Who is next: by queue, down the tree, then by job priority, then by user."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heapreplace
from itertools import takewhile

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line, place_of
from dibs_coordinator.core.queues import Account, Queue
from dibs_coordinator.core.short_first import ShortFirst

Rank = tuple[float, ...]
Stream = Iterator[Line]


class Order:
    """A line comes up again, wherever its new share and its new first job put it, until it is in `passed`."""

    def __init__(
        self,
        cluster: Cluster,
        wanted: Callable[[Line], bool],
        is_open: Callable[[Queue], bool] | None = None,
        in_trial: bool = False,
    ) -> None:
        self._cluster, self._wanted, self._is_open, self._in_trial = cluster, wanted, is_open, in_trial
        self._standing = cluster.standing_in_trial if in_trial else cluster.standing
        self.passed: set[Line] = set()

    def lines(self, queue: Queue) -> Stream:
        is_open, wanted = self._is_open, self._wanted
        if queue.children:
            below = [one for one in queue.children if one.children or (one.busy and (not is_open or is_open(one)))]
            return self.lines(below[0]) if len(below) == 1 else self._of_queues(below)
        users = []
        for account in queue.busy:
            for line in account.lines:
                if wanted(line):
                    users.append((account, self._of_user(account, line)))
                    break
        if not users:
            return iter(())
        if len(users) == 1:
            merged = users[0][1]
        elif ShortFirst.applies(self._cluster, queue):
            rule = ShortFirst(self._cluster, queue, self._in_trial)
            merged = _merged(users, rule.rank, rule.has_lost_its_room)
        else:
            merged = _merged(users, self._rank_user)
        return takewhile(lambda _: is_open(queue), merged) if is_open else merged

    def _of_user(self, account: Account, first: Line) -> Stream:
        lines, wanted, passed = account.lines, self._wanted, self.passed
        at = lines.index(first)
        while at < len(lines):
            line = lines[at]
            if line in passed or not wanted(line):
                at += 1
                continue
            before = lines[at - 1].place if at else None
            yield line
            at = bisect_right(lines, before, key=place_of) if before else 0

    def _of_queues(self, queues: list[Queue]) -> Stream:
        """A queue's users are ranked only once it has come to the front, which in most rounds few do."""
        heap: list[tuple[Rank, int, Line | None]]
        heap, streams = sorted((self._rank_queue(queue, 0), number, None) for number, queue in enumerate(queues)), {}
        while heap:
            _, number, line = heap[0]
            if line:
                yield line
            else:
                streams[number] = self.lines(queues[number])
            if line := next(streams[number], None):
                heapreplace(heap, (self._rank_queue(queues[number], line.heap[0]), number, line))
            else:
                heappop(heap)

    def _rank_queue(self, queue: Queue, head: int) -> Rank:
        return -queue.spec.priority, self._standing(queue) / queue.spec.weight, head

    def _rank_user(self, account: Account, line: Line) -> Rank:
        return line.place[0], self._standing(account), line.heap[0]


def _merged(
    streams: list[tuple[Account, Stream]],
    rank: Callable[[Account, Line], Rank],
    is_stale: Callable[[Line], bool] | None = None,
) -> Stream:
    heap = [
        (rank(holder, line), number, line)
        for number, (holder, stream) in enumerate(streams)
        if (line := next(stream, None))
    ]
    heapify(heap)
    while heap:
        _, number, first = heap[0]
        holder, stream = streams[number]
        if is_stale and is_stale(first):
            line = first
        else:
            yield first
            line = next(stream, None)
        if line:
            heapreplace(heap, (rank(holder, line), number, line))
        else:
            heappop(heap)
