"""Requests that stop, hold and release jobs. Each adds the ids of those that it changes to `changed`."""

from functools import partial
from operator import itemgetter

from dibs_coordinator.core.events import Cancelled, Dismissed, Held, Paused
from dibs_coordinator.service import flexible, strays
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, spec_of
from dibs_coordinator.service.slices import Change, Steps, carry_out, select
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict
from dibs_shared.units import count_of


def refuse_lone_ranks(coordinator: Coordinator, verb: str, targets: list[Target]) -> list[Target]:
    for job, position in targets:
        flexible.check_tasks_can_be_named(coordinator, job, position, verb)
        if job.gang and position is not None:
            raise BadInput(f"The ranks of a gang stand and fall together. Name the whole job: {job.id}.")
    return targets


def cancel(coordinator: Coordinator, caller: Caller, request: api.Selection, changed: list[int]) -> Steps:
    changed += (unknown := strays.stop_unknown(coordinator, caller, request))
    if request.ids or not unknown:
        names = yield from select(coordinator, caller, request)
        # Children first, so that they end as cancelled and not as failed for want of their parent.
        names.sort(key=itemgetter(0), reverse=True)
        yield from carry_out(coordinator, caller, names, partial(_plan_cancel, coordinator), changed)


def _plan_cancel(coordinator: Coordinator, targets: list[Target]) -> Change:
    refuse_lone_ranks(coordinator, "cancel", targets)

    def change() -> list[int]:
        live = [
            (job.id, position)
            for job, position in targets
            if job.unfinished and (position is None or coordinator.cluster.span_at(job.id, position))
        ]
        for id, position in live:
            if not flexible.cancel(coordinator, id, position):
                coordinator.apply(Cancelled(id, position))
        strays.stop(coordinator, {id for id, position in live if position is None})
        return [id for id, _ in live]

    return change


def dismiss(coordinator: Coordinator, caller: Caller, request: api.Selection, changed: list[int]) -> Steps:
    """Ends the workers of an Executor that have yet to start."""
    names = yield from select(coordinator, caller, request)
    yield from carry_out(coordinator, caller, names, partial(_plan_dismissal, coordinator), changed)


def _plan_dismissal(coordinator: Coordinator, targets: list[Target]) -> Change:
    ids = sorted({job.id for job, _ in targets if job.id in coordinator.cluster.waiting})
    for id in ids:
        if not spec_of(coordinator, id).worker:
            raise Conflict(f"Job {id} is not an Executor's. `dibs cancel` ends it.")

    def change() -> list[int]:
        for id in ids:
            coordinator.apply(Dismissed(id))
        return ids

    return change


def hold(coordinator: Coordinator, caller: Caller, request: api.Selection, changed: list[int]) -> Steps:
    names = yield from select(coordinator, caller, request)
    plan = partial(_plan_hold, coordinator, held=True, by_id=bool(request.ids))
    # From the back of the line, so that no job passes an earlier one meanwhile.
    yield from carry_out(coordinator, caller, names[::-1], plan, changed)


def release(coordinator: Coordinator, caller: Caller, request: api.Selection, changed: list[int]) -> Steps:
    names = yield from select(coordinator, caller, request)
    plan = partial(_plan_hold, coordinator, held=False, by_id=bool(request.ids))
    yield from carry_out(coordinator, caller, names, plan, changed)


def _plan_hold(coordinator: Coordinator, targets: list[Target], held: bool, by_id: bool) -> Change:
    ids, planners = [], []
    for job, position in targets:
        if position is not None:
            raise BadInput(f"Holds are on whole jobs, not on tasks. Name the job: {job.id}.")
        spans = coordinator.cluster.spans_of(job.id)
        if job.unfinished and flexible.is_planners(coordinator, job):
            planners.append(job)
        elif not held or any(span.size > (span.started_at is not None) for span in spans):
            ids += [job.id] if job.unfinished and job.held != held else []
        elif by_id:
            why = "is already running; `dibs cancel` stops it" if job.unfinished else "has already ended"
            raise Conflict(f"Only waiting work can be held, and job {job.id} {why}.")
    if not held:
        strays.refuse_if_running(coordinator, ids + [job.id for job in planners])

    def change() -> list[int]:
        for id in ids:
            coordinator.apply(Held(id, held))
        return ids + [job.id for job in planners if flexible.set_held(coordinator, job, held, by_id)]

    return change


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
