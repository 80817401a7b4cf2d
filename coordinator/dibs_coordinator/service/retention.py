"""Erases jobs that ended long ago, in slices that are short enough not to be felt."""

import asyncio
import time
from functools import cache, partial

from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.store import decode_job
from dibs_shared.errors import DibsError
from dibs_shared.units import parse_duration

# How long a request can be sent again without being carried out again.
REPLY_KEPT_SECONDS = 86400
_JOBS_PER_SLICE, _ROWS_PER_SLICE = 500, 10_000


async def keep_tidy(coordinator: Coordinator) -> None:
    kept = coordinator.settings.keep_history
    seconds = parse_duration(kept) if kept else float("inf")
    while True:
        await asyncio.sleep(min(3600, seconds / 2))
        try:
            with coordinator.changing():
                coordinator.store.forget_replies(time.time() - REPLY_KEPT_SECONDS)
            if kept and not coordinator.ledger.last_uncounted:
                await prune(coordinator, time.time() - seconds)
        except DibsError:
            pass  # It has been logged, and the next round does the rest.


async def prune(coordinator: Coordinator, before: float) -> None:
    """A job is gone once its row is. What else it had goes after that, and its spec last."""
    db, last = coordinator.store.db, 0
    while True:
        coordinator.flush()
        rows = db.execute("SELECT record FROM jobs WHERE id > ? ORDER BY id LIMIT ?", (last, _JOBS_PER_SLICE))
        jobs = [decode_job(record) for (record,) in rows]
        if not jobs or jobs[0].submitted_at >= before:
            break
        last = jobs[-1].id
        # A job that depends on another may yet be requeued. Many parents may share it, and it is then read once.
        is_recent = cache(partial(_is_recent, coordinator, before))
        old = [
            job.id
            for job in jobs
            if (job.ended_at or before) < before and not any(map(is_recent, coordinator.history.dependents(job.id)))
        ]
        with coordinator.changing():
            coordinator.history.erase(old)
        await coordinator.committed()

    query = "SELECT job FROM specs WHERE job <= ? AND NOT EXISTS (SELECT * FROM jobs WHERE id = job) LIMIT ?"
    bound, erased = jobs[0].id if jobs else 1 << 62, False
    coordinator.flush()
    while gone := [id for (id,) in db.execute(query, (bound, _JOBS_PER_SLICE))]:
        with coordinator.changing():
            _erase(coordinator, gone)
        await coordinator.committed()
        coordinator.flush()
        erased = True
    if erased:
        with coordinator.changing():
            coordinator.store.erase_unused_environments()
        await coordinator.committed()
        coordinator.flush()
        coordinator.store.empty_log()  # The log holds old copies of the pages.


def _is_recent(coordinator: Coordinator, before: float, id: int) -> bool:
    job = coordinator.history.job(id)
    return job is not None and (job.ended_at or before) >= before


def _erase(coordinator: Coordinator, ids: list[int]) -> None:
    db, room = coordinator.store.db, _ROWS_PER_SLICE
    for id in ids:
        for table in ("attempts", "lines"):
            query = f"SELECT position FROM {table} WHERE job = ? ORDER BY position LIMIT 1 OFFSET ?"
            stop = coordinator.store.one(query, id, room)
            query = f"DELETE FROM {table} WHERE job = ? AND position <= ?"
            room -= db.execute(query, (id, 1 << 62 if stop is None else stop)).rowcount
            if room < 0:
                return
        for table in ("never_ran", "flexible", "plots", "dependencies", "specs"):
            key = "parent" if table == "dependencies" else "job"
            db.execute(f"DELETE FROM {table} WHERE {key} = ?", (id,))
