"""What the solver is given, and what it answers. Times are seconds from now."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
PERIOD_SECONDS, SLOT_SECONDS, DAY = 300, 1800, 86400
HORIZON_SECONDS = 3 * DAY


class Jobs(NamedTuple):
    """One row for each."""

    demand: Floats  # By resource.
    kilowatts: Floats  # By cluster; 0 where it may not run.
    seconds: Floats  # What is left of its time limit. Room and deadlines go by this.
    likely: Floats  # Equally likely lengths of what is left of its run. Carbon goes by these.
    earliest: Floats
    latest_start: Floats  # No later than the forecast reaches.
    latest_end: Floats  # With a reserve, which is given up before any plan is.
    due: Floats  # With only the margin.
    planned: Floats  # Its start in the last plan; infinite if it had none.
    suspendable: Bools
    running: Bools  # So that putting it off is a stop.
    expected: Bools  # Not submitted yet. It only competes for room. These come last.

    def take(self, rows: Ints | slice) -> "Jobs":
        return Jobs(*(column[rows] for column in self))  # type: ignore[arg-type]

    def submitted(self) -> "Jobs":
        return self.take(slice(np.count_nonzero(~self.expected)))

    @property
    def size(self) -> int:
        return len(self.seconds)


class Problem(NamedTuple):
    edges: Floats  # Of the slots. The first is 0, and the last is past every possible end.
    grams_per_kwh: Floats  # By cluster and slot.
    free: Floats  # By cluster, resource and slot.
    stop_seconds: float  # The work that each stop wastes.
    jobs: Jobs
    risks: Floats | float = 0  # Grams for a kWh, by cluster and slot, that are counted on top.


class Choices(NamedTuple):
    """For each job, a way to run it."""

    cluster: Ints
    slots: Bools
    grams: Floats  # Infinite where there is no way.

    def take(self, rows: Ints | Bools | slice) -> "Choices":
        return Choices(*(column[rows] for column in self))  # type: ignore[arg-type]

    def put(self, rows: Ints | Bools | slice, others: "Choices") -> None:
        for ours, theirs in zip(self, others, strict=True):
            ours[rows] = theirs


Answer = tuple[Choices, Bools]  # With the jobs that have no room before it is too late.


def no_choices(jobs: int, slots: int) -> Choices:
    return Choices(np.zeros(jobs, np.int64), np.zeros((jobs, slots), bool), np.full(jobs, np.inf))


def joined(parts: list[Choices]) -> Choices:
    return Choices(*map(np.concatenate, zip(*parts, strict=True)))
