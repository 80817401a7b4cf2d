"""Requests that stop, hold and release jobs. Each is checked whole before any of it is applied."""

from dibs_coordinator.core.events import Cancelled, Dismissed, Held, Paused
from dibs_coordinator.service import flexible, strays
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, select, spec_of
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict
from dibs_shared.units import count_of


def refuse_lone_ranks(coordinator: Coordinator, verb: str, targets: list[Target]) -> list[Target]:
    for job, position in targets:
        flexible.check_tasks_can_be_named(coordinator, job, position, verb)
        if job.gang and position is not None:
            raise BadInput(f"The ranks of a gang stand and fall together. Name the whole job: {job.id}.")
    return targets


def cancel(coordinator: Coordinator, caller: Caller, request: api.Selection) -> list[int]:
    unknown = strays.stop_unknown(coordinator, caller, request)
    if unknown and not request.ids:
        return unknown
    targets = [
        (job.id, position)
        for job, position in refuse_lone_ranks(coordinator, "cancel", select(coordinator, caller, request))
        if job.unfinished and (position is None or coordinator.cluster.span_at(job.id, position))
    ]
    # Children first, so that they end as cancelled and not as failed for want of their parent.
    for id, position in sorted(targets, key=lambda target: -target[0]):
        if not flexible.cancel(coordinator, id, position):
            coordinator.apply(Cancelled(id, position))
    strays.stop(coordinator, {id for id, position in targets if position is None})
    return unknown + list(dict.fromkeys(id for id, _ in targets))


def dismiss(coordinator: Coordinator, caller: Caller, request: api.Selection) -> list[int]:
    """Ends the workers of an Executor that have yet to start."""
    ids = [job.id for job, _ in select(coordinator, caller, request) if job.id in coordinator.cluster.waiting]
    for id in ids:
        if not spec_of(coordinator, id).worker:
            raise Conflict(f"Job {id} is not an Executor's. `dibs cancel` ends it.")
    for id in dict.fromkeys(ids):
        coordinator.apply(Dismissed(id))
    return ids


def hold(coordinator: Coordinator, caller: Caller, request: api.Selection) -> list[int]:
    return _set_held(coordinator, caller, request, held=True)


def release(coordinator: Coordinator, caller: Caller, request: api.Selection) -> list[int]:
    return _set_held(coordinator, caller, request, held=False)


def _set_held(coordinator: Coordinator, caller: Caller, request: api.Selection, held: bool) -> list[int]:
    ids, planners = [], []
    for job, position in select(coordinator, caller, request):
        if position is not None:
            raise BadInput(f"Holds are on whole jobs, not on tasks. Name the job: {job.id}.")
        spans = coordinator.cluster.spans_of(job.id)
        if job.unfinished and flexible.is_planners(coordinator, job):
            planners.append(job)
        elif not held or any(span.size > (span.started_at is not None) for span in spans):
            ids += [job.id] if job.unfinished and job.held != held else []
        elif request.ids:
            why = "is already running; `dibs cancel` stops it" if job.unfinished else "has already ended"
            raise Conflict(f"Only waiting work can be held, and job {job.id} {why}.")
    if not held:
        strays.refuse_if_running(coordinator, ids + [job.id for job in planners])
    for id in ids:
        coordinator.apply(Held(id, held))
    return ids + [job.id for job in planners if flexible.set_held(coordinator, job, held, by_id=bool(request.ids))]


def shut_down(coordinator: Coordinator, caller: Caller, request: api.Shutdown) -> list[int]:
    running = sorted(coordinator.cluster.leases_of)
    if running and not request.force:
        ids = ", ".join(map(str, running[:5])) + ", ..." * (len(running) > 5)
        raise Conflict(
            f"{count_of(len(running), 'job')} still running ({ids}). "
            "Wait, or run `dibs down --force` to cancel the running tasks."
        )
    coordinator.apply(Paused())
    return running
