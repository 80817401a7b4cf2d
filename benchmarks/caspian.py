"""Caspian's model (Bahreini et al., MASCOTS 2024), as a baseline. docs/carbon.md says how it is favoured."""

import math
from typing import NamedTuple

import highspy
import numpy as np

HOUR, SLOTS, MAX_SECONDS = 3600, 24, 120.0


class Job(NamedTuple):
    at: float
    cpus: int
    runs: float
    limit: float
    deadline: float
    user: str


def maximiser(columns, rows, values, most, method):
    """A function from scores to the best x in [0, 1] with `matrix @ x <= most`. Each solve starts from the last."""
    highs, count = highspy.Highs(), columns.max() + 1
    for option, value in {"output_flag": False, "threads": 1, "time_limit": MAX_SECONDS, **METHODS[method]}.items():
        highs.setOptionValue(option, value)
    order = columns.argsort(kind="stable")
    starts = np.searchsorted(columns[order], np.arange(count))
    highs.addRows(len(most), np.full(len(most), -np.inf), most, 0, [], [], [])
    highs.addCols(
        count, np.zeros(count), np.zeros(count), np.ones(count), len(rows), starts, rows[order], values[order]
    )

    def maximise(scores):
        highs.changeColsCost(count, np.arange(count), -scores.ravel() / np.abs(scores).mean())
        highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise ArithmeticError(highs.modelStatusToString(highs.getModelStatus()))
        return np.array(highs.getSolution().col_value).reshape(scores.shape)

    return maximise


METHODS = {
    "interior point": {"solver": "ipm", "presolve": "off"},
    "dual simplex": {"solver": "simplex"},
    "primal simplex": {"solver": "simplex", "simplex_strategy": 4},
}


def plan(demand, lengths, due, capacity, intensity, method="dual simplex"):
    """Each job's cluster and start, or -1. `demand` and `capacity` are by resource, the scored one first."""
    (jobs, resources), (clusters, slots) = demand.shape, intensity.shape
    starts = np.arange(slots)
    stops = np.minimum(slots, starts + lengths[:, None])
    cleanness = np.pad(np.cumsum(1 / intensity, axis=1), ((0, 0), (1, 0))) / capacity[:, :1]
    carbon = demand[:, 0, None, None] * (cleanness[:, stops] - cleanness[:, None, :-1]).transpose(1, 0, 2)
    ends = np.broadcast_to((starts + lengths[:, None])[:, None, :], carbon.shape)
    scores = carbon, 1 / ends, 1 / np.maximum(1, ends - due[:, None, None])

    job, start, slot = ((starts[:, None] <= starts) & (starts < stops[:, :, None])).nonzero()
    columns, rows, values = (
        [np.arange(carbon.size)],
        [np.arange(carbon.size) // (clusters * slots)],
        [np.ones(carbon.size)],
    )
    for cluster, resource in np.ndindex(clusters, resources):
        needs = demand[job, resource] > 0
        columns.append(((job * clusters + cluster) * slots + start)[needs])
        rows.append((jobs + (cluster * resources + resource) * slots + slot)[needs])
        values.append(demand[job[needs], resource])
    most = np.append(np.ones(jobs), np.repeat(capacity.ravel(), slots))
    maximise = maximiser(*map(np.concatenate, (columns, rows, values)), most, method)
    combined = sum(score / (maximise(score) * score).sum() for score in scores)
    shares = maximise(combined).reshape(jobs, -1)

    free, chosen = np.repeat(capacity[:, :, None], slots, axis=2).astype(float), np.full((jobs, 2), -1)
    for job in np.argsort(-shares.max(axis=1), kind="stable"):
        is_whole = shares[job].max() > 0.999
        for way in [shares[job].argmax()] if is_whole else np.argsort(-combined[job].ravel(), kind="stable"):
            cluster, start = divmod(way, slots)
            room = free[cluster, :, start : stops[job, start]]
            if (room >= demand[job, :, None]).all():
                room -= demand[job, :, None]
                chosen[job] = cluster, start
                break
    return chosen


def replay(jobs, clusters, cpus, wakes_every):
    """Returns the grams, and when each job ended. Stopping and moving a job cost nothing."""
    done, ends, grams, now = np.zeros(len(jobs)), np.full(len(jobs), np.inf), 0.0, 0.0
    while np.isinf(ends).any():
        if ids := [id for id, job in enumerate(jobs) if job.at <= now and ends[id] == np.inf]:
            demand = np.array([[jobs[id].cpus] for id in ids], float)
            lengths = np.array([max(1, math.ceil((jobs[id].limit - done[id]) / HOUR)) for id in ids])
            due = np.array([1 + int((jobs[id].deadline - now) / HOUR) for id in ids])
            hours = now + HOUR * np.arange(SLOTS)
            intensity = np.array(
                [
                    np.take(one.forecast.grams, np.searchsorted(one.forecast.times, hours, "right") - 1)
                    for one in clusters
                ],
                float,
            )
            chosen = plan(demand, lengths, due, np.full((len(clusters), 1), float(cpus)), intensity)
            for id, (cluster, start) in zip(ids, chosen, strict=True):
                if start == 0:
                    seconds, there = min(wakes_every, jobs[id].runs - done[id]), clusters[cluster]
                    grams += (
                        there.power.kilowatts((jobs[id].cpus, 0, 0))
                        * seconds
                        / HOUR
                        * there.intensity.mean(now, now + seconds)
                    )
                    done[id] += seconds
                    ends[id] = now + seconds if done[id] >= jobs[id].runs - 1e-6 else np.inf
        now += wakes_every
    return grams, ends
