"""Requests that make a job. Each is checked whole before any of it is applied."""

import time
from collections.abc import Callable, Container
from operator import methodcaller
from typing import NamedTuple

from msgspec import msgpack, structs

from dibs_coordinator.core import why
from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.events import Submitted
from dibs_coordinator.core.model import Ask, Job, Shape, Where
from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.service import administration, flexible
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import find, spec_of
from dibs_shared import api
from dibs_shared.carbon import Load
from dibs_shared.errors import BadInput, Conflict, Denied, NeverFits, NotFound, TooLarge
from dibs_shared.options import flag_of
from dibs_shared.spec import DEPENDENCIES, JobSpec, check_spec, check_variables
from dibs_shared.units import count_of

_MAX_DRY_RUNS = 100
_MAX_GUESTS = 256
_EXEC_FIELDS = ("env", "umask", "split_stderr", "takes_input", "window")


def check_room_for_jobs(coordinator: Coordinator, user: str, more: int) -> None:
    has, most = coordinator.cluster.jobs_by_user[user], coordinator.settings.max_jobs
    if most is not None and has + more > most:
        raise TooLarge(f"You have {count_of(has, 'unfinished job')}, and the limit is {most:,}. Wait, or use an array.")


def add_outcomes(
    coordinator: Coordinator, job: Job, outcomes: dict[int, api.State], unborn: Container[int] = ()
) -> None:
    """Of its parents that have ended. Many jobs may share one, which is then read once."""
    for parent, _ in job.dependencies:
        if parent not in outcomes and parent not in unborn and (outcome := coordinator.job(parent).outcome):
            outcomes[parent] = outcome


def _name_earlier_jobs(spec: JobSpec, id: int, first_id: int) -> set[int]:
    """Puts ids in place of the dependencies that count back within the submission, and returns them."""
    earlier = set()
    for name in DEPENDENCIES:
        for place, parent in enumerate(parents := getattr(spec, name)):
            if parent < first_id - id:
                raise BadInput(f"{flag_of(name)}: {parent} counts back past the first job submitted. Give an id.")
            if parent < 0:
                parents[place] = id + parent
                earlier.add(id + parent)
    return earlier


class Admitted(NamedTuple):
    jobs: list[Job]
    lines: dict[int, list[str]]
    outcomes: dict[int, api.State]  # Of the ended jobs that they depend on.
    flexible: list[Flexible]


def admit_flexible(
    coordinator: Coordinator,
    admit_by: Callable[[Admitter], Job],
    admitter: Admitter,
    spec: JobSpec,
    loads: dict[str, Load | None],
) -> tuple[Job, Flexible]:
    """It is held, until the planner releases it."""
    try:
        job, refusal = admit_by(admitter), ""
    except NeverFits as error:
        if not spec.may_leave:
            raise
        job, refusal = admit_by(Admitter(coordinator.cluster, must_fit=False)), str(error)
    record, job.held = flexible.check(coordinator, job, spec, refusal, loads), True
    return job, record


def admit(coordinator: Coordinator, caller: Caller, request: api.Submission) -> Admitted:
    if caller.name == "root" and not coordinator.access.allows_root:
        raise Denied("This cluster runs no jobs as root. Submit as an ordinary user, or set allow_root.")
    check_room_for_jobs(coordinator, caller.name, len(request.jobs))
    check_variables(request.environment)
    admitter, now, loads = Admitter(coordinator.cluster), time.time(), dict[str, Load | None]()
    jobs, lines, outcomes, records = admitted = Admitted([], {}, {}, [])
    for id, spec in enumerate(request.jobs, first_id := coordinator.store.next_job_id()):
        check_spec(spec)
        earlier = _name_earlier_jobs(spec, id, first_id) if spec.after or spec.after_any or spec.after_fail else ()
        if texts := spec.take_lines():
            lines[id] = texts
        if spec.is_flexible:
            admit_by = methodcaller("admit", id, spec, caller.name, caller.is_admin, now)
            job, record = admit_flexible(coordinator, admit_by, admitter, spec, loads)
            records.append(record)
        else:
            job = admitter.admit(id, spec, caller.name, caller.is_admin, now)
        jobs.append(job)
        if job.dependencies:
            try:
                add_outcomes(coordinator, job, outcomes, earlier)
            except NotFound as error:
                raise NotFound(f"--after: {error}") from None
    if names := {name for job in jobs for name, _ in job.ask.shape.volumes}:
        administration.check_room_for_volumes(coordinator, caller.name, names)
    if len(coordinator.book.unfinished) + len(records) > flexible.MAX_JOBS and records:
        raise TooLarge(f"The planner takes {flexible.MAX_JOBS:,} unfinished jobs. Wait, or use an array.")
    return admitted


def dry_run(coordinator: Coordinator, caller: Caller, request: api.Submission) -> list[api.Why]:
    """Each job is tried alone."""
    if len(request.jobs) > _MAX_DRY_RUNS:
        raise BadInput(f"A dry run takes up to {_MAX_DRY_RUNS} jobs.")
    cluster = coordinator.present()
    admitted, answers = admit(coordinator, caller, request), []
    for job, spec in zip(admitted.jobs, request.jobs, strict=True):
        if spec.is_flexible:
            text = (
                "It would be taken. The planner would choose when and where it starts, and `dibs plan` would show that."
            )
            answers.append(api.Why(id=None, state=api.State.HELD, reason="planning", message=text, text=text))
        else:
            answers.append(why.dry_run(cluster, job, spec, caller.is_admin, admitted.outcomes))
    return answers


def exec_in(coordinator: Coordinator, id: str, request: api.Exec) -> list[int]:
    """Makes a job that asks for nothing, and runs inside a task's allocation, as that task's user."""
    coordinator.flush()
    cluster, store, target, asked = coordinator.cluster, coordinator.store, find(coordinator, id), request.spec
    running = target.running(cluster)
    if (record := coordinator.book.unfinished.get(target.job.id)) and record.there:
        raise Conflict(f"Job {id} is on cluster {record.cluster}. There, use `dibs exec {record.there.id}`.")
    if not running:
        raise Conflict(f"Job {id} is not running. `dibs why {id}` says why.")
    slot = cluster.slot_of(min(running)).slot
    spec = JobSpec(asked.command, cpus=0, grace="0s", name=f"exec-{id}", cwd=spec_of(coordinator, target.job.id).cwd)
    spec = structs.replace(spec, **{name: getattr(asked, name) for name in _EXEC_FIELDS})
    check_spec(spec)
    check_room_for_jobs(coordinator, slot.ask.user, 1)
    if sum(one.limits.inside == slot.id for one in cluster.host_of(slot).slots.values()) >= _MAX_GUESTS:
        raise Conflict(f"{_MAX_GUESTS} commands are running inside job {id}, which is the limit. End some.")
    where = Where(tolerate=tuple(cluster.host_of(slot).record.settings.taints), node=slot.node)
    ask = Ask(slot.ask.queue, slot.ask.user, Shape(0, where=where, inside=slot.id), protected=True)
    job = Job(store.next_job_id(), f"exec-{id}", spec.command[0], ask, time.time())
    with coordinator.changing():
        coordinator.apply(Submitted([job], {}))
        store.add_specs([(job, msgpack.encode(spec))], store.spec(target.job.id)[1])
    return [job.id]


def submit(coordinator: Coordinator, caller: Caller, request: api.Submission) -> list[int]:
    store, (jobs, lines, outcomes, records) = coordinator.store, admit(coordinator, caller, request)
    with coordinator.changing():
        coordinator.apply(Submitted(jobs, outcomes))
        specs = zip(jobs, map(msgpack.encode, request.jobs), strict=True)
        store.add_specs(specs, store.add_environment(request.environment))
        for id, texts in lines.items():
            store.add_lines(id, texts)
        for record in records:
            flexible.changed(coordinator, record)
    return [job.id for job in jobs]
