"""A task's output and input, relayed through its node's link. A cursor or an offset makes every request
safe to repeat, so a client carries on where it was after any restart."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import pairwise, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from dibs_coordinator.gateway import elsewhere
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, find, spec_of
from dibs_shared import link
from dibs_shared.api import MAX_WAIT_SECONDS, Chunk, Cursor, Input, InputReceipt, Output, OutputRequest
from dibs_shared.errors import BadInput, Conflict, Unreachable
from dibs_shared.spec import JobSpec

CHUNK_BYTES = 1 << 20
_ATTEMPTS_PER_READ = 500
# For one user's jobs on one node. Reports share the link, and so wait behind no more than these chunks.
_READS_AT_ONCE = 4


class _Source(NamedTuple):
    """One attempt's output. A size is None until it is known."""

    position: int
    attempt: int
    node: str
    offset: int
    sizes: tuple[int | None, int | None]
    slot: int | None = None  # Set while it runs.


class Streams:
    def __init__(self, coordinator: Coordinator, agents: Agents) -> None:
        self._coordinator, self._agents = coordinator, agents
        self._turns: defaultdict[tuple[str, str], asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, _READS_AT_ONCE)
        )

    async def output(self, call: Call, body: OutputRequest) -> Output:
        return await self._output(call.part("id"), body.cursor, body.follow)

    async def input(self, call: Call, body: Input) -> InputReceipt:
        return await self._input(call.part("id"), body)

    async def _output(self, id: str, cursor: Cursor, follow: bool) -> Output:
        """Tasks come in the order of their indices, so their lines never mix."""
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                while True:
                    self._coordinator.flush()
                    target = find(self._coordinator, id)
                    with self._coordinator.watching(target.job.id) as change:
                        try:
                            output = await self._read(target, cursor, follow)
                        except Unreachable:
                            if not follow:
                                raise
                            with self._coordinator.watching(None) as commit:
                                await commit
                            continue
                        if output.chunks or output.done:
                            return output
                        if output.cursor == cursor:
                            await change
                        cursor = output.cursor
        return Output([], cursor, done=False)

    async def _read(self, target: Target, cursor: Cursor, follow: bool) -> Output:
        if elsewhere.is_there(self._coordinator, target.job):
            request = OutputRequest(cursor=cursor, follow=follow)
            output = await elsewhere.ask_there(self._coordinator, target, "POST", "/output", Output, request)
            # A follower goes on until the end is known here too.
            return replace(output, done=output.done and not (follow and target.job.unfinished))
        job, wanted = target.job.id, target.positions
        spans = [
            span
            for span in self._coordinator.cluster.spans_of(job)
            if span.first < wanted.stop and span.stop > max(wanted.start, cursor.position)
        ]
        # A follower may not pass a task that has yet to finish.
        stop = min([wanted.stop, *(max(span.first, wanted.start) + 1 for span in spans if follow)])
        unread = range(max(wanted.start, cursor.position), stop)
        first_attempt = cursor.attempt if unread.start == cursor.position else 0
        sources = [
            _Source(one.position, one.attempt, one.node, one.output_offset, (one.stdout_bytes, one.stderr_bytes))
            for one in self._coordinator.history.attempts_with_output(job, unread, first_attempt, _ATTEMPTS_PER_READ)
        ]
        for span in spans:
            if span.started_at is not None and span.first in unread:
                node = self._coordinator.cluster.slot_of(span).slot.node
                source = _Source(span.first, span.attempt, node, span.output_offset, (None, None), span.slot)
                if source[:2] >= (cursor.position, cursor.attempt):
                    sources.append(source)
        if not sources:
            # Moving up to the first unfinished task spares the next read the tasks before it.
            reached = max(cursor, Cursor(stop - 1)) if follow and spans else cursor
            return Output([], reached, done=not (follow and spans))
        sources = sorted(sources)[:_ATTEMPTS_PER_READ]
        for number, (source, following) in enumerate(pairwise(sources)):
            # Where a lost attempt's output ends in an --output file is told by the next attempt.
            if source.sizes[0] is None and following.position == source.position and following.offset:
                sources[number] = source._replace(sizes=(following.offset - source.offset, 0))
        if sources[0][:2] != (cursor.position, cursor.attempt):
            cursor = Cursor(*sources[0][:2])
        return await self._fetch(job, target.job.ask.user, _batch(sources), cursor, follow)

    async def _fetch(self, job: int, user: str, sources: list[_Source], cursor: Cursor, follow: bool) -> Output:
        spec, last = spec_of(self._coordinator, job), sources[-1]
        pieces = [
            piece
            for source in sources
            for piece in _pieces(job, spec, source, (cursor.stdout, cursor.stderr) if source is sources[0] else (0, 0))
        ]
        async with self._turns[user, last.node]:
            answer = await self._agents.ask(last.node, partial(link.Read, pieces=pieces, user=user))
        if answer.error or len(answer.data) != len(pieces):
            raise Conflict(answer.error or f"Node {last.node} gave an answer that does not fit the question.")
        if pieces and not (any(answer.data) or pieces[0].path or None in last.sizes):
            kept = self._coordinator.settings.output_kept
            why = f" Output is kept for {kept}; --output writes it to a file of your own." * bool(kept)
            raise Conflict(f"The output of job {job} has been deleted from node {last.node}.{why}")
        chunks = [
            Chunk(spec.indices.index_at(piece.position), data, piece.stderr)
            for piece, data in zip(pieces, answer.data, strict=True)
            if data
        ]
        more = any(len(data) == CHUNK_BYTES for data in answer.data)
        if len(sources) > 1 or not (more or (follow and last.slot is not None)):
            return Output(chunks, Cursor(last.position, last.attempt + 1), done=False)
        stdout = cursor.stdout + sum(len(chunk.data) for chunk in chunks if not chunk.stderr)
        stderr = cursor.stderr + sum(len(chunk.data) for chunk in chunks if chunk.stderr)
        if not chunks and last.slot is not None and (agent := self._agents.link_to(last.node)):
            agent.send(link.Watch(last.slot, job, stdout + stderr))
        return Output(chunks, Cursor(last.position, last.attempt, stdout, stderr), done=False)

    async def _input(self, id: str, request: Input) -> InputReceipt:
        """Only the first attempt reads it: what that has consumed cannot be sent again."""
        if len(request.data) > CHUNK_BYTES:
            raise BadInput(f"Input comes in pieces of at most {CHUNK_BYTES:,} bytes.")
        coordinator = self._coordinator
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                while True:
                    coordinator.flush()
                    if elsewhere.is_there(coordinator, (target := find(coordinator, id)).job):
                        return await elsewhere.ask_there(coordinator, target, "POST", "/input", InputReceipt, request)
                    span = next(coordinator.cluster.spans_of(target.job.id), None)
                    if span is None or span.attempt > 1:
                        return InputReceipt(taken=False, closed=True)
                    with coordinator.watching(None) as commit:
                        if span.started_at is not None:
                            slot = coordinator.cluster.slot_of(span).slot
                            feed = partial(
                                link.Feed,
                                slot=slot.id,
                                lease=span.id,
                                offset=request.offset,
                                data=request.data,
                                window=request.window,
                            )
                            with suppress(Unreachable):
                                error = (await self._agents.ask(slot.node, feed)).error
                                return InputReceipt(taken=not error, closed=bool(error))
                        await commit
        return InputReceipt(taken=False)


def _batch(sources: list[_Source]) -> list[_Source]:
    """The first source alone, or as many small finished ones of one node as fit in a chunk."""
    room = CHUNK_BYTES

    def fits(source: _Source) -> bool:
        nonlocal room
        room -= sum(CHUNK_BYTES if size is None else size for size in source.sizes)
        return room > 0 and source.node == sources[0].node

    return list(takewhile(fits, sources)) or sources[:1]


def _pieces(job: int, spec: JobSpec, source: _Source, done: tuple[int, int]) -> list[link.Piece]:
    path = spec.output_file(job, source.position, source.attempt, source.node)
    pieces = []
    for stderr in (False, True) if spec.split_stderr and not path else (False,):
        size = source.sizes[stderr]
        length = CHUNK_BYTES if size is None else min(CHUNK_BYTES, size - done[stderr])
        if length > 0:
            offset = source.offset + done[stderr]
            pieces.append(link.Piece(job, source.position, source.attempt, stderr, path, offset, length))
    return pieces
