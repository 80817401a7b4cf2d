"""The tree of queues: what each holds, what it is due, and what it may still take."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from dibs_coordinator.core.model import Amounts, Ask, PastUse, Slot
from dibs_coordinator.core.nodes import PLENTY
from dibs_shared.settings import DEFAULT, ROOT, QueueSpec
from dibs_shared.units import parse_amount

if TYPE_CHECKING:
    from dibs_coordinator.core.lines import Line

Tally = defaultdict[str, int]


def amounts_of(texts: dict[str, str] | None) -> dict[str, int]:
    return {resource: parse_amount(resource, text) for resource, text in (texts or {}).items()}


class Holder:
    """A queue, or a user within one."""

    def __init__(self, past: PastUse) -> None:
        self.held: Tally = defaultdict(int)
        self.share = 0.0  # The largest part of any one resource that it holds.
        self.past = past

    def past_at(self, now: float, half_life: float) -> float:
        past = self.past
        if now <= past.at:
            return past.mean
        kept: float = 0.5 ** ((now - past.at) / half_life)
        return self.share + (past.mean - self.share) * kept


class Account(Holder):
    def __init__(self, queue: "Queue", user: str) -> None:
        super().__init__(PastUse(queue.name, user))
        self.queue = queue
        self.lines: list[Line] = []  # By priority, then by their first job.
        self.starts = 0  # That those wait for: a gang is one.


class Queue(Holder):
    def __init__(self, spec: QueueSpec) -> None:
        super().__init__(PastUse(spec.name))
        self.name, self.spec = spec.name, spec
        self.path: list[Queue] = [self]  # Up to the root.
        self.children: list[Queue] = []
        self.cap: dict[str, int] = {}
        self.guarantee: dict[str, int] = {}  # At least the sum of its children's.
        self.explicit: dict[str, int] = {}
        self.bounded = False  # Whether a cap or others' guarantees limit it.
        self.deserved: dict[str, float] = {}

        self.lent: Tally = defaultdict(int)  # Held by best-effort work, which counts for caps alone.
        self.waiting: Tally = defaultdict(int)
        self.jobs = 0
        self.accounts: dict[str, Account] = {}
        self.busy: dict[Account, None] = {}  # Those with a line.
        self.slots: dict[int, Slot] = {}
        self.running_priorities: Counter[int] = Counter()

    @property
    def state(self) -> str:
        if not any(queue.spec.closed for queue in self.path):
            return "open"
        return "closing" if any(queue.jobs for queue in self.subtree()) else "closed"

    def account(self, user: str) -> Account:
        return self.accounts.get(user) or self.accounts.setdefault(user, Account(self, user))

    def subtree(self) -> Iterable["Queue"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def inherited(self, setting: str) -> Any:
        return next((value for queue in self.path if (value := getattr(queue.spec, setting)) is not None), None)

    def counted(self, amounts: Amounts) -> Amounts:
        """The amounts that are held against what it deserves: those that it has a figure set for, if any."""
        return (self.explicit and tuple(pair for pair in amounts if pair[0] in self.explicit)) or amounts

    def within_deserved(self, amounts: Amounts) -> tuple[int, str]:
        """How many more such tasks it is due, and the resource that says so."""
        least, scarcest = PLENTY, ""
        for resource, amount in self.counted(amounts):
            if (due := self.deserved.get(resource)) is not None:
                count = int(due - self.held[resource] + 0.5) // amount
                if count < least:
                    least, scarcest = count, resource
        return least, scarcest

    def is_owed(self, amounts: Amounts, tasks: int) -> bool:
        """Whether it may reclaim. Within a thousandth of its due it waits, which spares big clusters churn."""
        return self.within_deserved(amounts)[0] >= tasks and all(
            self.is_short_of(resource) for resource, _ in self.counted(amounts)
        )

    def is_short_of(self, resource: str) -> bool:
        return resource not in self.deserved or self.held[resource] < 0.999 * self.deserved[resource]

    def excess(self, amounts: Amounts) -> float:
        """How far above its due it is in any of these resources, as a part of what it holds."""
        return max(
            (
                1 - (self.deserved[resource] + 0.5) / self.held[resource]
                for resource, _ in amounts
                if resource in self.deserved and self.held[resource]
            ),
            default=0,
        )


class Headroom(NamedTuple):
    tasks: int
    queue: Queue | None = None  # The one whose limit binds.
    resource: str = ""
    guarantees: bool = False  # Whether that is because of what it keeps for its other children.


UNBOUNDED = Headroom(PLENTY)


class Queues:
    def __init__(self) -> None:
        self.by_name = {name: Queue(QueueSpec(name)) for name in (ROOT, DEFAULT)}
        self.root = self.by_name[ROOT]
        self.totals: dict[str, int] = {}
        self.half_life = 1.0
        self.changed: dict[Holder, None] = {}
        self.is_in_group: Callable[[str, str], bool] = lambda user, group: False
        self.arrange([])

    def arrange(self, specs: Iterable[QueueSpec], deleted: str | None = None) -> None:
        """Takes a change that has been checked."""
        for spec in specs:
            self.by_name.setdefault(spec.name, Queue(spec)).spec = spec
        self.by_name.pop(deleted or "", None)
        for queue in self.by_name.values():
            queue.children = []
        for name, queue in sorted(self.by_name.items()):
            if name != ROOT:
                self.by_name[queue.spec.parent].children.append(queue)
        top_down = list(self.root.subtree())
        for queue in top_down:
            queue.cap, queue.explicit = amounts_of(queue.spec.cap), amounts_of(queue.spec.deserved)
            for child in queue.children:
                child.path = [child, *queue.path]
        for queue in reversed(top_down):
            below: Counter[str] = sum((Counter(child.guarantee) for child in queue.children), Counter())
            queue.guarantee = dict(Counter(amounts_of(queue.spec.guarantee)) | below)
            if queue.children:  # A queue that has moved takes what it holds with it.
                queue.held, queue.lent = (_sum(getattr(c, name) for c in queue.children) for name in ("held", "lent"))
            elif not queue.jobs:  # It may have had children until now.
                queue.held, queue.lent = defaultdict(int), defaultdict(int)
        for queue in top_down:
            queue.bounded = bool(self.root.guarantee) or any(above.cap for above in queue.path)
        self.totals = {}

    def account(self, ask: Ask) -> Account:
        return self.by_name[ask.queue].account(ask.user)

    def set_totals(self, totals: dict[str, int], now: float) -> None:
        if totals is not self.totals:
            self.totals = totals
            for queue in self.by_name.values():
                for holder in (queue, *queue.accounts.values()):
                    if holder.held or holder.share:
                        self._reshare(holder, now)

    def adjust(self, ask: Ask, tasks: int) -> list[Holder]:
        """Changes what is held. A what-if stops here; a real change goes on to `charge`."""
        account, shape = self.account(ask), ask.shape
        holders: list[Holder] = [] if shape.best_effort else [account, *account.queue.path]
        for tally in [holder.held for holder in holders] or [queue.lent for queue in account.queue.path]:
            for resource, amount in shape.amounts:
                tally[resource] += tasks * amount
        return holders[:-1]

    def charge(self, ask: Ask, tasks: int, now: float) -> None:
        for holder in self.adjust(ask, tasks):
            self._reshare(holder, now)

    def _reshare(self, holder: Holder, now: float) -> None:
        past, totals = holder.past, self.totals
        if now > past.at:
            past.mean, past.at = holder.past_at(now, self.half_life), now
        self.changed[holder] = None
        holder.share = self.share_of(holder, totals)

    @staticmethod
    def share_of(holder: Holder, totals: dict[str, int]) -> float:
        share = 0.0
        for resource, held in holder.held.items():
            if held and (part := held / max(totals.get(resource, 0), held)) > share:
                share = part
        return share

    def headroom(self, queue: Queue, ask: Ask, when_idle: dict[str, int] | None = None) -> Headroom:
        """How many more such tasks the caps allow, with others' unused guarantees kept free.

        With `when_idle`, the same for a cluster of that size on which nothing runs.
        """
        least = UNBOUNDED
        if not queue.bounded:
            return least
        busy, totals = when_idle is None, self.totals if when_idle is None else when_idle
        for resource, amount in ask.shape.amounts:
            for below, above in zip([None, *queue.path], queue.path, strict=False):
                cap, held = above.cap.get(resource), busy * above.held[resource]
                if cap is not None:
                    count = (cap - held - busy * above.lent[resource]) // amount
                    least = min(least, Headroom(count, above, resource), key=_tasks)
                if above is self.root:
                    cap = min(totals.get(resource, 0), 1 << 62 if cap is None else cap)
                if below and cap is not None and resource in above.guarantee:
                    unused = {
                        child: max(0, child.guarantee.get(resource, 0) - busy * child.held[resource])
                        for child in above.children
                    }
                    if kept := sum(unused.values()) - unused[below] * (not ask.shape.best_effort):
                        count = (
                            max(
                                cap - held - kept - busy * above.lent[resource],
                                unused[below] * (not ask.shape.best_effort),
                            )
                            // amount
                        )
                        least = min(least, Headroom(count, above, resource, guarantees=True), key=_tasks)
        return least

    def divide(self) -> None:
        """Works out what each queue deserves, from the top down."""
        demands: dict[Queue, Tally] = {}
        for queue in reversed(list(self.root.subtree())):
            parts = [demands[child] for child in queue.children] or [queue.held, queue.waiting]
            demand = demands[queue] = _sum(parts)
            for resource, cap in queue.cap.items():
                demand[resource] = min(demand[resource], cap)
        wanted = [resource for resource, amount in demands[self.root].items() if amount]
        self.root.deserved = {name: min(self.totals.get(name, 0), self.root.cap.get(name, 1 << 62)) for name in wanted}
        for queue in self.root.subtree():
            for child in queue.children:
                child.deserved = {}
            for resource in wanted if queue.children else ():
                _divide(queue, resource, demands)


def _tasks(headroom: Headroom) -> int:
    return headroom.tasks


def _sum(tallies: Iterable[Tally]) -> Tally:
    total: Tally = defaultdict(int)
    for tally in tallies:
        for resource, amount in tally.items():
            total[resource] += amount
    return total


def _divide(parent: Queue, resource: str, demands: dict[Queue, Tally]) -> None:
    """Each child gets its weight times one common level, but at least its guarantee and at most its demand."""
    left = parent.deserved[resource]
    turns: list[tuple[float, float]] = []  # The levels at which a child starts and stops gaining.
    rising: list[tuple[Queue, int, int]] = []
    for child in parent.children:
        low, demand = child.guarantee.get(resource, 0), demands[child][resource]
        if resource in child.explicit:
            child.deserved[resource] = max(low, child.explicit[resource])
            left -= max(low, min(child.explicit[resource], demand))
            continue
        child.deserved[resource] = low
        left -= low
        if demand > low:
            weight = child.spec.weight
            turns += (low / weight, weight), (demand / weight, -weight)
            rising.append((child, low, demand))
    level = slope = 0.0
    for at, change in sorted(turns) if left > 0 else ():
        if slope * (at - level) >= left:
            level += left / slope
            break
        left -= slope * (at - level)
        level, slope = at, slope + change
    for child, low, demand in rising:
        child.deserved[resource] = max(low, min(demand, level * child.spec.weight))
