"""Running tasks again, with the jobs that failed for want of them."""

from collections import Counter
from collections.abc import Generator
from heapq import heappop, heappush
from itertools import count

from dibs_coordinator.core.events import Requeued
from dibs_coordinator.core.model import Job
from dibs_coordinator.core.queue_rules import open_queue
from dibs_coordinator.service import flexible, slices
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.history import States
from dibs_coordinator.service.operations import refuse_lone_ranks
from dibs_coordinator.service.submitting import add_outcomes, check_room_for_jobs
from dibs_shared import api
from dibs_shared.errors import Conflict

Outcomes = dict[int, api.State]
_FAILED, _UNSUCCESSFUL = (api.State.FAILED,), (api.State.FAILED, api.State.CANCELLED)


def _only(request: api.Requeue) -> States:
    return _UNSUCCESSFUL if request.resume else _FAILED * request.failed


def _has_any(job: Job, only: States) -> bool:
    return not only or bool(job.failed or (job.cancelled and only == _UNSUCCESSFUL))


def requeue(coordinator: Coordinator, caller: Caller, request: api.Requeue, changed: list[int]) -> slices.Steps:
    """The jobs already in `changed` were requeued before a restart, and must not be again."""
    done, outcomes = set(changed), Outcomes()
    wanted = yield from _choose(coordinator, caller, request, done)
    # A parent's id is below its child's, so going by id brings back every parent before its children.
    due = sorted(seen := wanted.keys() | done)
    for step in count(1):
        if not due:
            return
        if (id := heappop(due)) not in done:
            with coordinator.changing():
                is_requeued = _visit(coordinator, id, wanted.get(id), _only(request), outcomes)
            changed += [id] * is_requeued
        if id in done or is_requeued:
            for child in set(coordinator.history.dependents(id)) - seen:
                seen.add(child)
                heappush(due, child)
        if due and step % slices.SLICE == 0:
            yield
            outcomes.clear()


def _choose(
    coordinator: Coordinator, caller: Caller, request: api.Requeue, done: set[int]
) -> Generator[None, None, dict[int, list[range]]]:
    """Returns the positions that are wanted of each job."""
    names = yield from slices.select(coordinator, caller, request, with_ended=True)
    wanted, returning = dict[int, list[range]](), Counter[str]()
    rerun, only = set[int](), _only(request)
    for number, part in enumerate(slices.sliced([name for name in names if name[0] not in done] if done else names)):
        if number:
            yield
        outcomes = Outcomes()
        for target in refuse_lone_ranks(coordinator, "requeue", slices.owned(coordinator, caller, part)):
            job = target.job
            if job.ask.shape.inside:
                if request.ids:
                    raise Conflict(f"Job {job.id} ran inside another. Use `dibs exec` again.")
                continue
            if job.id not in wanted:
                _check(coordinator, job, outcomes)
                if _has_any(job, only):
                    _check_order(coordinator, job, rerun, request.resume)
                    rerun.add(job.id)
                wanted[job.id] = []
                returning[job.ask.user] += not job.unfinished
            # One that has yet to start is left alone, though it may have started by its turn.
            is_new = job.unfinished == job.size and job.id not in coordinator.cluster.leases_of
            if not is_new or job.id in coordinator.book.unfinished:
                wanted[job.id].append(target.positions)
    for user, more in (+returning).items():
        check_room_for_jobs(coordinator, user, more)
    return wanted


def _check(coordinator: Coordinator, job: Job, outcomes: Outcomes) -> None:
    add_outcomes(coordinator, job, outcomes)  # A parent may have been erased.
    if not job.unfinished:
        open_queue(coordinator.cluster, job.ask.queue, job.ask.user)
    elif job.cancelling or (job.gang and job.gang.stopping == "cancel"):
        raise Conflict(f"Job {job.id} is still being stopped. Run `dibs wait {job.id}`, then requeue it.")


def _check_order(coordinator: Coordinator, job: Job, rerun: set[int], resume: bool) -> None:
    """A job that is under way does not wait for its parents again."""
    if (record := coordinator.book.record(job.id)) and record.is_elsewhere:
        if resume:
            raise Conflict(f"Job {job.id} went to another cluster, so --resume works only there. --failed works here.")
    elif job.unfinished and (job.started_at is not None or job.id in coordinator.cluster.leases_of):
        for parent, _ in job.dependencies:
            if parent in rerun or ((found := coordinator.cluster.jobs.get(parent)) and found.unfinished):
                raise Conflict(
                    f"Job {job.id} is under way, and would start again beside job {parent}, which it depends on. "
                    f"Run `dibs cancel {job.id}` first."
                )


def _visit(coordinator: Coordinator, id: int, ranges: list[range] | None, only: States, outcomes: Outcomes) -> bool:
    """Without `ranges`, it is the child of a requeued job. What can no longer be requeued is left as it is."""
    try:
        job = coordinator.job(id)
        add_outcomes(coordinator, job, outcomes)
        if ranges is not None:
            _check(coordinator, job, outcomes)
    except slices.REFUSALS:
        return False
    if ranges is None:
        queue = coordinator.cluster.queues.by_name.get(job.ask.queue)
        if queue is None or queue.children:
            return False
        orphaned = job.failure and job.failure.reason == "dependency" and not job.cancelling
        ranges, only = [range(job.size)] if orphaned else [], _FAILED
    return _requeue(coordinator, job, ranges, only, outcomes)


def _requeue(coordinator: Coordinator, job: Job, ranges: list[range], only: States, outcomes: Outcomes) -> bool:
    if (record := coordinator.book.record(job.id)) is None:
        return _requeue_here(coordinator, job, ranges, only, outcomes)
    if not record.is_elsewhere:
        has_ended = not job.unfinished
        changed = _requeue_here(coordinator, job, ranges, only, outcomes)
        if not (changed and has_ended):
            return changed
    elif ranges and job.failure and job.failure.reason == "dependency":  # Its last requeue has yet to be sent.
        only = _FAILED * record.only_failed
    elif not ranges or not record.there or (only and not record.there.counts["failed"]):
        return False
    if record.is_elsewhere and not job.unfinished:
        if not coordinator.book.home_of(record):
            return False
        _requeue_here(coordinator, job, [range(job.size)], only=(), outcomes=outcomes)
    flexible.requeued(coordinator, job, record, bool(only))
    return True


def _requeue_here(coordinator: Coordinator, job: Job, ranges: list[range], only: States, outcomes: Outcomes) -> bool:
    if job.gang and ranges:  # A gang runs again whole, or not at all.
        if only and (job.unfinished or not _has_any(job, only)):
            return False
        only = ()
    finished, job.failure = coordinator.history.reopen(job, [] if job.gang and job.unfinished else ranges, only)
    running = set() if only else {lease.first for lease in coordinator.cluster.running(job.id)}
    if running and range(job.size) not in ranges:
        running &= {positions.start for positions in ranges}  # Anything less than the job is one task.
    if finished or job.unfinished:
        coordinator.apply(Requeued(job, finished, running, outcomes))
    return bool(finished or running)
