"""The hub's line to another cluster: it sends what it wants of its jobs there, and hears how they and the load are."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import aiohttp
from msgspec import DecodeError, msgpack, structs

from dibs_coordinator.core.events import EndedElsewhere, Held
from dibs_coordinator.core.model import Failure
from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.service.book import Known
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import spec_of
from dibs_shared import VERSION, api
from dibs_shared.api import State
from dibs_shared.carbon import Load, Order, Orders, Receipt, Receipts, Refusal
from dibs_shared.errors import BY_NAME, Denied, DibsError, Unreachable
from dibs_shared.spec import JobSpec
from dibs_shared.tokens import parse_token

log = logging.getLogger(__name__)
_BUSY_SECONDS, _IDLE_SECONDS, _CONNECT_SECONDS = 0.5, 15, 10
_TRIAL_KEPT_SECONDS, _REFUSAL_KEPT_SECONDS = 1800, 2
_MAX_TRIALS, _MAX_BYTES = 1000, 8 << 20
Reply = TypeVar("Reply")


async def call(token: str, method: str, path: str, kind: type[Reply], body: object = None) -> Reply:
    found = parse_token(token)
    headers = {"Authorization": f"Bearer {found}", "Content-Type": "application/msgpack"}
    headers |= {api.VERSION_HEADER: api.API_VERSION, "User-Agent": f"dibs/{VERSION}"}
    timeout = aiohttp.ClientTimeout(api.MAX_WAIT_SECONDS + _CONNECT_SECONDS, _CONNECT_SECONDS)
    data, pin = None if body is None else msgpack.encode(body), aiohttp.Fingerprint(found.fingerprint)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, headers=headers) as http,
            http.request(method, f"https://{found.address}{path}", data=data, ssl=pin) as response,
        ):
            if response.status == 200:
                return msgpack.decode(await response.read(), type=kind)
            problem = msgpack.decode(await response.read(), type=api.Problem)
    except aiohttp.ServerFingerprintMismatch:
        raise Unreachable(f"What answers at {found.address} is not the coordinator that made the token.") from None
    except (aiohttp.ClientError, OSError, DecodeError) as error:
        why = getattr(error, "strerror", None) or str(error) or "it takes too long"
        raise Unreachable(f"No answer from {found.address}: {why}.") from None
    raise BY_NAME.get(problem.error, DibsError)(problem.message)


class Trial(NamedTuple):
    """Whether the cluster would take a job."""

    record: Flexible  # An update makes a new one.
    refusal: Refusal | None
    at: float

    @property
    def is_old(self) -> bool:
        may_pass = self.refusal and not self.refusal.is_final
        return time.time() > self.at + (_REFUSAL_KEPT_SECONDS if may_pass else _TRIAL_KEPT_SECONDS)


class Remote:
    def __init__(self, coordinator: Coordinator, name: str, on_news: Callable[[], None]) -> None:
        self._coordinator, self.name, self._on_news = coordinator, name, on_news
        self.load: Load | None = None  # While it answers.
        self.problem = ""  # Empty, with no load, until it has been asked.
        self._trials: dict[int, Trial] = {}
        self.is_due = asyncio.Event()
        self._is_asking = False  # About jobs that the plan waits for.
        self._waiters: list[asyncio.Future[None]] = []
        self.task = asyncio.create_task(self._keep_in_step())

    def trial_of(self, record: Flexible) -> Trial | None:
        trial = self._trials.get(record.job)
        return trial if trial and trial.record is record else None

    async def ask_now(self) -> None:
        self._waiters.append(done := asyncio.Future[None]())
        self.is_due.set()
        await asyncio.wait([done, self.task], return_when=asyncio.FIRST_COMPLETED)

    async def _keep_in_step(self) -> None:
        while True:
            self.is_due.clear()
            waiters, self._waiters = self._waiters, []
            began, before = time.monotonic(), self.load is None and self.problem
            try:
                is_busy = await self._exchange()
            except DibsError as error:
                self.load, self.problem, is_busy = None, str(error), False
            except Exception as error:
                log.exception("Cluster %s could not be followed", self.name)
                self.load, self.problem, is_busy = None, f"The hub hit a bug ({error!r}).", False
            if before != (self.load is None and self.problem) or self._is_asking:
                self._on_news()
            self._is_asking = False
            for waiter in waiters:
                waiter.set_result(None)
            pause = _BUSY_SECONDS if is_busy else 6 * _BUSY_SECONDS if self.problem else _IDLE_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self.is_due.wait(), max(pause, min(_IDLE_SECONDS, 4 * (time.monotonic() - began)))
                )

    def _whole_spec(self, job: int) -> JobSpec:
        spec = spec_of(self._coordinator, job)
        if lines := self._coordinator.store.lines(job, 0, 1 << 62):
            spec.array, spec.each = None, lines
        return spec

    def _order(self, record: Flexible, user: str) -> Order:
        order = Order(record.key, user, record.serial, held=record.is_held, suspended=record.is_suspended)
        order.cancelled, order.cancelled_tasks = record.is_cancelled, record.cancelled_tasks
        order.requeues, order.only_failed, order.is_movable = record.requeues, record.only_failed, record.is_movable
        if record.phase == "handing":
            variables = self._coordinator.store.environment(self._coordinator.store.spec(record.job)[1])
            order.spec, order.environment = self._whole_spec(record.job), msgpack.decode(variables)
        return order

    def _orders(self, known: Known) -> tuple[Orders, dict[str, Flexible]]:
        coordinator, orders, records, size = self._coordinator, Orders(), {}, 0
        self._trials = {id: one for id, one in self._trials.items() if id in coordinator.book.unfinished}
        for id, record in coordinator.book.unfinished.items():
            if not ((job := coordinator.cluster.jobs.get(id)) and known.carries(job.ask.user)):
                continue
            is_untried = not (trial := self.trial_of(record)) or trial.is_old
            # A job that is requeued with its parent waits here for it.
            is_there = record.is_elsewhere and record.cluster == self.name and not job.unmet
            if is_there and (record.phase == "away" or size < _MAX_BYTES):
                orders.orders.append(order := self._order(record, job.ask.user))
                size += len(msgpack.encode(order)) if order.spec else 0
            elif record.may_leave and record.may_use(self.name) and is_untried and len(orders.trials) < _MAX_TRIALS:
                # No more of it is shown than its fit depends on. The empty order finds it, if this store is a backup.
                orders.trials[id] = job.ask.user, structs.replace(spec_of(coordinator, id), command=["?"], env={})
                orders.orders.append(Order(record.key, job.ask.user))
            else:
                continue
            records[record.key] = record
        return orders, records

    async def _exchange(self) -> bool:
        """Returns whether to ask again soon."""
        coordinator = self._coordinator
        coordinator.flush()  # No key leaves before the commit that records it.
        orders, records = self._orders(known := coordinator.book.clusters[self.name])
        self._is_asking = bool(orders.trials)
        try:
            reply = await call(known.token, "POST", "/v1/handovers", Receipts, orders)
        except Denied:  # The token may no longer be an admin's.
            me = await call(known.token, "GET", "/v1/me", api.Me)
            known.user = None if me.admin else me.user
            raise
        if reply.cluster != known.id:
            raise Unreachable("Another cluster answers in its place. Remove it, and add it again.")
        self.load, self.problem = reply.load, ""
        for key, asked in records.items():
            record, receipt = coordinator.book.unfinished.get(asked.job), reply.receipts.get(key)
            if not (record and receipt and record.key == key and record.job in coordinator.cluster.jobs):
                continue
            if asked.job in orders.trials:
                self._trials[asked.job] = Trial(asked, reply.refusals.get(asked.job), time.time())
                if not (receipt.job and record.may_leave):
                    continue
                record.phase, record.cluster, record.cluster_id = "handing", self.name, known.id
            if record.is_elsewhere:
                self._note(record, receipt)
        return len(records) > len(orders.trials) or len(orders.trials) == _MAX_TRIALS

    def _note(self, record: Flexible, receipt: Receipt) -> None:
        coordinator, there, before = self._coordinator, receipt.job, msgpack.encode(record)
        job = coordinator.cluster.jobs[record.job]
        if receipt.refusal and record.phase == "handing":
            record.phase, record.cluster, record.cancelled_tasks = "planned", None, []
            record.serial = max(record.serial, receipt.serial)
            self._trials[record.job] = Trial(record, receipt.refusal, time.time())
            record.refusals |= {self.name: receipt.refusal.text} if receipt.refusal.is_final else {}
            self._on_news()
            if record.is_cancelled:
                return end_elsewhere(coordinator, record, State.CANCELLED)
        elif there is None or sum(there.counts.values()) != job.size:
            message = f"Cluster {self.name} no longer knows of it, so whether it ran is not known."
            return end_elsewhere(coordinator, record, State.FAILED, Failure(0, "node-lost", None, message))
        else:
            if job.restored:  # That cluster has accounted for it.
                coordinator.apply(Held(job.id, True))
            if receipt.serial > record.serial:  # This store is a backup.
                record.serial, record.requeues = receipt.serial + record.is_cancelled, receipt.requeues
            if record.phase == "handing":
                record.phase = "away"
                coordinator.wake(job.id)  # Whoever follows its output.
                self._on_news()
            if receipt.serial == record.serial or not there.state.ended:
                record.there, record.running_since, record.stretches = there, receipt.running_since, receipt.stretches
            if receipt.serial == record.serial and there.state.ended:
                failure = Failure(0, there.reason, there.exit_code, there.message) if there.counts["failed"] else None
                with coordinator.changing():
                    coordinator.apply(EndedElsewhere(job.id, there.state, there.counts, failure, there.started_at))
        if msgpack.encode(record) != before:
            with coordinator.changing():
                coordinator.book.save(record)
        return None


def end_elsewhere(coordinator: Coordinator, record: Flexible, state: State, failure: Failure | None = None) -> None:
    """For a job of which no other cluster has, or will have, a record."""
    with coordinator.changing():
        record.phase, record.cluster, record.there, record.is_cancelled = "planned", None, None, False
        record.key = coordinator.book.new_key(record.job)
        coordinator.book.save(record)
        coordinator.apply(
            EndedElsewhere(record.job, state, {state: coordinator.cluster.jobs[record.job].size}, failure)
        )
