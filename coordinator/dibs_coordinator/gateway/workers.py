"""Relays an Executor's calls to its workers, and their replies back. All that must last is in the client and the
shepherds, so a restart here loses nothing."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from msgspec.structs import asdict

from dibs_coordinator.core.events import Dismissed
from dibs_coordinator.core.model import Attempt, Job, Span
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import spec_of
from dibs_shared import link
from dibs_shared.api import MAX_WAIT_SECONDS, State
from dibs_shared.errors import DibsError, NotFound, Unreachable
from dibs_shared.workers import MAX_PARCEL_BYTES, Collected, Ending, Mark, Marks, News, Parcel, Parcels, Taken

_SEND_SECONDS = 10
_ASK_AGAIN_SECONDS = 1
_BYTES_PER_COLLECTION = 32 << 20
# An Executor that lives asks for news at least twice in this time.
_FORSAKEN_SECONDS, _SWEEP_SECONDS = 2 * MAX_WAIT_SECONDS, 10


class _Question:
    """It outlasts the request that put it, so that a quiet worker costs the next request no message."""

    task: asyncio.Task[None]

    def __init__(self, progress: tuple[int, bool], length: int) -> None:
        self.progress, self.length = progress, length
        self.answer: link.Answer | None = None

    @property
    def has_more(self) -> bool:
        return bool(self.answer and self.answer.data and len(self.answer.data[0]) == self.length)


class _Lengths:
    """How much to ask each worker of one request for: a share, or for a few that have much to say, the most."""

    def __init__(self, workers: int) -> None:
        self._share, self._spare = min(MAX_PARCEL_BYTES, _BYTES_PER_COLLECTION // workers), _BYTES_PER_COLLECTION

    def after(self, before: _Question | None) -> int:
        if before and before.has_more and self._spare:
            self._spare -= MAX_PARCEL_BYTES
            return MAX_PARCEL_BYTES
        return self._share


class Workers:
    def __init__(self, coordinator: Coordinator, agents: Agents) -> None:
        self._coordinator, self._agents = coordinator, agents
        self._questions: dict[tuple[int, int, int], _Question] = {}
        self._asked_at: dict[int, float] = {}  # By job.

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with suppress(DibsError):  # It has been logged, and is tried again.
                self.dismiss_forsaken(time.monotonic())

    def dismiss_forsaken(self, now: float) -> None:
        """Else each of a dead program's waiting workers would start in its turn, and hold its place for a while."""
        cluster = self._coordinator.present()
        self._asked_at = {id: self._asked_at.get(id, now) for id in cluster.leases_of.keys() & cluster.waiting.keys()}
        for id in [id for id, at in self._asked_at.items() if now > at + _FORSAKEN_SECONDS]:
            if not spec_of(self._coordinator, id).worker:
                self._asked_at[id] = math.inf
            elif id in cluster.waiting:
                self._coordinator.apply(Dismissed(id))

    def _find(self, call: Call, marks: Sequence[Mark]) -> Iterator[tuple[Job, Span | None]]:
        """Each mark's job, and where its task is if that is unfinished."""
        cluster, jobs = self._coordinator.present(), {}
        for id in {mark.job for mark in marks}:
            call.caller.check_owns(job := self._coordinator.job(id))
            self._asked_at[id] = time.monotonic()
            spans = {span.first: span for span in cluster.spans_of(id)}
            jobs[id] = job, spans, [span for span in spans.values() if span.size > 1]
        for mark in marks:
            job, spans, long_spans = jobs[mark.job]
            if mark.position >= job.size:
                raise NotFound(f"Job {job.id} has no worker {mark.position}.")
            around = (span for span in long_spans if span.first <= mark.position < span.stop)
            yield job, spans.get(mark.position) or next(around, None)

    async def send(self, call: Call, body: Parcels) -> Taken:
        parcels = body.parcels
        spans = [span for _, span in self._find(call, parcels)]
        return Taken(await asyncio.gather(*map(self._feed, parcels, spans)))

    async def _feed(self, parcel: Parcel, span: Span | None) -> bool:
        if span and _runs(span, parcel) and self._coordinator.cluster.leases.get(span.id) is span:
            slot = self._coordinator.cluster.slot_of(span).slot
            feed = partial(link.Feed, slot=slot.id, lease=span.id, offset=parcel.offset, data=parcel.data)
            with suppress(Unreachable, TimeoutError):
                async with asyncio.timeout(_SEND_SECONDS):
                    return not (await self._agents.ask(slot.node, feed)).error
        return False

    async def collect(self, call: Call, body: Marks) -> Collected:
        marks = body.marks
        if not (news := self._gather(call, marks)):
            with ExitStack() as stack:
                changes = [stack.enter_context(self._coordinator.watching(id)) for id in {mark.job for mark in marks}]
                await asyncio.wait(changes, timeout=MAX_WAIT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            news = self._gather(call, marks)
        return Collected(news)

    def _gather(self, call: Call, marks: list[Mark]) -> list[News]:
        lengths, found, size = _Lengths(len(marks)), [], 0
        for mark, (job, span) in zip(marks, self._find(call, marks), strict=True):
            look = self._of_unfinished if span and span.attempt == mark.attempt else self._of_ended
            if (news := look(mark, job, span, lengths)) and size < 2 * _BYTES_PER_COLLECTION:
                found.append(news)
                size += len(news.data)
        return found

    def _of_unfinished(self, mark: Mark, job: Job, span: Span | None, lengths: _Lengths) -> News | None:
        cluster = self._coordinator.cluster
        if span and _runs(span, mark):
            answer = self._answer(mark, cluster.slot_of(span).slot.node, span, lengths)
            if answer and answer.data:
                return _news(mark, job, answer.data[0], cluster.now - (span.started_at or 0))
        return None

    def _of_ended(self, mark: Mark, job: Job, span: Span | None, lengths: _Lengths) -> News | None:
        history, positions = self._coordinator.history, range(mark.position, mark.position + 1)
        attempt = next(iter(history.attempts(job.id, positions, 1, f"attempt = {mark.attempt}")), None)
        if attempt is None:
            state = next((tasks.state for tasks in history.never_ran(job.id, positions)), State.FAILED)
            failure = job.failure if state is State.FAILED else None
            reason, message = (failure.reason, failure.message) if failure else (None, "")
            ending = Ending(state, reason, message, False, False, bool(span), span.attempt if span else mark.attempt)
            return News(**asdict(mark), ending=ending)
        answer = None
        if self._may_have_replies(attempt):
            if (answer := self._answer(mark, attempt.node, None, lengths)) is None:
                return None
            if any(answer.data):
                return _news(mark, job, answer.data[0], attempt.ended_at - (attempt.started_at or 0))
        is_whole = bool(answer and not answer.error)
        goes_on = bool(span) or not attempt.final
        ending = Ending(attempt.state, attempt.reason, attempt.message, True, is_whole, goes_on, mark.attempt + 1)
        return News(**asdict(mark), ending=ending)

    def _may_have_replies(self, attempt: Attempt) -> bool:
        """A silent node is waited for, unless it has been given up."""
        if attempt.reason == "node-lost":
            return bool(self._agents.link_to(attempt.node))
        return attempt.reason != "start-failed" and attempt.node in self._coordinator.cluster.nodes.rows

    def _answer(self, mark: Mark, node: str, lease: Span | None, lengths: _Lengths) -> link.Answer | None:
        """None until the node has answered."""
        key, progress = (mark.job, mark.position, mark.attempt), (mark.offset, lease is None)
        question = self._questions.get(key)
        if question is None or question.progress < progress:
            if question:
                question.task.cancel()
            question = self._questions[key] = _Question(progress, lengths.after(question))
            running = (lease.slot, lease.id) if lease else (None, 0)
            collect = link.Collect(0, *key, mark.offset, question.length, *running)
            question.task = asyncio.create_task(self._ask(question, node, collect))
        return question.answer if question.progress == progress else None

    async def _ask(self, question: _Question, node: str, collect: link.Collect) -> None:
        def numbered(request: int) -> link.Collect:
            collect.request = request
            return collect

        with suppress(Unreachable, TimeoutError):
            async with asyncio.timeout(2 * MAX_WAIT_SECONDS):
                question.answer = await self._agents.ask(node, numbered)
            self._coordinator.wake(collect.job)
        await asyncio.sleep(MAX_WAIT_SECONDS if question.answer and question.answer.data else _ASK_AGAIN_SECONDS)
        del self._questions[collect.job, collect.position, collect.attempt]
        self._coordinator.wake(collect.job)


def _runs(span: Span, mark: Mark) -> bool:
    return span.started_at is not None and (span.first, span.attempt) == (mark.position, mark.attempt)


def _news(mark: Mark, job: Job, data: bytes, seconds: float) -> News:
    return News(**asdict(mark), data=data, seconds=seconds, time_limit=job.ask.time)
