"""Within their equal part of a queue, users go shortest job first; beyond it, by standing.

The part is less than each user with a backlog gets by standing alone. So a job's length, true or claimed,
changes when its user is served but not how much. Guessed lengths only order jobs; reservations go by limits.
"""

from functools import cached_property, lru_cache
from math import log

import numpy as np

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.model import Ask, Where
from dibs_coordinator.core.queues import Account, Queue

# Two users are served as well by taking turns.
_FEWEST_USERS = 3
# A user with this many starts waiting could fill any part that they were given.
_BACKLOG = 10

_SHORTEST_SECONDS, _WITHOUT_LIMIT_SECONDS = 10, 86400
_NEWEST_TASK = 0.25  # Its weight in a user's mean.

# What comes off the logarithm of a job's length.
_PER_DAY_WAITED = 1.5
_FOR_FITTING_NOW = 3  # Keeping room for another job instead would leave it idle.
_PER_WIDTH_SQUARED = 20  # Of one that fits now: the wider, the more must drain if it misses this moment.
_PER_LOG_OF_BATCH, _LARGEST_BATCH = 0.75, 100  # Like jobs often all end in a moment, which one start will show.


def learn(cluster: Cluster, ask: Ask, seconds: float) -> None:
    """Most time limits are far too long, and each user errs by much the same factor each time."""
    past = cluster.queues.account(ask).past
    past.overasked += _NEWEST_TASK * (max(0, _log_of(ask.time) - log(max(seconds, _SHORTEST_SECONDS))) - past.overasked)


@lru_cache(maxsize=4096)
def _log_of(limit: float | None) -> float:
    return log(max(limit or _WITHOUT_LIMIT_SECONDS, _SHORTEST_SECONDS))


class ShortFirst:
    """For one queue in one round."""

    def __init__(self, cluster: Cluster, queue: Queue, in_trial: bool) -> None:
        self._cluster, self._queue, self._in_trial = cluster, queue, in_trial
        queues, self._backlogged = cluster.queues, dict.fromkeys(filter(self._has_backlog, queue.busy))
        self._whole = queues.share_of(queue, queues.totals) if queue.bounded or queue.deserved else 1
        self._part = self._whole / max(2, len(self._backlogged) + 1)
        self._reach: dict[Where, float] = {}
        self._fitted: set[Line] = set()

    @staticmethod
    def applies(cluster: Cluster, queue: Queue) -> bool:
        """Not where there is room for all that waits."""
        if len(queue.busy) < _FEWEST_USERS or not (cluster.policy.short_first and cluster.policy.fair):
            return False
        totals, held = cluster.queues.totals, cluster.queues.root.held
        return queue.bounded or any(need > totals.get(name, 0) - held[name] for name, need in queue.waiting.items())

    def _has_backlog(self, account: Account) -> bool:
        if account.starts >= _BACKLOG:
            return True
        first = self._cluster.jobs[account.lines[0].heap[0]]
        return first.at_once > 0 and first.unfinished >= _BACKLOG

    def rank(self, account: Account, line: Line) -> tuple[float, ...]:
        cluster, queues, head = self._cluster, self._cluster.queues, line.heap[0]
        held = queues.share_of(account, queues.totals) if self._in_trial else account.share
        past, reach = account.past_at(cluster.now, queues.half_life), self._reach_of(line.shape.where)
        # A job that is wider than the part still counts as within it, unless its user has had their share.
        if held + (width := line.width(queues.totals)) > reach * self._part and (
            held or past > self._fair_past(account, past, reach) or self._is_crowded
        ):
            return line.place[0], 1, held + past, head
        length = _log_of(line.ask.time) - account.past.overasked
        length -= _PER_DAY_WAITED * (cluster.now - cluster.jobs[head].submitted_at) / 86400
        if self._fits_now(line):
            length -= _FOR_FITTING_NOW + _PER_WIDTH_SQUARED * width * width
            self._fitted.add(line)
        if line.tasks > line.least:
            length -= _PER_LOG_OF_BATCH * log(min(_LARGEST_BATCH, line.tasks // line.least))
        return line.place[0], 0, length + held + past, head

    def _fair_past(self, account: Account, past: float, reach: float) -> float:
        """The most past use that is no more than the user's share: that of the others with backlogs, if several."""
        others = len(self._backlogged) - (account in self._backlogged)
        if others < 2:
            return reach * self._whole / 2
        return (self._past_of_backlogged - past * (account in self._backlogged)) / others

    @cached_property
    def _past_of_backlogged(self) -> float:
        return sum(account.past_at(self._cluster.now, self._cluster.queues.half_life) for account in self._backlogged)

    def has_lost_its_room(self, line: Line) -> bool:
        """Since it was ranked, so that it must be ranked again."""
        if line not in self._fitted:
            return False
        self._fitted.remove(line)
        return not self._fits_now(line)

    def _fits_now(self, line: Line) -> bool:
        """In what all the nodes have free together."""
        totals, held = self._cluster.queues.totals, self._cluster.queues.root.held
        for name, amount in line.shape.amounts:  # noqa: SIM110  # Twice as quick as all().
            if line.least * amount > totals.get(name, 0) - held[name]:
                return False
        return True

    def _reach_of(self, where: Where) -> float:
        """Users who compete for a few of the nodes have an equal part of those."""
        if where not in self._reach:
            eligible = self._cluster.eligible
            self._reach[where] = np.count_nonzero(eligible.usable(where)) / (np.count_nonzero(eligible.up()) or 1)
        return self._reach[where]

    @cached_property
    def _is_crowded(self) -> bool:
        """Whether the part is too small for anyone's job, so that only taking turns is fair."""
        totals = self._cluster.queues.totals
        return all(
            line.width(totals) > self._part * self._reach_of(line.shape.where)
            for account in self._queue.busy
            for line in account.lines
        )
