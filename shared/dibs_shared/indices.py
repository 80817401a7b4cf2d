"""An array's indices. Inside dibs a task goes by its *position*, 0 to size - 1; users see its *index*."""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate, pairwise

from dibs_shared.errors import BadInput

MAX_TASKS = 10_000_000
MAX_ARRAY_LENGTH = 2 << 20


class Indices:
    def __init__(self, ranges: list[range], at_once: int = 0) -> None:
        self.ranges = ranges
        self.at_once = at_once
        *self._first_positions, self.size = accumulate(map(len, ranges), initial=0)

    def index_at(self, position: int) -> int:
        which = bisect_right(self._first_positions, position) - 1
        return self.ranges[which][position - self._first_positions[which]]

    def at(self, positions: range) -> list[range]:
        """The indices of a run of positions."""
        low, high = (bisect_right(self._first_positions, end) for end in (positions.start, positions.stop - 1))
        pairs = zip(self._first_positions[low - 1 : high], self.ranges[low - 1 : high], strict=True)
        return [indices[max(0, positions.start - first) : positions.stop - first] for first, indices in pairs]

    def position_of(self, index: int) -> int | None:
        which = bisect_right(self.ranges, index, key=lambda indices: indices.start) - 1
        return self._first_positions[which] + self.ranges[which].index(index) if index in self.ranges[which] else None


SINGLE = Indices([range(1)])


@lru_cache(maxsize=64)
def parse_array(text: str) -> Indices:
    """Reads `1-100:2%10`, and lists such as `1,4,7-9`."""
    if len(text) > MAX_ARRAY_LENGTH:
        raise BadInput(f"the list is over the limit of {MAX_ARRAY_LENGTH >> 20} MiB. Use ranges, or --each.")
    body, percent, at_once = text.replace(" ", "").partition("%")
    if percent and not re.fullmatch(r"0*[1-9]\d{0,8}", at_once):
        raise BadInput(f"{text!r} needs a number above 0 after %, as in 1-100%10.")
    ranges = sorted(map(_parse_range, body.split(",")), key=lambda indices: indices.start)
    for before, after in pairwise(ranges):
        if after.start <= before[-1]:
            raise BadInput(f"two ranges overlap at {after.start}. End each range before the next begins.")
    indices = Indices(ranges, int(at_once or 0))
    if indices.size > MAX_TASKS:
        raise BadInput(f"that is {indices.size:,} tasks; the limit is {MAX_TASKS:,}. Submit several arrays.")
    return indices


def _parse_range(text: str) -> range:
    match = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15})(?::(0*[1-9]\d{0,14}))?)?", text)
    if not match:
        raise BadInput(f"{text!r} is not a range. Write it like 1-100, 1-100:2, 1,5,9 or 1-100%10.")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise BadInput(f"{text} runs backwards. Write {last}-{first}.")
    return range(first, last + 1, int(match[3] or 1))
