"""How long a user's program has lately taken, which decides how many of its tasks a slot may hold."""

from dibs_coordinator.core.model import Job
from dibs_shared.link import LEASE_SECONDS

HORIZON_SECONDS = LEASE_SECONDS / 4
MAX_DEPTH = 256
# A new program counts as slow, so it takes several quick tasks in a row to earn a lease.
_SLOW_SECONDS = 4 * HORIZON_SECONDS
_FORGET_SECONDS = 1.0
_MAX_PROGRAMS = 10_000


class Pace:
    def __init__(self, leasing: bool) -> None:
        self._leasing = leasing
        self._recent: dict[tuple[str, str], tuple[float, float]] = {}

    def observe(self, job: Job, seconds: float, now: float) -> None:
        if not self._leasing:
            return
        mean = 0.75 * self._mean(job, now) + 0.25 * min(seconds, _SLOW_SECONDS)
        if len(self._recent) > _MAX_PROGRAMS:
            self._recent.clear()
        self._recent[job.ask.user, job.program] = mean, now

    def depth(self, job: Job, now: float) -> int:
        if job.gang or (job.ask.user, job.program) not in self._recent:
            return 1
        return max(1, int(HORIZON_SECONDS / max(self._mean(job, now), HORIZON_SECONDS / MAX_DEPTH)))

    def _mean(self, job: Job, now: float) -> float:
        mean, seen_at = self._recent.get((job.ask.user, job.program), (_SLOW_SECONDS, now))
        return mean if abs(now - seen_at) < _FORGET_SECONDS else _SLOW_SECONDS
