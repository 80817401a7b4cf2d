"""Jobs and tasks as users see them."""

from collections.abc import Iterable
from typing import Any

from msgspec import msgpack
from msgspec.structs import asdict, replace

from dibs_coordinator.core.cluster import Occupancy
from dibs_coordinator.core.model import Attempt, Job, Span
from dibs_coordinator.core.reasons import Explainer
from dibs_coordinator.core.why import explain
from dibs_coordinator.gateway import advice, elsewhere
from dibs_coordinator.service import flexible
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, spec_of
from dibs_shared.api import (
    AttemptInfo,
    History,
    JobDetail,
    JobInfo,
    Listing,
    Page,
    PastJob,
    RunningTask,
    State,
    Used,
    Why,
)
from dibs_shared.indices import Indices
from dibs_shared.spec import JobSpec
from dibs_shared.units import count_of, parse_duration

MAX_ATTEMPTS_SHOWN = 20
_NO_TASKS = {state.value: 0 for state in State}


class Views:
    """Good for one request: it remembers what it has worked out."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._cluster, self._history = coordinator, coordinator.present(), coordinator.history
        self._indices: dict[int, Indices] = {}
        self._explainer = Explainer(coordinator.cluster)

    def info(self, target: Target) -> JobInfo:
        job, position, shape = *target, target.job.ask.shape
        command = self._coordinator.store.short_command(job.id) or [job.program, "..."]
        progress = self._of_job(job) if position is None else self._of_task(job, position)
        if record := self._coordinator.book.record(job.id):
            progress |= elsewhere.progress(self._coordinator, target, record)
        return JobInfo(
            id=job.id,
            name=job.name,
            user=job.ask.user,
            queue=job.ask.queue,
            priority=job.ask.priority,
            gpus=shape.milligpus / 1000,
            command=command,
            cpus=shape.least_millicpus / 1000,
            mem=shape.mem,
            submitted_at=job.submitted_at,
            **progress,
        )

    def _of_job(self, job: Job) -> dict[str, Any]:
        running = Target(job).running(self._cluster)
        counts = _NO_TASKS | {"succeeded": job.succeeded, "failed": job.failed, "cancelled": job.cancelled}
        counts["running"] = len(running)
        counts["held" if job.held else "pending"] = job.unfinished - len(running)
        state, exit_code = job.outcome, None
        if state is None:
            state, reason, message = self._progress(job, running)
        elif state is State.FAILED and (failure := job.failure):
            reason, exit_code, message = failure.reason, failure.exit_code, failure.message
            if job.size > 1 and reason != "dependency":
                task = f"{job.id}.{self._index(job, failure.position)}"
                message = f"{count_of(job.failed, 'task')} failed, first {task}: {message}"
        else:
            reason, exit_code, message = None, 0 if state is State.SUCCEEDED else None, ""
        times = {"started_at": job.started_at, "ended_at": job.ended_at}
        return {"state": state, "reason": reason, "message": message, "exit_code": exit_code, "counts": counts} | times

    def _of_task(self, job: Job, position: int) -> dict[str, Any]:
        fields: dict[str, Any] = dict.fromkeys(("reason", "exit_code", "started_at", "ended_at"))
        if self._cluster.span_at(job.id, position):
            running = Target(job, position).running(self._cluster)
            fields["state"], fields["reason"], fields["message"] = self._progress(job, running, whole=False)
            fields["started_at"] = running[0].started_at if running else None
        elif attempt := self._history.final_attempt(job.id, position):
            fields |= {name: getattr(attempt, name) for name in (*fields, "state", "message")}
        else:
            state = self._history.never_ran(job.id, range(position, position + 1))[0].state
            fields |= {"state": state, "message": "It never started."}
            fields["reason"] = "dependency" if state is State.FAILED else None
        return fields | {"task": self._index(job, position), "counts": _NO_TASKS | {fields["state"].value: 1}}

    def _index(self, job: Job, position: int) -> int:
        if job.id not in self._indices:
            self._indices[job.id] = spec_of(self._coordinator, job.id).indices
        return self._indices[job.id].index_at(position)

    def _progress(self, job: Job, running: list[Span], whole: bool = True) -> tuple[State, str | None, str]:
        cluster = self._cluster
        for lease in running:
            slot = cluster.slot_of(lease).slot
            if slot.eviction and len(running) == 1:
                return State.RUNNING, "evicting", slot.eviction.message
            if not cluster.host_of(slot).connected:
                node = slot.node
                return (
                    State.RUNNING,
                    "node-silent",
                    f"Node {node} is not answering. Whether the task still runs is unknown.",
                )
        if running and job.cancelling:
            return State.RUNNING, "cancelling", "It ends when all its processes have."
        if running:
            return State.RUNNING, None, ""
        is_between_tasks = whole and job.unfinished < job.size and job.id in cluster.leases_of
        if is_between_tasks and any(one.slot.deferred is None for one in cluster.slots_of(job.id)):
            return State.RUNNING, None, ""
        reason, message = self._explainer.briefly(job)
        return State.HELD if job.held else State.PENDING, reason, message

    def detail(self, target: Target) -> JobDetail:
        job, spec = target.job, spec_of(self._coordinator, target.job.id)
        ended = self._history.failed_attempts(job, MAX_ATTEMPTS_SHOWN) if target.position is None else []
        ended += self._history.attempts(job.id, target.positions, MAX_ATTEMPTS_SHOWN)
        ended = sorted(list(dict.fromkeys(ended))[:MAX_ATTEMPTS_SHOWN])
        running = target.running(self._cluster)[:MAX_ATTEMPTS_SHOWN]
        attempts = [_ended(spec, one) for one in ended] + [self._under_way(spec, one) for one in running]
        for one in attempts if spec.array else ():
            # The indices of --each count its lines from 1, and an array has none.
            one.line = next(iter(self._coordinator.store.lines(job.id, one.task - 1, one.task)), None)
        return JobDetail(
            **asdict(replace(self.info(target), command=spec.command)),
            **{name: getattr(spec, name) for name in _SHOWN_AS_GIVEN},
            time=parse_duration(spec.time) if spec.time else None,
            grace=parse_duration(spec.grace),
            evicted_by=job.evicted_by,
            refusals=self._explainer.refusals(job),
            attempts=attempts,
            carbon=elsewhere.footprint_of(self._coordinator, job) if target.position is None else None,
            disk=job.ask.shape.limits.disk,
            advice=list(advice.about(job.ask.shape, attempts)),
        )

    def _under_way(self, spec: JobSpec, lease: Span) -> AttemptInfo:
        slot = self._cluster.slot_of(lease).slot
        return AttemptInfo(
            task=spec.indices.index_at(lease.first),
            attempt=lease.attempt,
            state=State.RUNNING,
            node=slot.node,
            started_at=lease.started_at,
            pinned=slot.limits.pinned,
            numa=tuple(id for id, _ in slot.limits.numa),
            gpus=slot.limits.gpus,
            used=self._used(slot.id),
        )

    def _used(self, slot: int) -> Used | None:
        cluster = self._cluster
        if (usage := cluster.usage.get(slot)) is None:
            return None
        idle = cluster.now - cluster.gpus_idle_since[slot] if slot in cluster.gpus_idle_since else None
        return Used(usage.millicpus / 1000, usage.mem, usage.disk, usage.gpu_percent, usage.gpu_mem, idle)

    def running_tasks(self, among: Iterable[Occupancy] | None = None) -> list[RunningTask]:
        tasks = []
        for occupancy in self._cluster.slots.values() if among is None else among:
            slot, lease = occupancy.slot, occupancy.first
            if lease.started_at is not None:
                job, ask = self._cluster.jobs[lease.job], slot.ask
                index = self._index(job, lease.first) if job.size > 1 else None
                tasks.append(
                    RunningTask(
                        job=job.id,
                        task=index,
                        name=job.name,
                        user=ask.user,
                        queue=ask.queue,
                        node=slot.node,
                        started_at=lease.started_at,
                        cpus=slot.limits.millicpus / 1000,
                        mem=slot.limits.mem,
                        gpus=ask.shape.milligpus / 1000,
                        used=self._used(slot.id),
                    )
                )
        return tasks

    def past(self, page: Page) -> History:
        jobs, past = self._history.page(Listing(all=True), range(page.after + 1, 1 << 62), page.limit), []
        for job in jobs:
            runs = None if job.unfinished or job.ask.shape.inside else self._history.mean_seconds(job.id)
            if runs is not None:
                spec = replace(spec_of(self._coordinator, job.id), command=[job.program], name=job.name, env={})
                spec.script, spec.patterns = b"", None
                spec.deadline, spec.cluster, spec.suspendable = None, [], False
                past.append(PastJob(job.id, job.ask.user, job.submitted_at, spec, runs))
        return History(past, jobs[-1].id if len(jobs) == page.limit else None)

    def environment(self, job: Job) -> dict[str, str]:
        store = self._coordinator.store
        captured = msgpack.decode(store.environment(store.spec(job.id)[1]), type=dict[str, str])
        return captured | spec_of(self._coordinator, job.id).env

    def why(self, target: Target, is_admin: bool) -> Why:
        job, info = target.job, self.info(target)
        if job.unfinished and flexible.is_planners(self._coordinator, job) and not job.unmet:
            text = f"Job {job.id}: {info.message[:1].lower()}{info.message[1:]}"
            return Why(id=job.id, state=info.state, reason=info.reason, message=info.message, text=text)
        if info.counts["pending"] + info.counts["held"]:
            why = explain(self._cluster, job, spec_of(self._coordinator, job.id), is_admin)
            why.state = info.state
            return why
        state = {State.RUNNING: "is running", State.CANCELLED: "was cancelled"}.get(info.state, f"has {info.state}")
        text = f"Job {job.id} is not waiting: it {state}. {info.message}".strip()
        return Why(id=job.id, state=info.state, reason=info.reason, message=info.message, text=text)


_SHOWN_AS_GIVEN = [
    name
    for name in JobDetail.__struct_fields__
    if name in JobSpec.__struct_fields__ and name not in (*JobInfo.__struct_fields__, "time", "grace", "disk")
]


def _ended(spec: JobSpec, attempt: Attempt) -> AttemptInfo:
    shared = {name: value for name, value in attempt._asdict().items() if name in AttemptInfo.__struct_fields__}
    return AttemptInfo(task=spec.indices.index_at(attempt.position), **shared)
