"""Who is next: by queue, down the tree, then by job priority, then by user."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heapreplace
from itertools import takewhile
from math import log
from typing import Any

import numpy as np

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line, place_of
from dibs_coordinator.core.model import Where
from dibs_coordinator.core.queues import Account, Holder, Queue

# A user with this many waiting could fill any part of the cluster that they were given.
_BACKLOG = 10
_FEWEST_USERS = 3
_MOST_COUNTED = 100
_DAY = 86400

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
        is_open = self._is_open
        if queue.children:
            below = [one for one in queue.children if one.children or (one.busy and (not is_open or is_open(one)))]
            return self._merge([(child, self.lines(child)) for child in below], self._rank_queue)
        policy, wanted = self._cluster.policy, self._wanted
        users = [(account, self._of_user(account)) for account in queue.busy if any(map(wanted, account.lines))]
        rank: Callable[[Account, Line], Rank] = self._rank_user
        if len(users) > 1 and len(queue.busy) >= _FEWEST_USERS and policy.short_first and policy.fair:
            rank = _ShortFirst(self._cluster, queue, self._in_trial).rank
        merged = self._merge(users, rank)
        return takewhile(lambda _: is_open(queue), merged) if is_open else merged

    def _of_user(self, account: Account) -> Stream:
        lines, wanted, passed, at = account.lines, self._wanted, self.passed, 0
        while at < len(lines):
            line = lines[at]
            if line in passed or not wanted(line):
                at += 1
                continue
            before = lines[at - 1].place if at else None
            yield line
            at = bisect_right(lines, before, key=place_of) if before else 0

    def _merge(self, streams: list[tuple[Any, Stream]], rank: Callable[[Any, Line], Rank]) -> Stream:
        return streams[0][1] if len(streams) == 1 else _merged(streams, rank)

    def _rank_queue(self, queue: Queue, line: Line) -> Rank:
        return -queue.spec.priority, self._standing(queue) / queue.spec.weight, line.heap[0]

    def _rank_user(self, account: Holder, line: Line) -> Rank:
        return line.place[0], self._standing(account), line.heap[0]


def _merged(streams: list[tuple[Any, Stream]], rank: Callable[[Any, Line], Rank]) -> Stream:
    heap = [
        (rank(holder, line), number, line)
        for number, (holder, stream) in enumerate(streams)
        if (line := next(stream, None))
    ]
    heapify(heap)
    while heap:
        _, number, first = heap[0]
        yield first
        holder, stream = streams[number]
        if line := next(stream, None):
            heapreplace(heap, (rank(holder, line), number, line))
        else:
            heappop(heap)


class _ShortFirst:
    """Within their equal part of the queue, users go shortest job first; beyond it, by standing.

    The part is less than each user with a backlog gets by standing alone, so a job's length, true or
    claimed, changes when its user is served but not how much.
    """

    def __init__(self, cluster: Cluster, queue: Queue, in_trial: bool) -> None:
        self._cluster, self._queue, self._in_trial = cluster, queue, in_trial
        queues = cluster.queues
        is_alone = not (queue.bounded or queue.deserved)
        backlogs = sum([account.starts >= _BACKLOG for account in queue.busy])
        self._part = (1 if is_alone else queues.share_of(queue, queues.totals)) / max(2, backlogs + 1)
        self._parts: dict[Where, float] = {}

    def rank(self, account: Account, line: Line) -> Rank:
        cluster, queues = self._cluster, self._cluster.queues
        held = queues.share_of(account, queues.totals) if self._in_trial else account.share
        past, part = account.past_at(cluster.now, queues.half_life), self._part_for(line.shape.where)
        # A job that is wider than the part still counts as within it, for a user who has had little.
        if held + line.width(queues.totals) > part and (held or past >= part or self._is_crowded()):
            return line.place[0], 1, held + past, line.heap[0]
        # One start tells how long a whole batch of like jobs will take, and it is often a moment.
        batch = 0.75 * log(min(_MOST_COUNTED, line.tasks // line.least) or 1)
        days_waited = (cluster.now - cluster.jobs[line.heap[0]].submitted_at) / _DAY
        length = cluster.lengths.log_seconds(account, line.ask)
        return line.place[0], 0, length - batch - days_waited + held + past, line.heap[0]

    def _part_for(self, where: Where) -> float:
        if where not in self._parts:
            usable, up = self._cluster.eligible.usable(where), self._cluster.eligible.up()
            self._parts[where] = self._part * np.count_nonzero(usable) / (np.count_nonzero(up) or 1)
        return self._parts[where]

    def _is_crowded(self) -> bool:
        """Whether the part is too small for anyone's job, so that only taking turns is fair."""
        totals = self._cluster.queues.totals
        return all(line.width(totals) > self._part for account in self._queue.busy for line in account.lines)
