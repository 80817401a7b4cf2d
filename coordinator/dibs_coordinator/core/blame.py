"""Tells a node that cannot start tasks from a job that cannot be started. docs/admin.md has the rule."""

from collections import Counter, defaultdict
from typing import NamedTuple

from dibs_coordinator.core.model import Job

FAILURES_IN_A_ROW = 5
_USERS_IN_A_ROW = 3
# One user's failures do not count against a node that has started another's task this lately.
_VOUCHED_SECONDS = 600
_MAX_REMEMBERED = 10_000
Launch = tuple[str, int]  # A user, and `Job.launch`.


class Verdict(NamedTuple):
    reason: str | None  # Why to drain the node; None takes that back.
    is_hearsay: bool = False  # It rests on one user's failures, which may be that user's mistake.


class _Streak:
    def __init__(self, now: float) -> None:
        self.began_at, self.own_faults = now, 0
        self.launches: Counter[Launch] = Counter()


class Blame:
    def __init__(self) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._streaks: dict[str, _Streak] = {}
        self._started_at: dict[Launch, float] = {}
        self._last_starts: defaultdict[str, dict[str, float]] = defaultdict(dict)  # By node and user.
        self._failed_on: dict[Launch, str | None] = {}  # Since it last started. None for several nodes.
        self._presumed: dict[Launch, str] = {}  # Drained while the launch had not been tried elsewhere again.

    def started(self, job: Job, node: str, now: float) -> None:
        launch = job.ask.user, job.launch
        if len(self._started_at) > _MAX_REMEMBERED:
            self._started_at.clear()
        self._started_at[launch] = self._last_starts[node][job.ask.user] = now
        self._streaks.pop(node, None)
        if self._failed_on:
            self._failed_on.pop(launch, None)
            self._presumed.pop(launch, None)

    def could_not_try(self, node: str, message: str, now: float) -> None:
        streak = self._streaks.setdefault(node, _Streak(now))
        streak.own_faults += 1
        if streak.own_faults >= FAILURES_IN_A_ROW:
            self._condemn(node, f"{streak.own_faults} starts in a row failed. {message}")

    def failed(self, job: Job, node: str, message: str, runs_elsewhere: bool, now: float) -> None:
        launch, streak = (job.ask.user, job.launch), self._streaks.setdefault(node, _Streak(now))
        for remembered in (self._failed_on, streak.launches):
            if len(remembered) > _MAX_REMEMBERED:
                remembered.clear()
        streak.launches[launch] += 1
        if self._failed_on.setdefault(launch, node) != node:
            self._failed_on[launch] = None
            if self._presumed.get(launch, node) != node:
                self.verdicts[self._presumed.pop(launch)] = Verdict(None)

        last = f"The last was of job {job.id}, of {job.ask.user}: {message}"
        vouchers = {user for user, at in self._last_starts[node].items() if now < at + _VOUCHED_SECONDS}
        if streak.launches.total() >= FAILURES_IN_A_ROW and len(dict(streak.launches.keys())) >= _USERS_IN_A_ROW:
            self._condemn(node, f"Starts of several users failed in a row. {last}")
        elif streak.launches[launch] >= FAILURES_IN_A_ROW and vouchers <= {job.ask.user}:
            is_proven = self._started_at.get(launch, float("-inf")) > streak.began_at
            if job.launch and (is_proven or (runs_elsewhere and self._failed_on[launch])):
                reason = f"{streak.launches[launch]} starts in a row failed that work elsewhere. {last}"
                self._condemn(node, reason, is_hearsay=job.ask.shape.where.needs_root)
                if not is_proven:
                    self._presumed[launch] = node

    def _condemn(self, node: str, reason: str, is_hearsay: bool = False) -> None:
        self.verdicts[node] = Verdict(reason, is_hearsay)
        del self._streaks[node]
