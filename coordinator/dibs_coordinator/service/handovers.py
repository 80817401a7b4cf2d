"""Jobs that a hub hands to this cluster. Each key makes one job at most, however often it comes."""

from contextlib import suppress
from typing import NamedTuple

from dibs_coordinator.core.events import Cancelled, Held, Suspended
from dibs_coordinator.service import requeueing, submitting
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import api
from dibs_shared.carbon import Order, Refusal
from dibs_shared.errors import BadInput, Conflict, Denied, DibsError, NeverFits
from dibs_shared.services import check_user_name
from dibs_shared.spec import JobSpec


class Handover(NamedTuple):
    job: int | None
    serial: int = 0  # Of the last order that was obeyed or refused. A restore makes it negative: not known.
    requeues: int = 0
    refusal: Refusal | None = None


def _as(coordinator: Coordinator, caller: Caller, user: str) -> Caller:
    check_user_name(user)
    if not caller.is_admin and user != caller.name:
        raise Denied(f"The hub's token is {caller.name}'s, so it cannot run jobs of {user}.")
    return coordinator.access.user(user, caller.token)


def _as_ordinary(coordinator: Coordinator, spec: JobSpec) -> JobSpec:
    """The hub has done the waiting and the choosing."""
    spec.deadline, spec.cluster, spec.suspendable, spec.hold = None, [], False, False
    spec.after, spec.after_any, spec.after_fail = [], [], []
    spec.queue = spec.queue if spec.queue in coordinator.cluster.queues.by_name else "default"
    return spec


def _refusal(error: DibsError) -> Refusal:
    return Refusal(str(error), isinstance(error, NeverFits | Denied))


def refusal_of(coordinator: Coordinator, caller: Caller, user: str, spec: JobSpec) -> Refusal | None:
    try:
        submitting.admit(coordinator, _as(coordinator, caller, user), api.Submission([_as_ordinary(coordinator, spec)]))
    except (BadInput, Conflict, Denied) as error:
        return _refusal(error)
    return None


def obey(coordinator: Coordinator, caller: Caller, order: Order) -> Handover | None:
    """None for a key that is not known here."""
    user, db = _as(coordinator, caller, order.user), coordinator.store.db
    query = "SELECT job, serial, requeues FROM handovers WHERE user = ? AND key = ?"
    row = db.execute(query, (order.user, order.key)).fetchone()
    after = before = Handover(*row) if row else Handover(None, -1)
    if before.job is None:
        if order.spec is None:
            return None
        if order.serial <= before.serial:  # It may be a copy that was delayed, and the job elsewhere by now.
            return before._replace(refusal=Refusal("It was refused before."))
        after = _take(coordinator, user, order)
    if after.job is not None and order.serial > max(0, after.serial):
        with suppress(Conflict):  # It is still being stopped. The order comes again.
            with suppress(BadInput):  # It has been erased, or its queue closed.
                if order.cancelled or not (after.serial < 0 or coordinator.job(after.job).restored):
                    _follow(coordinator, user, order, after.job, order.requeues > after.requeues and after.serial >= 0)
            after = after._replace(serial=order.serial, requeues=order.requeues)
    if after != before:
        with coordinator.changing():
            query = "REPLACE INTO handovers (user, key, job, serial, requeues) VALUES (?, ?, ?, ?, ?)"
            db.execute(query, (order.user, order.key, *after[:3]))
    return after


def _take(coordinator: Coordinator, user: Caller, order: Order) -> Handover:
    assert order.spec
    try:
        if order.cancelled:
            raise Conflict("It was cancelled before it arrived.")
        submission = api.Submission([_as_ordinary(coordinator, order.spec)], order.environment)
        return Handover(submitting.submit(coordinator, user, submission)[0], requeues=order.requeues)
    except (BadInput, Conflict, Denied) as error:
        return Handover(None, order.serial, refusal=_refusal(error))


def _follow(coordinator: Coordinator, user: Caller, order: Order, job: int, requeue: bool) -> None:
    if requeue:
        # Without a pause, so that it shares its commit with the record of the order.
        list(requeueing.requeue(coordinator, user, api.Requeue([job], failed=order.only_failed), []))
    for position in order.cancelled_tasks if not coordinator.job(job).gang else ():
        coordinator.apply(Cancelled(job, position))
    if order.cancelled:
        coordinator.apply(Cancelled(job))
    else:
        coordinator.apply(Suspended(job) if order.suspended else Held(job, order.held))
