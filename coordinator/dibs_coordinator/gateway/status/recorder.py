"""Adds up what running tasks request and use, every few seconds, and keeps its history."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple, get_args

from msgspec import DecodeError, msgpack

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.gateway.status.pacing import Pacer
from dibs_coordinator.gateway.status.series import MAX_POINTS, Series
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared.errors import DibsError
from dibs_shared.link import USAGE_SECONDS
from dibs_shared.status import Plot, Span
from dibs_shared.units import parse_duration, plain_amount

RESOURCES = ("cpus", "mem", "gpus")
MAX_RUNNING_PLOTS, MAX_ENDED_PLOTS = 1000, 500
_SHARE_OF_TIME = 0.005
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
        self._coordinator = coordinator
        self.whole = Use()
        self.by_account: dict[tuple[str, str], Use] = {}  # By queue and user.
        self._running: dict[int, Series] = {}
        self._ended: dict[int, Series] = {}
        self._spans: dict[Span, Series] = {span: Series(parse_duration(span) / MAX_POINTS) for span in get_args(Span)}
        with suppress(DecodeError):  # Only a picture is lost.
            self._spans |= msgpack.decode(coordinator.store.meta(_KEY) or b"", type=dict[Span, Series])

    def cluster_plot(self, span: Span) -> Plot:
        return self._spans[span].plot(_CLUSTER_COLUMNS)

    def job_plot(self, job: int) -> Plot | None:
        """A job that is asked about is recorded from then on, in place of the one that began last."""
        if job in self._coordinator.cluster.leases_of and job not in self._running:
            if len(self._running) >= MAX_RUNNING_PLOTS:
                self._running.popitem()
            self._running = {job: self._series_for(job)} | self._running
        series = self._running.get(job) or self._ended.get(job)
        return series.plot(Use._fields) if series and series.points else None

    def _series_for(self, job: int) -> Series:
        return self._ended.pop(job, None) or Series(USAGE_SECONDS)

    async def run(self) -> None:
        saved_at = time.monotonic()
        while True:
            await self._measure(pacer := Pacer())
            if time.monotonic() > saved_at + _SAVE_SECONDS:
                saved_at = time.monotonic()
                with suppress(DibsError), self._coordinator.changing():
                    self._coordinator.store.set_meta(_KEY, msgpack.encode(self._spans))
            await asyncio.sleep(max(USAGE_SECONDS, pacer.seconds / _SHARE_OF_TIME))

    async def _measure(self, pacer: Pacer) -> None:
        now, by_account = time.time(), defaultdict[tuple[str, str], list[Use]](list)
        cluster = self._coordinator.cluster
        for id in list(cluster.leases_of):
            if use := _use_of(cluster, id):
                ask = cluster.jobs[id].ask
                by_account[ask.queue, ask.user].append(use)
                if id not in self._running and len(self._running) < MAX_RUNNING_PLOTS:
                    self._running[id] = self._series_for(id)
                if series := self._running.get(id):
                    series.squeeze(now, use)
            if pacer.is_due():
                await pacer.pause()
        self._retire(cluster)
        self.by_account = {account: total(uses) for account, uses in by_account.items()}
        self.whole = total(list(self.by_account.values()))
        held, running = cluster.queues.root.held, len(cluster.leases_of)
        requested = (plain_amount(resource, held.get(resource, 0)) for resource in RESOURCES)
        used = map(self.whole.used, RESOURCES)
        values = tuple(
            map(float, (*requested, *used, *capacity(cluster).values(), running, len(cluster.jobs) - running))
        )
        for series in self._spans.values():
            series.slide(now, values)

    def _retire(self, cluster: Cluster) -> None:
        for id in self._running.keys() - cluster.leases_of.keys():
            self._ended[id] = self._running.pop(id)
        while len(self._ended) > MAX_ENDED_PLOTS:
            del self._ended[next(iter(self._ended))]
