"""Flexible jobs as users see them: held by the planner, or on another cluster, which is then asked."""

from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from dibs_coordinator.core.model import Job
from dibs_coordinator.planner import footprint
from dibs_coordinator.planner.model import Flexible
from dibs_coordinator.planner.reading import amounts_of
from dibs_coordinator.service import remotes
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, spec_of
from dibs_shared.api import Footprint, JobDetail, JobInfo, State, Why
from dibs_shared.carbon import LOCAL
from dibs_shared.errors import Conflict, DibsError
from dibs_shared.moments import format_moment

Reply = TypeVar("Reply")
Info = TypeVar("Info", bound=JobInfo)
_FROM_THERE = ("state", "reason", "message", "exit_code", "counts", "started_at", "ended_at")


def progress(coordinator: Coordinator, target: Target, record: Flexible) -> dict[str, Any]:
    """The fields of its `JobInfo` that the core does not know."""
    fields: dict[str, Any] = {"cluster": record.cluster}
    if target.position is not None and not coordinator.cluster.span_at(target.job.id, target.position):
        return fields
    if record.is_elsewhere and record.there and (target.job.unfinished or record.there.state.ended):
        fields |= _as_here(record, record.there)
    if target.job.unfinished and (wait := _wait_of(coordinator, target.job, record)):
        state, fields["reason"], fields["message"] = wait
        fields |= {"state": state} if state else {}
    return fields


def _as_here(record: Flexible, there: JobInfo) -> dict[str, Any]:
    message = f"On {record.cluster}, as job {there.id}. {there.message}".strip()
    return {name: getattr(there, name) for name in _FROM_THERE} | {"message": message}


def _wait_of(coordinator: Coordinator, job: Job, record: Flexible) -> tuple[State | None, str, str] | None:
    is_handing = record.phase == "handing"
    if record.is_elsewhere and coordinator.planning.load_of(record.cluster or "") is None:
        doubt = "Whether it has the job is not known, so it is run nowhere else."
        message = f"Cluster {record.cluster} is not answering. {doubt if is_handing else 'This was last heard.'}"
        return State.PENDING if is_handing else None, "cluster-silent", message
    if record.is_elsewhere and (known := coordinator.book.home_of(record)) and not known.carries(job.ask.user):
        return None, "cluster-silent", f"The hub's token for {known.name} no longer carries your jobs. Ask an admin."
    if is_handing:
        return State.PENDING, "handing-over", f"It is on its way to {record.cluster}."
    if job.restored or record.is_held:
        return None
    if job.unmet:
        return State.PENDING, "dependency", f"It waits for job {next(iter(job.unmet))}."
    is_running = record.running_since if record.is_elsewhere else coordinator.cluster.running(job.id)
    if record.phase == "planned" or (record.is_suspended and not is_running):
        return State.HELD, *_why_held(coordinator, record)
    return None


def _why_held(coordinator: Coordinator, record: Flexible) -> tuple[str, str]:
    now, step = coordinator.cluster.now, coordinator.planning.steps.get(record.job)
    if step is None:
        if (answers := coordinator.planning.answers(record)) and all(answers.values()):
            why = " ".join(f"{name}: {refusal.text}" for name, refusal in answers.items() if refusal)
            return "no-cluster", f"No cluster takes it now. {why}"
        return "planning", "The planner is about to place it."
    start = next((start for start, _ in step.pieces if start > now), step.start_at)
    saving = 1 - step.grams / step.grams_at_once if step.grams is not None and step.grams_at_once else 0
    gain = (
        f"about {saving:.0%} less carbon"
        if saving >= 0.005 and coordinator.cluster.policy.carbon
        else "there is room then"
    )
    due = f", due {format_moment(record.deadline, now)}" if record.deadline else ""
    until = f"{'Suspended' if record.is_suspended else 'Held'} until {format_moment(start, now)} on {step.cluster}"
    return (
        "carbon" if "carbon" in gain else "planned",
        f"{until}: {gain}{due}. `dibs release {record.job}` starts it now.",
    )


def footprint_of(coordinator: Coordinator, job: Job) -> Footprint | None:
    """For a job that has ended, on a cluster that has a source of intensity."""
    book, record = coordinator.book, coordinator.book.record(job.id)
    known, home = book.clusters.get((record and record.cluster) or LOCAL), book.clusters[LOCAL]
    if job.unfinished or job.ask.shape.inside or not (known and (known.has_source or record)):
        return None
    ran = record.stretches if record and record.is_elsewhere else coordinator.history.stretches(job.id)
    if not ran:
        return None
    each, home = (
        amounts_of(job.ask.shape),
        home if home.has_source and not (record and LOCAL in record.refusals) else known,
    )
    grams = []
    for where, stretches in ((known, ran), (home, list(footprint.at_once(ran, job.submitted_at)))):
        series = book.intensity(where.name, min(stretches)[0], max(stop for _, stop, _ in stretches) + 1)
        grams.append(footprint.grams(stretches, where.power.kilowatts(each), series))
    return Footprint(footprint.kwh(ran, known.power.kilowatts(each)), grams[0], grams[1], home.name)


def is_there(coordinator: Coordinator, job: Job) -> bool:
    return bool((record := coordinator.book.record(job.id)) and record.phase == "away")


async def ask_there(
    coordinator: Coordinator, target: Target, method: str, path: str, kind: type[Reply], body: object = None
) -> Reply:
    record = coordinator.book.record(target.job.id)
    assert record and record.there
    if (known := coordinator.book.home_of(record)) is None:
        raise Conflict(f"It ran on cluster {record.cluster}, which has been removed, as job {record.there.id}.")
    task = (
        "" if target.position is None else f".{spec_of(coordinator, target.job.id).indices.index_at(target.position)}"
    )
    try:
        return await remotes.call(known.token, method, f"/v1/jobs/{record.there.id}{task}{path}", kind, body)
    except DibsError as error:
        raise type(error)(f"Cluster {known.name}: {error}") from None


async def complete(coordinator: Coordinator, target: Target, info: Info) -> Info:
    """Adds what only the other cluster knows: attempts, and single tasks' states."""
    is_enough = target.position is None and not isinstance(info, JobDetail)
    if is_enough or not is_there(coordinator, target.job) or info.reason == "cluster-silent":
        return info
    try:
        there = await ask_there(coordinator, target, "GET", "", JobDetail)
    except DibsError:
        if target.position is None:
            return info
        raise
    record = coordinator.book.record(target.job.id)
    fields = _as_here(record, there) if record and target.position is not None else {}
    if isinstance(info, JobDetail):
        fields |= {"attempts": there.attempts, "advice": there.advice, "refusals": there.refusals}
    return replace(info, **fields)


async def complete_why(coordinator: Coordinator, target: Target, why: Why) -> Why:
    record = coordinator.book.unfinished.get(target.job.id)
    if (
        record
        and record.phase == "away"
        and record.there
        and not record.is_suspended
        and why.reason != "cluster-silent"
    ):
        with suppress(DibsError):
            there = await ask_there(coordinator, target, "GET", "/why", Why)
            text = f"Job {why.id} is job {there.id} of cluster {record.cluster}. That cluster says, with its own ids:"
            return replace(there, id=why.id, text=f"{text}\n{there.text}")
    return why
