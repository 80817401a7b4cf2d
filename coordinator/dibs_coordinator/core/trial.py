"""The what-if transaction that gangs, evictions, reservations and dry runs share."""

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Ask, Shape, Slot
from dibs_shared.link import Limits

Placement = tuple[int, Limits]  # A node's row, and what was taken there.


class Trial:
    """Works on the real nodes and queues. Leaving a `with` undoes every step, newest first, unless kept."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes, self._queues = cluster.nodes, cluster.queues
        self._steps: list[tuple[bool, int, Shape, Limits, Ask | None]] = []

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        if self._steps:
            self.undo()

    def keep(self) -> None:
        self._steps.clear()

    @property
    def mark(self) -> int:
        return len(self._steps)

    def place(self, row: int, shape: Shape) -> Placement:
        limits = self._nodes.take(row, shape)
        self._steps.append((True, row, shape, limits, None))
        return row, limits

    def unplace(self, placement: Placement, shape: Shape) -> None:
        self._do(False, placement[0], shape, placement[1], None)

    def vacate(self, slot: Slot) -> None:
        self._do(False, self._nodes.rows[slot.node], slot.ask.shape, slot.limits, slot.ask)

    def reinstate(self, slot: Slot) -> None:
        self._do(True, self._nodes.rows[slot.node], slot.ask.shape, slot.limits, slot.ask)

    def _do(self, take: bool, row: int, shape: Shape, limits: Limits, ask: Ask | None) -> None:
        self._steps.append((take, row, shape, limits, ask))
        self._apply(take, row, shape, limits, ask)

    def _apply(self, take: bool, row: int, shape: Shape, limits: Limits, ask: Ask | None) -> None:
        (self._nodes.retake if take else self._nodes.give)(row, shape, limits)
        if ask:
            self._queues.adjust(ask, 1 if take else -1)

    def undo(self, mark: int = 0) -> None:
        while len(self._steps) > mark:
            took, row, shape, limits, ask = self._steps.pop()
            self._apply(not took, row, shape, limits, ask)


class RoughTrial(Trial):
    """Only vacates, and leaves out the queues and which CPUs are taken. That is much quicker."""

    def vacate(self, slot: Slot) -> None:
        row, shape = self._nodes.rows[slot.node], slot.ask.shape
        self._steps.append((False, row, shape, slot.limits, None))
        self._nodes.count(row, shape, slot.limits, 1)

    def undo(self, mark: int = 0) -> None:
        for _, row, shape, limits, _ in self._steps[mark:]:
            self._nodes.count(row, shape, limits, -1)
        del self._steps[mark:]
