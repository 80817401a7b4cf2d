"""Users' requests, turned into events. Each is checked whole before any of it is applied."""

import time
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from msgspec import msgpack

from dibs_coordinator.core.commands import make_job
from dibs_coordinator.core.events import Cancelled, Held, Paused, Requeued, Submitted
from dibs_coordinator.core.model import Job
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict, NotFound
from dibs_shared.spec import JobSpec, check_spec, check_variables
from dibs_shared.units import count_of

_decode_spec = msgpack.Decoder(JobSpec).decode


class Target(NamedTuple):
    job: Job
    position: int | None = None

    @property
    def positions(self) -> range:
        return range(self.job.size) if self.position is None else range(self.position, self.position + 1)


def spec_of(coordinator: Coordinator, job: int) -> JobSpec:
    return _decode_spec(coordinator.store.spec(job)[0])


def find(coordinator: Coordinator, name: int | str) -> Target:
    id, index = api.parse_id(str(name))
    job = coordinator.job(id)
    if index is None:
        return Target(job)
    spec = spec_of(coordinator, id)
    position = spec.indices.position_of(index)
    if position is None:
        has = f"Its tasks are {spec.array}." if spec.array else f"It is not an array; call it {id}."
        raise NotFound(f"Job {id} has no task {index}. {has}")
    return Target(job, position)


def _select(coordinator: Coordinator, selection: api.Selection, with_ended: bool = False) -> list[Target]:
    coordinator.flush()
    if selection.filtered == bool(selection.ids):
        raise BadInput("Name the jobs either by id, or with --user, --queue or --name.")
    ids = selection.ids or coordinator.history.matching(selection, with_ended)
    return [find(coordinator, id) for id in dict.fromkeys(ids)]


def _outcomes(coordinator: Coordinator, job: Job) -> dict[int, api.State]:
    parents = [coordinator.job(parent) for parent, _ in job.dependencies]
    return {parent.id: parent.outcome for parent in parents if parent.outcome}


def submit(coordinator: Coordinator, user: str, request: api.Submission) -> list[int]:
    if len(request.jobs) > api.MAX_JOBS_PER_REQUEST:
        limit = f"{api.MAX_JOBS_PER_REQUEST:,}"
        raise BadInput(
            f"One request takes {limit} jobs, not {len(request.jobs):,}. Send several, or an array."
        )
    check_variables(request.environment)
    store, now = coordinator.store, time.time()
    jobs, lines, outcomes = [], {}, {}
    for id, spec in enumerate(request.jobs, store.next_job_id()):
        check_spec(spec)
        if spec.each:
            lines[id], spec.array, spec.each = spec.each, f"1-{len(spec.each)}", None
        job = make_job(id, user, spec, now)
        jobs.append(job)
        if job.dependencies:
            try:
                outcomes.update(_outcomes(coordinator, job))
            except NotFound as error:
                raise NotFound(f"--after: {error}") from None
    with coordinator.changing():
        coordinator.apply(Submitted(jobs, outcomes))
        specs = zip(jobs, map(msgpack.encode, request.jobs), strict=True)
        store.add_specs(specs, store.add_environment(request.environment))
        for id, texts in lines.items():
            store.add_lines(id, texts)
    return [job.id for job in jobs]


def cancel(coordinator: Coordinator, user: str, request: api.Selection) -> list[int]:
    targets = [
        (job.id, position)
        for job, position in _select(coordinator, request)
        if job.unfinished and (position is None or coordinator.cluster.span_at(job.id, position))
    ]
    # Children first, so that they end as cancelled and not as failed for want of their parent.
    for id, position in sorted(targets, key=lambda target: -target[0]):
        coordinator.apply(Cancelled(id, position))
    return list(dict.fromkeys(id for id, _ in targets))


def hold(coordinator: Coordinator, user: str, request: api.Selection) -> list[int]:
    return _set_held(coordinator, request, held=True)


def release(coordinator: Coordinator, user: str, request: api.Selection) -> list[int]:
    return _set_held(coordinator, request, held=False)


def _set_held(coordinator: Coordinator, request: api.Selection, held: bool) -> list[int]:
    ids = []
    for job, position in _select(coordinator, request):
        if position is not None:
            raise BadInput(f"Holds are on whole jobs, not on tasks. Name the job: {job.id}.")
        spans = coordinator.cluster.spans_of(job.id)
        if not held or any(span.size > (span.started_at is not None) for span in spans):
            ids += [job.id] if job.unfinished and job.held != held else []
        elif request.ids:
            why = "is already running; `dibs cancel` stops it" if job.unfinished else "has already ended"
            raise Conflict(f"Only waiting work can be held, and job {job.id} {why}.")
    for id in ids:
        coordinator.apply(Held(id, held))
    return ids


def requeue(coordinator: Coordinator, user: str, request: api.Requeue) -> list[int]:
    wanted: dict[int, list[Target]] = {}
    for target in _select(coordinator, request, with_ended=True):
        if target.job.cancelling and target.job.unfinished:
            id = target.job.id
            raise Conflict(f"Job {id} is still being cancelled. Run `dibs wait {id}`, then requeue it.")
        wanted.setdefault(target.job.id, []).append(target)

    # A parent's id is below its child's, so going by id brings back every parent before its children.
    due, seen, requeued = list(wanted), set(wanted), []
    heapify(due)
    with coordinator.changing():
        while due:
            job = coordinator.job(heappop(due))
            if job.id in wanted:
                changed = _requeue(
                    coordinator, job, [one.positions for one in wanted[job.id]], request.failed
                )
            else:
                orphaned = job.failure and job.failure.reason == "dependency" and not job.cancelling
                changed = _requeue(coordinator, job, [range(job.size)] if orphaned else [], only_failed=True)
            if changed:
                requeued.append(job.id)
                for child in set(coordinator.history.dependents(job.id)) - seen:
                    seen.add(child)
                    heappush(due, child)
    return requeued


def _requeue(coordinator: Coordinator, job: Job, ranges: list[range], only_failed: bool) -> bool:
    finished = []
    for positions in ranges:
        reopened, job.failure = coordinator.history.reopen(job, positions, only_failed)
        finished += reopened
    running = [
        lease.first
        for lease in coordinator.cluster.leases_of.get(job.id, {}).values()
        if lease.started_at is not None and not only_failed and any(lease.first in one for one in ranges)
    ]
    if finished or job.unfinished:
        coordinator.apply(Requeued(job, finished, running, _outcomes(coordinator, job)))
    return bool(finished or running)


def shut_down(coordinator: Coordinator, user: str, request: api.Shutdown) -> list[int]:
    running = sorted(coordinator.cluster.leases_of)
    if running and not request.force:
        ids = ", ".join(map(str, running[:5])) + ", ..." * (len(running) > 5)
        raise Conflict(
            f"{count_of(len(running), 'job')} still running ({ids}). "
            "Wait, or run `dibs down --force` to cancel the running tasks."
        )
    coordinator.apply(Paused())
    return running
