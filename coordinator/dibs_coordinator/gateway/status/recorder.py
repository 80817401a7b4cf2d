"""Adds up what running tasks request and use, every few seconds, and keeps its history."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple, get_args

from msgspec import DecodeError, msgpack

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.gateway.status.pacing import Pacer
from dibs_coordinator.gateway.status.series import MAX_POINTS, Series
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared.link import USAGE_SECONDS
from dibs_shared.status import Plot, Span
from dibs_shared.units import parse_duration, plain_amount

log = logging.getLogger(__name__)

RESOURCES = ("cpus", "mem", "gpus")
MAX_RUNNING_PLOTS, MAX_SAVED_PLOTS = 1000, 10_000
_SHARE_OF_TIME, _LONGEST_PAUSE_SECONDS = 0.005, 45
_SAVE_SECONDS = 300
_KEY = "use_over_time"


class Use(NamedTuple):
    cpus: float = 0.0
    mem: float = 0.0
    gpus: float = 0.0
    cpus_used: float = 0.0
    mem_used: float = 0.0
    gpus_used: float = 0.0

    def used(self, resource: str) -> float:
        return self[len(RESOURCES) + RESOURCES.index(resource)]


_CLUSTER_COLUMNS = (*Use._fields, *(f"{resource}_total" for resource in RESOURCES), "running", "waiting")


def total(uses: list[Use]) -> Use:
    return Use(*map(sum, zip(*uses, strict=True)))


def capacity(cluster: Cluster) -> dict[str, float]:
    return {resource: plain_amount(resource, cluster.nodes.totals[resource]) for resource in RESOURCES}


def _use_of(cluster: Cluster, job: int) -> Use | None:
    """None until one of its tasks has been measured."""
    millicpus = mem = milligpus = millicpus_used = mem_used = gpus_used = 0
    is_measured = False
    for lease in cluster.leases_of.get(job, {}).values():
        slot = cluster.slot_of(lease).slot
        if lease.started_at is not None:
            cards = slot.ask.shape.milligpus
            millicpus, mem, milligpus = millicpus + slot.limits.millicpus, mem + slot.limits.mem, milligpus + cards
            if usage := cluster.usage.get(slot.id):
                is_measured, millicpus_used, mem_used = True, millicpus_used + usage.millicpus, mem_used + usage.mem
                gpus_used += cards * (usage.gpu_percent or 0)
    if not is_measured:
        return None
    return Use(millicpus / 1000, float(mem), milligpus / 1000, millicpus_used / 1000, float(mem_used), gpus_used / 1e5)


class Recorder:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._store = coordinator, coordinator.store
        self.whole = Use()
        self.by_account: dict[tuple[str, str], Use] = {}  # By queue and user.
        self._jobs: dict[int, Series] = {}  # Those that run. The others' are in the store.
        self._spans: dict[Span, Series] = {span: Series(parse_duration(span) / MAX_POINTS) for span in get_args(Span)}
        with suppress(DecodeError):  # Only a picture is lost.
            self._spans |= msgpack.decode(self._store.meta(_KEY) or b"", type=dict[Span, Series])
        self._saved_at = time.monotonic()

    def cluster_plot(self, span: Span) -> Plot:
        return self._spans[span].plot(_CLUSTER_COLUMNS)

    def job_plot(self, job: int) -> Plot | None:
        """A job that is asked about is recorded from then on, in place of the one that began last."""
        series = self._jobs.get(job) or self._load(job)
        if job in self._coordinator.cluster.leases_of and job not in self._jobs:
            if len(self._jobs) >= MAX_RUNNING_PLOTS:
                self._jobs.popitem()
            self._jobs = {job: series} | self._jobs
        return series.plot(Use._fields) if series.points else None

    def _load(self, job: int) -> Series:
        record = self._store.one("SELECT record FROM plots WHERE job = ?", job)
        return msgpack.decode(record, type=Series) if record else Series(USAGE_SECONDS)

    async def run(self) -> None:
        took = 0.0
        while True:
            await asyncio.sleep(min(_LONGEST_PAUSE_SECONDS, max(USAGE_SECONDS, took / _SHARE_OF_TIME)))
            try:
                took = await self.record()
            except Exception:  # No plot is worth stopping the scheduler for.
                log.exception("The cluster's use could not be recorded")

    async def record(self) -> float:
        """Returns the seconds of work that it took."""
        pacer, now, by_account = Pacer(), time.time(), defaultdict[tuple[str, str], list[Use]](list)
        for id in list(self._coordinator.cluster.leases_of):
            if use := _use_of(cluster := self._coordinator.cluster, id):
                ask = cluster.jobs[id].ask
                by_account[ask.queue, ask.user].append(use)
                if id not in self._jobs and len(self._jobs) < MAX_RUNNING_PLOTS:
                    self._jobs[id] = self._load(id)
                if series := self._jobs.get(id):
                    series.squeeze(now, use)
            if pacer.is_due():
                await pacer.pause()
        self.by_account = {account: total(uses) for account, uses in by_account.items()}
        self.whole = total(list(self.by_account.values()))
        figures = _figures_of(self._coordinator.cluster, self.whole)
        for series in self._spans.values():
            series.slide(now, figures)
        self._save()
        return pacer.seconds

    def _save(self) -> None:
        """The plots of jobs that have stopped; and now and then, all."""
        coordinator, db = self._coordinator, self._store.db
        stopped = {id: self._jobs.pop(id) for id in self._jobs.keys() - coordinator.cluster.leases_of.keys()}
        plots = {id: series for id, series in stopped.items() if len(series.points) > 1}
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self._saved_at, plots = time.monotonic(), plots | self._jobs
            with coordinator.changing():
                self._store.set_meta(_KEY, msgpack.encode(self._spans))
        if plots:
            with coordinator.changing():
                rows = [(id, msgpack.encode(series)) for id, series in plots.items()]
                db.executemany(
                    "INSERT INTO plots VALUES (NULL, ?, ?) ON CONFLICT (job) DO UPDATE SET record = excluded.record",
                    rows,
                )
                db.execute("DELETE FROM plots WHERE id <= (SELECT max(id) FROM plots) - ?", (MAX_SAVED_PLOTS,))


def _figures_of(cluster: Cluster, use: Use) -> tuple[float, ...]:
    """In the order of `_CLUSTER_COLUMNS`."""
    held, running = cluster.queues.root.held, len(cluster.leases_of)
    requested = [plain_amount(resource, held.get(resource, 0)) for resource in RESOURCES]
    figures = *requested, *map(use.used, RESOURCES), *capacity(cluster).values(), running, len(cluster.jobs) - running
    return tuple(map(float, figures))
