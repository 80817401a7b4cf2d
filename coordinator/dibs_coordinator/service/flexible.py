"""What users' requests mean for a flexible job, which may be held by the planner or be on another cluster."""

import time
from datetime import UTC, datetime

from msgspec import structs

from dibs_coordinator.core.events import Held
from dibs_coordinator.core.model import Job
from dibs_coordinator.planner import deadlines
from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.planner.reading import amounts_of
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared.api import State
from dibs_shared.carbon import ANY, LOCAL, Load
from dibs_shared.errors import Conflict, Denied, NeverFits, NotFound
from dibs_shared.spec import JobSpec, deadline_of

MAX_JOBS = 20_000  # The solver takes about a minute over these.


def check(coordinator: Coordinator, job: Job, spec: JobSpec, refusal: str, loads: dict[str, Load | None]) -> Flexible:
    """`refusal` is why this cluster cannot run it, if so. Writes the deadline into the spec as a moment.
    `loads` keeps what has been read for earlier jobs of the request."""
    known, now = coordinator.book.clusters, time.time()
    for name in spec.cluster:
        if name not in (*known, ANY):
            raise NotFound(f"--cluster: there is no cluster {name!r}. `dibs cluster ls` lists them.")
        if name in known and not known[name].carries(job.ask.user):
            raise Denied(f"--cluster: {name} was added with a token of {known[name].user}, and takes only their jobs.")
    record = Flexible(job.id, deadline_of(spec, now), spec.cluster or [LOCAL], spec.suspendable, is_held=job.held)
    record.refusals = {LOCAL: refusal} if refusal and record.may_use(LOCAL) else {}
    record.key = coordinator.book.new_key(job.id)
    each = amounts_of(job.ask.shape)
    names = [name for name in known if record.may_use(name) and known[name].carries(job.ask.user)]
    loads |= {name: coordinator.planning.load_of(name) for name in names if name not in loads}
    fitting = [
        load
        for load in map(loads.get, names)
        if not (load and any(load.largest)) or all(map(float.__le__, each, load.largest))
    ]
    if not fitting:
        raise NeverFits(
            refusal or f"No node of {', '.join(names)} has the CPUs, memory and GPUs of one task. Ask for less."
        )
    if record.deadline is not None:
        deadlines.check(job, record.deadline, fitting, now)
        spec.deadline = datetime.fromtimestamp(record.deadline, UTC).isoformat(timespec="seconds")
    return record


def changed(coordinator: Coordinator, record: Flexible) -> None:
    record.serial += record.is_elsewhere
    with coordinator.changing():
        coordinator.book.save(record)
    coordinator.planning.on_change(record)


def cancel(coordinator: Coordinator, job: int, position: int | None) -> bool:
    """Returns whether that is done. A job elsewhere ends here only once it has ended there."""
    record = coordinator.book.unfinished.get(job)
    if record is None or not record.is_elsewhere or coordinator.job(job).unmet:
        return False
    record.is_cancelled |= position is None
    record.cancelled_tasks += [] if position is None else [position]
    changed(coordinator, record)
    return True


def check_tasks_can_be_named(coordinator: Coordinator, job: Job, position: int | None, verb: str) -> None:
    record = coordinator.book.record(job.id) if position is not None and job.size > 1 else None
    if record and (record.may_leave or record.phase == "handing" or (record.is_elsewhere and verb == "requeue")):
        raise Conflict(f"Job {job.id} may run on another cluster, and goes there whole. Name the whole job.")


def is_planners(coordinator: Coordinator, job: Job) -> bool:
    """Whether the core's hold on it is not its user's."""
    record = coordinator.book.unfinished.get(job.id)
    return bool(record and (record.phase != "here" or record.is_suspended))


def set_held(coordinator: Coordinator, job: Job, held: bool, by_id: bool) -> bool:
    """Returns whether that changed anything. To release by id what only the planner holds is to start it now."""
    record = coordinator.book.unfinished[job.id]
    is_waiting = record.phase == "planned" or record.is_suspended
    if held and by_id and record.there and not (is_waiting or record.there.counts["pending"] or record.is_held):
        raise Conflict(f"Only waiting work can be held, and job {job.id} is already running; `dibs cancel` stops it.")
    if job.restored and not held:
        coordinator.apply(Held(job.id, True))
    elif record.is_held == held:
        if held or not (by_id and is_waiting) or record.is_hurried:
            return False
        record.is_hurried = True
    record.is_held = held
    changed(coordinator, record)
    return True


def requeued(coordinator: Coordinator, job: Job, record: Flexible, only_failed: bool) -> None:
    """It runs again where it ran, and at once if it had been released."""
    if record.is_elsewhere:
        record.requeues, record.only_failed, record.cancelled_tasks = record.requeues + 1, only_failed, []
        record.there = record.there and structs.replace(
            record.there, state=State.PENDING, reason="restarting", message="", exit_code=None, ended_at=None
        )
    elif record.may_leave:
        record.refusals = {name: why for name, why in record.refusals.items() if name == LOCAL}
    record.is_cancelled = record.is_suspended = False
    record.done_seconds = 0
    if job.unfinished:
        coordinator.apply(Held(job.id, record.phase != "here" or record.is_held))
        changed(coordinator, record)
