"""Which of a node's GPUs a task gets."""

from collections import Counter
from collections.abc import Collection

from dibs_coordinator.core.model import Shape
from dibs_shared.link import Gpu


def is_of_type(gpu: Gpu, wanted: str | None) -> bool:
    """`a10` names an NVIDIA A10, and not an A100."""
    return wanted is None or _words(wanted) in _words(gpu.model)


def _words(text: str) -> str:
    return f" {' '.join(''.join(char if char.isalnum() else ' ' for char in text.lower()).split())} "


class Cards:
    def __init__(self, gpus: tuple[Gpu, ...], barred: Collection[str]) -> None:
        """Barred cards are broken, or busy with a process from outside."""
        self._gpus, self._barred = gpus, barred
        self.free = {gpu.uuid: 1000 for gpu in gpus}
        self.is_mixed = len({gpu.model for gpu in gpus}) > 1

    def _usable(self, shape: Shape) -> list[Gpu]:
        share = min(1000, shape.milligpus)
        return [
            gpu
            for gpu in self._gpus
            if self.free[gpu.uuid] >= share and gpu.uuid not in self._barred and is_of_type(gpu, shape.where.gpu_type)
        ]

    def count(self, shape: Shape, when_empty: bool) -> int:
        if when_empty:
            return Cards(self._gpus, ()).count(shape, when_empty=False)
        if shape.milligpus >= 1000:
            return 1000 * len(self._usable(shape)) // shape.milligpus
        return sum(self.free[gpu.uuid] // shape.milligpus for gpu in self._usable(shape))

    def homes(self, shape: Shape) -> list[int]:
        """The NUMA nodes that have all the cards which the task needs."""
        counts = Counter(gpu.numa for gpu in self._usable(shape))
        return [numa for numa, count in counts.items() if 1000 * count >= shape.milligpus]

    def choose(self, shape: Shape, near: Collection[int]) -> tuple[str, ...]:
        """The fullest, so that fractions leave other cards whole; then those near the task's CPUs."""
        best = sorted(self._usable(shape), key=lambda gpu: (self.free[gpu.uuid], gpu.numa not in near))
        return tuple(gpu.uuid for gpu in best[: max(1, shape.milligpus // 1000)])

    def charge(self, uuids: tuple[str, ...], milligpus: int) -> list[int]:
        """Returns the thousandths that are left on each card."""
        free, each = self.free, max(-1000, min(1000, milligpus))
        for uuid in filter(free.__contains__, uuids):
            free[uuid] += each
        return [free[uuid] for uuid in free if uuid not in self._barred] if self._barred else list(free.values())
