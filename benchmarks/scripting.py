"""Measures `dibs.Executor` beside Ray and Dask, and `dibs usage` beside `dibs ls`.

docs/python.md and docs/usage.md have the methods. Name `executor` or `usage` on the command line to run only that.
"""

import logging
import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from launch import medians, on_loopback, process_ms, report
from msgspec import msgpack
from peers import DIBS, Dibs, run, timed, until

import dibs
from dibs.personal.home import Home
from dibs_coordinator.core.model import Ask, Attempt, Job, Shape
from dibs_coordinator.service import private_ray
from dibs_coordinator.service.store import MIGRATIONS, STORE_NAME
from dibs_shared.spec import JobSpec

CALLS, CHUNK = 10_000, 100
JOBS, USERS, QUEUES, DAYS, BEFORE_THE_LEDGER = 1_000_000, 200, 10, 360, 3


def increment(number):
    return number + 1


def increment_all(numbers):
    return [number + 1 for number in numbers]


def rate(mapper, batched=False, is_warm=True):
    """Every contender gets the same function and items, and new numbers each time, so that none can cache."""

    def measure():
        numbers = range(first := random.getrandbits(30), first + CALLS)
        items = [list(numbers[at : at + CHUNK]) for at in range(0, CALLS, CHUNK)] if batched else list(numbers)
        function, results = increment_all if batched else increment, []
        time.sleep(0.5)  # For the one before to tidy up.
        if is_warm:
            mapper(time.sleep, [0.2, 0.21])
            mapper(increment, range(100))
        seconds = timed(lambda: results.extend(mapper(function, items)))
        assert results == list(map(function, items))
        return CALLS / seconds

    return measure


def executor(folder):
    def cold(function, items):
        with dibs.Executor(2) as own:
            return list(own.map(function, items))

    with closing(Dibs(folder / "dibs")):
        private_ray.start(folder / "ray", cpus=2)
        import distributed
        import ray

        @cache
        def remote(function):
            return ray.remote(lambda item: function(item)).remote

        def on_ray(function, items):
            return ray.get(list(map(remote(function), items)))

        dask = distributed.Client(
            host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None, silence_logs=logging.ERROR
        )
        peers = {"ray": on_ray, "dask": lambda function, items: dask.gather(dask.map(function, items, pure=False))}
        with dask:
            report("A new Executor for each map", "calls/s", medians(3, dibs=rate(cold, is_warm=False)))
            with dibs.Executor(2) as pool:
                ours = {"dibs": lambda function, items: list(pool.map(function, items))}
                for work, batched, repeats in (("10,000 calls", False, 3), ("In batches of 100", True, 7)):
                    rates = {name: rate(mapper, batched) for name, mapper in (ours | peers).items()}
                    report(work, "calls/s", medians(repeats, **rates))
                submitting = rate(
                    lambda function, items: [f.result() for f in [pool.submit(function, i) for i in items]]
                )
                report("10,000 by submit", "calls/s", medians(3, dibs=submitting))
        ray.shutdown()


def write_a_year(path, jobs=JOBS, version=BEFORE_THE_LEDGER):
    """By default, as a dibs without the ledger would have left it. Every user works in two queues, every day."""
    chance, spec = random.Random(0), msgpack.encode(JobSpec(["true"]))
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"{';'.join(MIGRATIONS[:version])}; PRAGMA user_version = {version}")
        began = time.time() - 86400 * (DAYS + 1)
        for id in range(1, jobs + 1):
            user, start, seconds = chance.randrange(USERS), began + 86400 * DAYS * id / jobs, chance.uniform(10, 7200)
            queue = f"queue{(user + chance.randrange(2)) % QUEUES}"
            ask = Ask(queue, f"user{user}", Shape(1000 * chance.choice([1, 4, 16]), chance.choice([1, 8, 64]) << 30))
            job = Job(id, f"job{id}", "true", ask, start, succeeded=1, started_at=start, ended_at=start + seconds)
            attempt = Attempt(
                id, 0, 1, True, "succeeded", None, 0, "", "n", start, job.ended_at, seconds, 1 << 29, 0, 0, 0
            )
            ended = 1 if version == BEFORE_THE_LEDGER else int(job.ended_at) + 1
            row = id, ended, ask.user, job.name, queue, msgpack.encode(job)
            db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)", row)
            db.execute("INSERT INTO specs VALUES (?, 1, ?)", (id, spec))
            db.execute(f"INSERT INTO attempts VALUES ({','.join('?' * len(attempt))})", attempt)
        db.commit()


def usage(folder):
    (home := Home(folder)).create()
    write_a_year(Path(home.folder, STORE_NAME))

    def counted():
        with suppress(dibs.Busy):
            return cluster.client.usage().total.jobs == JOBS

    with closing(Dibs(folder)) as cluster:
        report("Counting 1,000,000 older jobs, once", "s", {"dibs": timed(lambda: until(counted))})
        assert "biggest waste" in run(DIBS, "usage")
        for words in ("", "--since 100d", "--by queue,month", "--by user,month --csv", "--by day", "--by week"):
            figures = medians(11, usage=process_ms(DIBS, "usage", *words.split()), ls=process_ms(DIBS, "ls"))
            report(f"dibs usage {words}".strip(), "ms", figures)


if __name__ == "__main__":
    on_loopback()
    for measure in (usage, executor):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                measure(Path(folder))
