"""The slots of a plan, and each grid's intensity in them."""

import numpy as np

from dibs_coordinator.planner.model import Site
from dibs_coordinator.planner.problem import DAY, SLOT_SECONDS, Floats
from dibs_shared.carbon import Series


def edges_for(now: float, last_start: float, last_end: float) -> Floats:
    """Half hours for a day, then hours for as long as jobs may start, then ever longer slots for them to end in."""
    edges = [0.0, SLOT_SECONDS - now % SLOT_SECONDS]
    while (last := edges[-1]) <= last_end:
        later = 2 * SLOT_SECONDS if last <= last_start else 1.5 * (last - edges[-2])
        edges.append(last + (SLOT_SECONDS if last < DAY else later))
    return np.array(edges)


def rates_in(sites: list[Site], now: float, edges: Floats) -> Floats:
    """Past its forecast a grid repeats its last known day. One with no forecast counts as the dirtiest."""
    rates = np.array([_rates_of(None if site.is_stale else site.forecast, now, edges) for site in sites])
    filled: Floats = np.where(np.isnan(rates), np.nan_to_num(rates).max() + 1, rates)
    return filled


def _rates_of(series: Series | None, now: float, edges: Floats) -> Floats:
    if series is None or (end := series.known_until(now)) <= now:
        return np.full(len(edges) - 1, np.nan)
    part = series.between(min(now, end - DAY), end)
    times, grams = np.array(part.times), np.array(part.grams, float)[:-1]
    grams[np.isnan(grams)] = np.nanmean(grams)
    totals = np.append(0, np.cumsum(grams * np.diff(times)))
    start = max(end - DAY, times[0])
    days, rest = np.divmod(np.maximum(0, now + edges - end), end - start)
    before = np.interp(start, times, totals)
    repeated = days * (totals[-1] - before) + np.interp(start + rest, times, totals) - before
    rates: Floats = np.maximum(0, np.diff(np.interp(now + edges, times, totals) + repeated) / np.diff(edges))
    return rates
