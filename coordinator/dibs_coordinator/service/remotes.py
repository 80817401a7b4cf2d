"""The hub's line to another cluster: it sends what it wants of its jobs there, and hears how they and the load are."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import aiohttp
from msgspec import DecodeError, msgpack, structs

from dibs_coordinator.core.events import EndedElsewhere, Held
from dibs_coordinator.core.model import Failure
from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.operations import spec_of
from dibs_shared import VERSION, api
from dibs_shared.api import State
from dibs_shared.carbon import Load, Order, Orders, Receipt, Receipts
from dibs_shared.errors import BY_NAME, DibsError, Unreachable
from dibs_shared.spec import JobSpec
from dibs_shared.tokens import parse_token

log = logging.getLogger(__name__)
_BUSY_SECONDS, _IDLE_SECONDS, _CONNECT_SECONDS = 0.5, 15, 10
_TRIAL_KEPT_SECONDS = 1800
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


class Remote:
    def __init__(self, coordinator: Coordinator, name: str, on_news: Callable[[], None]) -> None:
        self._coordinator, self.name, self._on_news = coordinator, name, on_news
        self.load: Load | None = None  # While it answers.
        self.problem = ""  # Empty, with no load, until it has been asked.
        self.trials: dict[int, tuple[str, float]] = {}  # By job: why it would be refused, and when that was said.
        self.is_due = asyncio.Event()
        self.is_asking = False  # About jobs that the plan waits for.
        self._waiters: list[asyncio.Future[None]] = []
        self.task = asyncio.create_task(self._keep_in_step())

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
            if before != (self.load is None and self.problem) or self.is_asking:
                self._on_news()
            self.is_asking = False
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

    def _orders(self) -> tuple[Orders, dict[str, int]]:
        coordinator, orders, jobs, size = self._coordinator, Orders(), {}, 0
        self.trials = {id: one for id, one in self.trials.items() if id in coordinator.book.unfinished}
        for id, record in coordinator.book.unfinished.items():
            if not (job := coordinator.cluster.jobs.get(id)):
                continue
            is_untried = self.trials.get(id, ("", 0))[1] < time.time() - _TRIAL_KEPT_SECONDS
            if record.is_elsewhere and record.cluster == self.name and (record.phase == "away" or size < _MAX_BYTES):
                order = Order(
                    record.key, job.ask.user, record.serial, held=record.is_held, suspended=record.is_suspended
                )
                order.cancelled, order.cancelled_tasks = record.is_cancelled, record.cancelled_tasks
                order.requeues, order.only_failed, order.is_movable = (
                    record.requeues,
                    record.only_failed,
                    record.is_movable,
                )
                if record.phase == "handing":
                    variables = coordinator.store.environment(coordinator.store.spec(id)[1])
                    order.spec, order.environment = self._whole_spec(id), msgpack.decode(variables)
                    size += len(msgpack.encode(order))
                orders.orders.append(order)
                jobs[record.key] = id
            elif record.may_leave and record.may_use(self.name) and is_untried and len(orders.trials) < _MAX_TRIALS:
                # No more of it is shown than its fit depends on.
                orders.trials[id] = job.ask.user, structs.replace(spec_of(coordinator, id), command=["?"], env={})
        return orders, jobs

    async def _exchange(self) -> bool:
        """Returns whether to ask again soon."""
        coordinator = self._coordinator
        coordinator.flush()  # No key leaves before the commit that records it.
        known, (orders, jobs) = coordinator.book.clusters[self.name], self._orders()
        self.is_asking = bool(orders.trials)
        reply = await call(known.token, "POST", "/v1/handovers", Receipts, orders)
        if reply.cluster != known.id:
            raise Unreachable("Another cluster answers in its place. Remove it, and add it again.")
        self.load, self.problem = reply.load, ""
        self.trials |= {id: (reply.refusals.get(id, ""), time.time()) for id in orders.trials}
        for key, id in jobs.items():
            record = coordinator.book.unfinished.get(id)
            if record and record.key == key and record.is_elsewhere and key in reply.receipts:
                self._note(record, reply.receipts[key])
        return bool(jobs) or len(orders.trials) == _MAX_TRIALS

    def _note(self, record: Flexible, receipt: Receipt) -> None:
        coordinator, there, before = self._coordinator, receipt.job, msgpack.encode(record)
        job = coordinator.cluster.jobs[record.job]
        if receipt.refusal and record.phase == "handing":
            record.phase, record.cluster, record.refusals[self.name] = "planned", None, receipt.refusal
            record.cancelled_tasks = []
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
        coordinator.book.save(record)
        coordinator.apply(
            EndedElsewhere(record.job, state, {state: coordinator.cluster.jobs[record.job].size}, failure)
        )
