"""Joins the core to the store. Nothing is sent or acknowledged before the commit that records it."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Protocol

from msgspec import Raw

from dibs_coordinator.core import scheduler
from dibs_coordinator.core.cluster import NEVER, Cluster
from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.events import Event
from dibs_coordinator.core.model import Job, Slot, Span
from dibs_coordinator.core.restoring import restore
from dibs_coordinator.planner.model import Flexible, Step
from dibs_coordinator.service.access import Access, is_in_group
from dibs_coordinator.service.book import Book
from dibs_coordinator.service.counters import Counters
from dibs_coordinator.service.history import History
from dibs_coordinator.service.ledger import Ledger
from dibs_coordinator.service.store import Store
from dibs_shared.carbon import Load, Refusal
from dibs_shared.errors import DibsError, NotFound
from dibs_shared.link import Bind, FromCoordinator, Lease
from dibs_shared.services import CoordinatorSettings
from dibs_shared.units import parse_duration

log = logging.getLogger(__name__)


class Link(Protocol):
    def send(self, message: FromCoordinator) -> None: ...
    def drop(self, reason: str) -> None: ...


class Planning:
    """What the rest of the coordinator sees of the planner."""

    def __init__(self) -> None:
        self.steps: dict[int, Step] = {}

    def on_change(self, record: Flexible) -> None:
        """A user has made or changed it."""

    def on_commit(self, effects: Effects) -> None:
        pass

    def load_of(self, name: str) -> Load | None:
        """None for a cluster that does not answer."""
        return None

    def answers(self, record: Flexible) -> dict[str, Refusal | None]:
        """For each cluster that its user allows, why it cannot go there now."""
        return {}

    async def settled(self) -> None:
        """Until the plan has taken in what has happened so far."""


class Coordinator:
    def __init__(self, store: Store, settings: CoordinatorSettings) -> None:
        self.store, self.history, self.settings, self.access = store, History(store), settings, Access(settings)
        self.links: dict[str, Link] = {}
        self.planning, self.counters = Planning(), Counters()
        self.on_update: Callable[[int], None] = lambda job: None  # Its options have been changed.
        self._loop = asyncio.get_running_loop()
        self._commit: asyncio.Future[DibsError | None] | None = None  # Set while a commit is due.
        self._alarm: asyncio.TimerHandle | None = None
        self._replies: list[tuple[Link, FromCoordinator]] = []
        self._watchers: dict[int | None, set[asyncio.Future[None]]] = {}
        self.cluster = self._load(store.first_id)

    def _load(self, last_id: int) -> Cluster:
        cluster = Cluster(self.settings.seed, last_id)
        cluster.owner, timeout = self.access.owner, self.settings.node_timeout
        cluster.node_timeout = parse_duration(timeout) if timeout else NEVER
        cluster.queues.is_in_group = is_in_group
        restore(cluster, self.store.load(), time.time())
        self.book = Book(self.store)
        self.ledger = Ledger(self.store, self.book)
        return cluster

    def job(self, id: int) -> Job:
        if job := self.cluster.jobs.get(id) or self.history.job(id):
            return job
        for host in self.cluster.nodes.hosts if self.cluster.restored_at_id else ():
            if any(stray.job == id for stray in host.strays.values()):
                where = f"It still runs on node {host.record.name}, and `dibs cancel {id}` stops it."
                raise NotFound(f"There is no job {id} in the backup that the store was restored from. {where}")
        if (kept := self.settings.keep_history) and id < self.store.next_job_id():
            raise NotFound(f"There is no job {id}. Jobs are erased {kept} after their end.")
        raise NotFound(f"There is no job {id}. `dibs ls --all` lists the jobs.")

    def _expect_commit(self) -> None:
        if self._commit is None:
            self._commit = self._loop.create_future()
            # All that is ready in this turn of the loop shares the commit.
            self._loop.call_soon(self.flush)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Surrounds each change to the core or the store. If it breaks, both go back to the last commit."""
        self._expect_commit()
        try:
            yield
        except DibsError:
            raise
        except Exception as error:
            raise self._roll_back(error) from error

    def apply(self, event: Event) -> None:
        with self.changing():
            scheduler.handle(self.cluster, event, time.time())

    def send_after_commit(self, link: Link, message: FromCoordinator) -> None:
        self._expect_commit()
        self._replies.append((link, message))

    async def committed(self) -> None:
        if self._commit is not None and (failure := await asyncio.shield(self._commit)):
            raise failure

    def present(self) -> Cluster:
        """For readers: all of it is saved, and its clock is right."""
        self.flush()
        self.cluster.now = time.time()
        return self.cluster

    def flush(self) -> None:
        """Runs a round and commits now. Readers call it first, so that they show only what is saved."""
        if self._commit is None:
            return
        began, is_round = perf_counter(), self.cluster.round_due or time.time() >= self.cluster.wake_at
        try:
            effects = scheduler.decide(self.cluster, time.time())
            decided = perf_counter()
            self.store.save(effects)
            self.ledger.record(effects)
            environments: dict[int, Raw] = {}
            binds = [(slot.node, self._bind(slot, leases, environments)) for slot, leases in effects.binds.values()]
            self.store.commit()
        except Exception as error:
            self._roll_back(error)
            return
        saved = perf_counter()
        if self.cluster.paused and not self.cluster.slots:
            self.store.empty_log()
        self._perform(effects, binds)
        self.counters.count(self.cluster, effects, decided - began if is_round else None, saved - decided)
        if self._alarm:
            self._alarm.cancel()
        if self.cluster.round_due:
            self._expect_commit()
        elif self.cluster.wake_at < NEVER:
            self._alarm = self._loop.call_later(self.cluster.wake_at - time.time() + 0.002, self._expect_commit)

    def _bind(self, slot: Slot, spans: list[Span], environments: dict[int, Raw]) -> Bind:
        bind = Bind(slot.id, slot.limits, [], {}, slot.ask.user, self.access.allows_root)
        for span in spans:
            spec, environment = self.store.spec(span.job)
            lines = self.store.lines(span.job, span.first, span.stop)
            lease = Lease(span.id, span.job, span.first, span.stop, span.attempt, Raw(spec), environment, lines)
            if gang := self.cluster.jobs[span.job].gang:
                lease.rendezvous, lease.local_rank = gang.rendezvous, span.local_rank
            bind.leases.append(lease)
            if environment not in environments:
                environments[environment] = Raw(self.store.environment(environment))
            bind.environments[environment] = environments[environment]
        return bind

    def _perform(self, effects: Effects, binds: list[tuple[str, Bind]]) -> None:
        for link, message in self._replies:
            link.send(message)
        for node, command in (*binds, *effects.commands):
            # A node that misses a command is put right when it next says hello.
            if node in self.links:
                self.links[node].send(command)
        self._finish_commit(None)
        self.planning.on_commit(effects)
        for job in (None, *(self._watchers.keys() & effects.jobs.keys())):
            self.wake(job)

    def _finish_commit(self, failure: DibsError | None) -> None:
        if self._commit is not None:
            self._commit.set_result(failure)
        self._commit = None
        self._replies.clear()

    def _roll_back(self, error: Exception) -> DibsError:
        self.counters.failures.inc()
        if isinstance(error, sqlite3.Error):
            failure: DibsError = self.store.failure("write to", error)
            log.error("%s", failure)
        else:
            failure = DibsError(f"The coordinator hit a bug ({error!r}) and changed nothing. Its log has more.")
            log.exception("Going back to the last commit")
        try:
            self.store.roll_back()
            self.cluster = self._load(self.cluster.last_id)
        except Exception:
            log.exception("The store cannot be read back; restarting")
            os._exit(1)
        self._finish_commit(failure)
        # Agents keep what was not acknowledged, and report it again when they reconnect.
        links, self.links = self.links, {}
        for link in links.values():
            link.drop(str(failure))
        return failure

    @contextmanager
    def watching(self, job: int | None) -> Iterator[asyncio.Future[None]]:
        """A future for the job's next change; with None, for the next commit."""
        future: asyncio.Future[None] = self._loop.create_future()
        watchers = self._watchers.setdefault(job, set())
        watchers.add(future)
        try:
            yield future
        finally:
            watchers.remove(future)
            if not watchers:
                del self._watchers[job]

    def wake(self, job: int | None) -> None:
        for future in self._watchers.get(job, ()):
            if not future.done():
                future.set_result(None)
