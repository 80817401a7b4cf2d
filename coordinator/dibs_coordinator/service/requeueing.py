"""Running tasks again, with the jobs that failed for want of them."""

from collections import Counter
from heapq import heapify, heappop, heappush

from dibs_coordinator.core.events import Requeued
from dibs_coordinator.core.model import Job
from dibs_coordinator.core.queue_rules import open_queue
from dibs_coordinator.service import flexible
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, select
from dibs_coordinator.service.operations import refuse_lone_ranks
from dibs_coordinator.service.submitting import check_room_for_jobs, outcomes_for
from dibs_shared import api
from dibs_shared.errors import Conflict


def requeue(coordinator: Coordinator, caller: Caller, request: api.Requeue) -> list[int]:
    wanted: dict[int, list[Target]] = {}
    for target in refuse_lone_ranks(coordinator, "requeue", select(coordinator, caller, request, with_ended=True)):
        outcomes_for(coordinator, target.job)  # A parent may have been erased.
        if target.job.ask.shape.inside:
            if request.ids:
                raise Conflict(f"Job {target.job.id} ran inside another. Use `dibs exec` again.")
            continue
        if not target.job.unfinished:
            open_queue(coordinator.cluster, target.job.ask.queue, target.job.ask.user)
        elif target.job.cancelling or (target.job.gang and target.job.gang.stopping == "cancel"):
            id = target.job.id
            raise Conflict(f"Job {id} is still being stopped. Run `dibs wait {id}`, then requeue it.")
        wanted.setdefault(target.job.id, []).append(target)

    for user, count in Counter(job.ask.user for (job, _), *_ in wanted.values() if not job.unfinished).items():
        check_room_for_jobs(coordinator, user, count)

    # A parent's id is below its child's, so going by id brings back every parent before its children.
    due, seen, requeued = list(wanted), set(wanted), []
    heapify(due)
    with coordinator.changing():
        while due:
            if not (job := coordinator.cluster.jobs.get(id := heappop(due)) or coordinator.history.job(id)):
                continue
            if job.id in wanted:
                changed = _requeue(coordinator, job, [one.positions for one in wanted[job.id]], request.failed)
            else:
                queue = coordinator.cluster.queues.by_name.get(job.ask.queue)
                if (
                    queue is None
                    or queue.children
                    or not all(coordinator.history.job(id) for id, _ in job.dependencies)
                ):
                    continue
                orphaned = job.failure and job.failure.reason == "dependency" and not job.cancelling
                changed = _requeue(coordinator, job, [range(job.size)] if orphaned else [], only_failed=True)
            if changed:
                requeued.append(job.id)
                for child in set(coordinator.history.dependents(job.id)) - seen:
                    seen.add(child)
                    heappush(due, child)
    return requeued


def _requeue(coordinator: Coordinator, job: Job, ranges: list[range], only_failed: bool) -> bool:
    if (record := coordinator.book.record(job.id)) is None:
        return _requeue_here(coordinator, job, ranges, only_failed)
    if not record.is_elsewhere:
        has_ended = not job.unfinished
        changed = _requeue_here(coordinator, job, ranges, only_failed)
        if not (changed and has_ended):
            return changed
    elif ranges and job.failure and job.failure.reason == "dependency":  # Its last requeue has yet to be sent.
        only_failed = record.only_failed
    elif not ranges or not record.there or (only_failed and not record.there.counts["failed"]):
        return False
    if record.is_elsewhere and not job.unfinished:
        if not coordinator.book.home_of(record):
            return False
        _requeue_here(coordinator, job, [range(job.size)], only_failed=False)
    flexible.requeued(coordinator, job, record, only_failed)
    return True


def _requeue_here(coordinator: Coordinator, job: Job, ranges: list[range], only_failed: bool) -> bool:
    if job.gang and ranges:  # A gang runs again whole, or not at all.
        if only_failed and (job.unfinished or not job.failed):
            return False
        only_failed = False
    finished = []
    for positions in () if job.gang and job.unfinished else ranges:
        reopened, job.failure = coordinator.history.reopen(job, positions, only_failed)
        finished += reopened
    running = [
        lease.first
        for lease in coordinator.cluster.running(job.id)
        if not only_failed and any(lease.first in one for one in ranges)
    ]
    if finished or job.unfinished:
        coordinator.apply(Requeued(job, finished, running, outcomes_for(coordinator, job)))
    return bool(finished or running)
