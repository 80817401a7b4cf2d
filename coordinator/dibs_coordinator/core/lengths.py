"""How long a job is likely to run. Most time limits are far too long, and each user errs in their own way."""

from math import log

from dibs_coordinator.core.model import Ask
from dibs_coordinator.core.queues import Account

_SHORTEST_SECONDS = 10
_WITHOUT_LIMIT_SECONDS = 86400
_NEWEST_FOR_USER, _NEWEST_FOR_ASK = 0.25, 0.4  # The weights of the last task in the two means.
_MAX_ASKS = 10_000


class Lengths:
    """Works in logarithms. A user's mean is saved; an ask's is learned again, and the user's stands in for it."""

    def __init__(self) -> None:
        self._overasked: dict[Ask, float] = {}

    def observe(self, account: Account, ask: Ask, seconds: float) -> None:
        overasked = max(0, log((ask.time or _WITHOUT_LIMIT_SECONDS) / max(seconds, _SHORTEST_SECONDS)))
        account.past.overasked += _NEWEST_FOR_USER * (overasked - account.past.overasked)
        before = self._overasked.get(ask, overasked)
        if len(self._overasked) > _MAX_ASKS:
            self._overasked.clear()
        self._overasked[ask] = before + _NEWEST_FOR_ASK * (overasked - before)

    def log_seconds(self, account: Account, ask: Ask) -> float:
        by_user = account.past.overasked
        limit = max(ask.time or _WITHOUT_LIMIT_SECONDS, _SHORTEST_SECONDS)
        return log(limit) - (2 * by_user + self._overasked.get(ask, by_user)) / 3
