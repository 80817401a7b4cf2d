"""Estimates of what a job that has run has emitted."""

from collections.abc import Iterator

from dibs_shared.carbon import Series, Stretch


def kwh(stretches: list[Stretch], kilowatts: float) -> float:
    return kilowatts * sum(seconds for _, _, seconds in stretches) / 3600


def grams(stretches: list[Stretch], kilowatts: float, series: Series) -> float | None:
    """None where some of that time's intensity is not known."""
    rates = [series.mean(start, stop) for start, stop, _ in stretches]
    if None in rates:
        return None
    return sum(kwh([one], kilowatts) * (rate or 0) for one, rate in zip(stretches, rates, strict=True))


def at_once(stretches: list[Stretch], submitted_at: float) -> Iterator[Stretch]:
    """The same runs with no wait before them, and none between."""
    reached, shift = submitted_at, 0.0
    for start, stop, seconds in sorted(stretches):
        shift, reached = shift + max(0, start - reached), max(reached, stop)
        yield start - shift, stop - shift, seconds
