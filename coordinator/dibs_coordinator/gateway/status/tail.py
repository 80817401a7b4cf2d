"""Where to begin reading a task's output so as to see its end, however long it is."""

from functools import partial

from dibs_coordinator.core.model import Span
from dibs_coordinator.gateway import elsewhere
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.service.lookup import Target, spec_of
from dibs_shared import link
from dibs_shared.api import Cursor
from dibs_shared.errors import Conflict

TAIL_BYTES = 128 << 10
_PROBES, _LONGEST_BYTES = 64, 1 << 42
_MAX_ATTEMPTS = 10_000


async def find(agents: Agents, target: Target) -> Cursor:
    """Of a whole job, its first task."""
    coordinator, position = agents.coordinator, target.positions.start
    if elsewhere.is_there(coordinator, target.job):
        return Cursor(position)
    ended = coordinator.history.attempts(target.job.id, range(position, position + 1), _MAX_ATTEMPTS)
    sizes = [(one.attempt, one.stdout_bytes or 0, one.stderr_bytes or 0) for one in ended]
    lease = coordinator.cluster.span_at(target.job.id, position)
    if lease and lease.first == position and lease.started_at is not None:
        sizes.append((lease.attempt, *await _sizes_so_far(agents, lease)))
    room = TAIL_BYTES
    for attempt, stdout, stderr in reversed(sizes):
        if stdout + stderr > room:
            return Cursor(position, attempt, max(0, stdout - room), max(0, stderr - room))
        room -= stdout + stderr
    return Cursor(position)


async def _sizes_so_far(agents: Agents, lease: Span) -> tuple[int, int]:
    """The link has no word for a file's size, so single bytes are asked for, closer and closer to its end."""
    slot, spec = agents.coordinator.cluster.slot_of(lease).slot, spec_of(agents.coordinator, lease.job)
    path, start = spec.output_file(lease.job, lease.first, lease.attempt, slot.node), lease.output_offset
    piece = partial(link.Piece, lease.job, lease.first, lease.attempt)

    async def size_of(stderr: bool) -> int:
        size, stride = 0, _LONGEST_BYTES
        while stride > TAIL_BYTES // 8:
            stride //= _PROBES
            pieces = [piece(stderr, path, start + size + step * stride, 1) for step in range(1, _PROBES)]
            answer = await agents.ask(slot.node, partial(link.Read, pieces=pieces, user=slot.ask.user))
            if answer.error:
                raise Conflict(answer.error)
            size += stride * sum(map(bool, answer.data[:_PROBES]))
        return size

    return await size_of(stderr=False), await size_of(stderr=True) if spec.split_stderr and not path else 0
