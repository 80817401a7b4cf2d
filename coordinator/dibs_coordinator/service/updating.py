"""Changing what waiting jobs ask for."""

from functools import partial
from operator import methodcaller
from typing import Any

from msgspec import msgpack, structs

from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.events import Held, Updated
from dibs_coordinator.core.model import Job
from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.service import flexible
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, spec_of
from dibs_coordinator.service.slices import Change, Steps, carry_out, select
from dibs_coordinator.service.submitting import admit_flexible
from dibs_shared import api
from dibs_shared.carbon import Load
from dibs_shared.errors import BadInput, Conflict
from dibs_shared.options import flag_of
from dibs_shared.spec import CHANGEABLE, OPTIONS, JobSpec, check_spec


def update(coordinator: Coordinator, caller: Caller, request: api.Update, changed: list[int]) -> Steps:
    changes = OPTIONS.read_all(request.options)
    if fixed := changes.keys() - CHANGEABLE:
        raise BadInput(f"{flag_of(min(fixed))} cannot be changed. Cancel the job and submit it again.")
    if not changes:
        raise BadInput("Say what to change, as in: dibs update 12 --cpus 2")
    names = yield from select(coordinator, caller, request)
    plan = partial(_plan_update, coordinator, caller, changes, bool(request.ids))
    yield from carry_out(coordinator, caller, names, plan, changed)


def _plan_update(
    coordinator: Coordinator, caller: Caller, changes: dict[str, Any], by_id: bool, targets: list[Target]
) -> Change:
    cluster, admitter = coordinator.cluster, Admitter(coordinator.cluster)
    updated: list[tuple[Job, JobSpec, Flexible | None]] = []
    loads: dict[str, Load | None] = {}
    for job, position in targets:
        if position is not None:
            raise BadInput(f"Only whole jobs can be changed. Name the job: {job.id}.")
        before = coordinator.book.unfinished.get(job.id)
        if (
            job.id not in cluster.waiting
            or (before and before.is_elsewhere)
            or (job.gang and (job.id in cluster.leases_of or job.unfinished < job.size))
        ):
            if not by_id:
                continue
            _check_for_rerun(coordinator, job, changes)
        replaced = {"cpus": None} if "cores" in changes else {"cores": None} if "cpus" in changes else {}
        spec = structs.replace(spec_of(coordinator, job.id), **replaced | changes)
        if spec.queue != job.ask.queue and job.id in cluster.leases_of:
            raise Conflict(
                f"Job {job.id} has tasks running in queue {job.ask.queue}. Hold it, and move it once they end."
            )
        if bool(spec.tasks) != bool(job.gang):
            raise BadInput(f"Job {job.id} is not a gang, and cannot become one. Submit it again.")
        check_spec(spec)
        admit_by = methodcaller("admit", job.id, spec, job.ask.user, caller.is_admin, job.submitted_at, job.ask.queue)
        is_untouched = job.unfinished == job.size and job.started_at is None and job.id not in cluster.leases_of
        if (before or spec.is_flexible) and is_untouched:
            new, record = admit_flexible(coordinator, admit_by, admitter, spec, loads)
            record.is_held = before.is_held if before and flexible.is_planners(coordinator, job) else job.held
            if before:
                record.key, record.serial = before.key, before.serial
            updated.append((new, spec, record))
        elif changes.keys() & {"deadline", "suspendable", "cluster"}:
            raise Conflict(f"Job {job.id} has started, so it is too late to plan it afresh.")
        else:
            updated.append((admit_by(admitter), spec, None))

    def change() -> list[int]:
        with coordinator.changing():
            for job, spec, planned in updated:
                if job.id in cluster.jobs:
                    coordinator.apply(Updated(job))
                else:
                    coordinator.history.revise(job)
                coordinator.store.replace_spec(job.id, msgpack.encode(spec))
                coordinator.on_update(job.id)
                if planned:
                    if not cluster.jobs[job.id].held:  # Holding it anew would end a restore's doubt.
                        coordinator.apply(Held(job.id, True))
                    flexible.changed(coordinator, planned)
        return [job.id for job, *_ in updated]

    return change


def _check_for_rerun(coordinator: Coordinator, job: Job, changes: dict[str, Any]) -> None:
    """Failed tasks do not wait, but may be given more before they are requeued."""
    if not job.failed or (job.gang and job.unfinished) or job.ask.shape.inside or coordinator.book.record(job.id):
        raise Conflict(
            f"Only waiting or failed work can be changed, and job {job.id} has started, left or ended. Submit it again."
        )
    if fixed := changes.keys() & {"queue", "tasks", "min_tasks", "per_node", "within", "deadline", "cluster"}:
        raise Conflict(f"{flag_of(min(fixed))} is for waiting work, and job {job.id} has failed. Submit it again.")
