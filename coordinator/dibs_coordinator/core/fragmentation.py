"""How much use of a node's GPUs a task would cost the jobs to come, if those are like the jobs seen so far.

The idea is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). Here the worth of cards is a table
look-up, and cards that lack the CPUs or memory to feed them count as lost by degrees, not only once nothing fits.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dibs_coordinator.core.filters import Eligibility
from dibs_coordinator.core.model import Shape, Where
from dibs_coordinator.core.nodes import GPUS_LEFT, Column, Nodes

Table = NDArray[np.float64]

_MOST_TASKS_PER_JOB = 100  # So that one huge array does not wipe out all that was learned.
_HALVED_AT_TASKS = 20_000
_MOST_KINDS, _MOST_PLACES = 256, 62
_STALE_AFTER = 0.1  # Of the tasks seen being new.


class _Mix(NamedTuple):
    kinds: list[tuple[tuple[int, Where], float]]  # Thousandths of a GPU and where they may be, with their frequency.
    needs: dict[str, float]  # The CPUs and memory that go with a thousandth of a GPU.


class _Worth(NamedTuple):
    """Tables with a row for each class of nodes, which is those that suit the same kinds."""

    classes: Column
    by_card: Table  # By the thousandths left on a card: how many of them the next task could use.
    by_whole_cards: Table  # The same for tasks of several cards, by how many the node has untouched.


class Fragmentation:
    """After a restart it learns again, from the unfinished jobs first."""

    def __init__(self, nodes: Nodes, eligible: Eligibility) -> None:
        self._nodes, self._eligible = nodes, eligible
        self._seen: Counter[tuple[int, Where]] = Counter()
        self._asked: Counter[str] = Counter()
        self._tasks = self._new_tasks = 0
        self.mix: _Mix | None = None
        self._worth: tuple[int, _Worth] | None = None

    def learn(self, shape: Shape, tasks: int) -> None:
        tasks = min(tasks, _MOST_TASKS_PER_JOB)
        self._seen[shape.milligpus, shape.where] += tasks
        self._asked.update(cpus=tasks * shape.millicpus, mem=tasks * shape.mem, gpus=tasks * shape.milligpus)
        self._tasks, self._new_tasks = self._tasks + tasks, self._new_tasks + tasks
        if self._new_tasks <= _STALE_AFTER * self._tasks:
            return
        needs = {name: self._asked[name] / self._asked["gpus"] for name in ("cpus", "mem") if self._asked[name]}
        kinds = [(kind, count / self._tasks) for kind, count in self._seen.most_common(_MOST_KINDS)]
        self.mix, self._worth, self._new_tasks = _Mix(kinds, needs), None, 0
        if self._tasks > _HALVED_AT_TASKS:
            self._seen = +Counter({kind: count // 2 for kind, count in self._seen.items()})
            self._asked = Counter({name: amount // 2 for name, amount in self._asked.items()})
            self._tasks //= 2

    def cost(self, shape: Shape) -> Table:
        """For each node that fits, in thousandths of a GPU."""
        assert self.mix
        free, taken = self._nodes.free, {"cpus": shape.millicpus, "mem": shape.mem}
        fed_before = fed_after = left = free[GPUS_LEFT]
        for resource, need in self.mix.needs.items():
            feeds = free[resource] * (1 / need)
            fed_before, fed_after = np.minimum(fed_before, feeds), np.minimum(fed_after, feeds - taken[resource] / need)
        starved: Table = np.maximum(0.0, left - shape.milligpus - fed_after) - (left - fed_before)
        return starved + self._cost_in_cards(self.mix, shape.milligpus) if shape.milligpus else starved

    def _cost_in_cards(self, mix: _Mix, milligpus: int) -> Table:
        nodes, share, cards = self._nodes, min(1000, milligpus), max(1, milligpus // 1000)
        if self._worth is None or self._worth[0] != nodes.version:
            self._worth = nodes.version, self._appraise(mix)
        classes, by_card, by_whole_cards = self._worth[1]
        card = np.full(len(classes), 1000)  # The fullest that fits, which is the one that the task would get.
        for name in nodes.scraps if share < 1000 else ():
            np.copyto(card, nodes.free[name], where=nodes.free[name] >= share)
        whole = nodes.free["gpus"] // 1000
        whole_after = np.maximum(0, whole - cards * (card == 1000))
        card += classes * by_card.shape[1]
        rows = classes * by_whole_cards.shape[1]
        of_cards = cards * (by_card.take(card) - by_card.take(card - share))
        cost: Table = of_cards + by_whole_cards.take(rows + whole) - by_whole_cards.take(rows + whole_after)
        return cost

    def _appraise(self, mix: _Mix) -> _Worth:
        places = list(dict.fromkeys(where for (_, where), _ in mix.kinds))[:_MOST_PLACES]
        bits = {where: bit for bit, where in enumerate(places)}
        signatures = sum(self._eligible.matching(where).astype(np.int64) << bit for where, bit in bits.items())
        distinct, classes = np.unique(signatures, return_inverse=True)
        kinds = [(milligpus, bits[where], frequency) for (milligpus, where), frequency in mix.kinds if where in bits]
        sizes, kind_bits, frequencies = map(np.array, zip(*kinds, strict=True))
        weights = (distinct[:, None] >> kind_bits & 1) * frequencies

        def usable(amounts: Column, counted: NDArray[np.bool_]) -> Table:
            worth: Table = (weights * counted) @ ((amounts >= sizes[:, None]) * amounts)
            return worth

        whole_cards = np.arange(0, self._nodes.capacity["gpus"].max() + 1, 1000)
        return _Worth(classes, usable(np.arange(1001), sizes <= 1000), usable(whole_cards, sizes > 1000))
