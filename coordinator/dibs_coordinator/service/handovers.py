"""Jobs that a hub hands to this cluster. Each key makes one job or one refusal, however often it comes."""

from contextlib import suppress
from typing import NamedTuple

from dibs_coordinator.core.events import Cancelled, Held, Suspended
from dibs_coordinator.service import operations
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import api
from dibs_shared.carbon import Order
from dibs_shared.errors import BadInput, Conflict, Denied
from dibs_shared.services import check_user_name
from dibs_shared.spec import JobSpec


class Handover(NamedTuple):
    job: int | None
    refusal: str = ""
    serial: int = 0
    requeues: int = 0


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


def refusal_of(coordinator: Coordinator, caller: Caller, user: str, spec: JobSpec) -> str:
    try:
        if not coordinator.cluster.nodes.hosts:
            raise BadInput("It has no nodes.")
        operations.admit(coordinator, _as(coordinator, caller, user), api.Submission([_as_ordinary(coordinator, spec)]))
    except (BadInput, Conflict, Denied) as error:
        return str(error)
    return ""


def obey(coordinator: Coordinator, caller: Caller, order: Order) -> Handover | None:
    """None for a key that is not known here."""
    user, db = _as(coordinator, caller, order.user), coordinator.store.db
    query = "SELECT job, refusal, serial, requeues FROM handovers WHERE user = ? AND key = ?"
    row = db.execute(query, (order.user, order.key)).fetchone()
    if row is None and order.spec is None:
        return None
    before = row and Handover(*row)
    after = before or _take(coordinator, user, order)
    if after.job is not None and order.serial > after.serial:
        with suppress(Conflict):  # It is still being stopped. The order comes again.
            with suppress(BadInput):  # It has been erased, or its queue closed.
                _follow(coordinator, user, order, after.job, order.requeues > after.requeues)
            after = after._replace(serial=order.serial, requeues=order.requeues)
    if after != before:
        with coordinator.changing():
            db.execute("REPLACE INTO handovers VALUES (?, ?, ?, ?, ?, ?)", (order.user, order.key, *after))
    return after


def _take(coordinator: Coordinator, user: Caller, order: Order) -> Handover:
    """A refusal is recorded too, so that a copy of the request that was delayed cannot make the job after all."""
    assert order.spec
    if order.cancelled:
        return Handover(None, "It was cancelled before it arrived.")
    try:
        submission = api.Submission([_as_ordinary(coordinator, order.spec)], order.environment)
        return Handover(operations.submit(coordinator, user, submission)[0])
    except (BadInput, Conflict, Denied) as error:
        return Handover(None, str(error))


def _follow(coordinator: Coordinator, user: Caller, order: Order, job: int, requeue: bool) -> None:
    if requeue:
        operations.requeue(coordinator, user, api.Requeue([job], failed=order.only_failed))
    for position in order.cancelled_tasks if not coordinator.job(job).gang else ():
        coordinator.apply(Cancelled(job, position))
    if order.cancelled:
        coordinator.apply(Cancelled(job))
    else:
        coordinator.apply(Suspended(job) if order.suspended else Held(job, order.held))
