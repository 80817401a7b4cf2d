"""What agents tell the core about tasks."""

import signal

from msgspec import structs

from dibs_coordinator.core import endings, short_first, slots, volumes
from dibs_coordinator.core.cluster import Cluster, shared_copy
from dibs_coordinator.core.events import NodeReported, NodeSettled
from dibs_coordinator.core.model import Attempt, Failure, Gang, Job, Span
from dibs_shared.api import State
from dibs_shared.link import Ended, Started

_KILLED = 128 + signal.SIGKILL
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


def on_reported(cluster: Cluster, event: NodeReported) -> None:
    clock, touched, began = event.message.clock, {}, {}
    for report in event.message.reports:
        lease = cluster.leases.get(report.lease)
        if lease is None or not lease.first <= report.position < lease.stop:
            if isinstance(report, Ended):
                _end_stray(cluster, event.name, report)
            continue  # Else it was sent again after a reconnect.
        occupancy = cluster.slot_of(lease)
        if occupancy.slot.node != event.name:
            continue
        job = touched[lease.job] = cluster.jobs[lease.job]
        if isinstance(report, Started | Ended):
            while lease.first < report.position:
                lose_first(cluster, lease)
        if isinstance(report, Started):
            if lease.started_at is None:
                lease.started_at = cluster.now if clock is None else cluster.now - max(0, clock - report.at)
                lease.output_offset = report.output_offset
                cluster.effects.spans[lease.id] = lease
                job.started_at = lease.started_at if job.started_at is None else job.started_at
                slots.stop_if_doomed(cluster, lease)
                began[job.id] = job
        elif isinstance(report, Ended):
            if report.cause == "start-failed":
                began.pop(job.id, None)
                _blame(cluster, job, event.name, report)
            cluster.pace.observe(job, report.seconds, cluster.now)
            if report.cause in (None, "timeout", "oom"):
                short_first.learn(cluster, job.ask, report.seconds)
            occupancy.progress_at = cluster.now
            if not occupancy.recalled:
                cluster.hungry[occupancy.slot.id] = occupancy
            _end_first(cluster, lease, report)
        else:
            slots.stop_leasing(cluster, occupancy)
            endings.take_back(cluster, lease, max(report.position, lease.first + (lease.started_at is not None)))
    for job in touched.values():
        endings.settle(cluster, job)
    for job in began.values():
        cluster.blame.started(job, event.name, cluster.now)


def _blame(cluster: Cluster, job: Job, node: str, report: Ended) -> None:
    if report.nodes_fault:
        cluster.blame.could_not_try(node, report.message, cluster.now)
    elif not job.ask.shape.inside:
        leases = cluster.leases_of[job.id].values()
        elsewhere = any(one.started_at is not None and cluster.slot_of(one).slot.node != node for one in leases)
        cluster.blame.failed(job, node, report.message, elsewhere and job.id in cluster.waiting, cluster.now)


def _end_stray(cluster: Cluster, node: str, report: Ended) -> None:
    row = cluster.nodes.rows[node]
    if (stray := cluster.nodes.hosts[row].strays.get(report.lease)) and stray.position == report.position:
        cluster.nodes.drop_strays(row, [report.lease])
        cluster.rules_changed()


def settle_leases(cluster: Cluster, event: NodeSettled) -> None:
    message, running = event.message, set(event.message.running)
    host = cluster.nodes.hosts[cluster.nodes.rows[event.name]]
    sent = [
        cluster.slots[id] for id, slot in host.slots.items() if message.slot in (None, id) and slot.deferred is None
    ]
    for occupancy in sent:
        for lease in [lease for lease in occupancy.leases.values() if lease.id <= message.last_lease]:
            slots.stop_leasing(cluster, occupancy)
            if lease.id in running:
                if lease.in_doubt:
                    lease.in_doubt, cluster.effects.spans[lease.id] = False, lease
                endings.take_back(cluster, lease, lease.first + 1)
                slots.stop_if_doomed(cluster, lease)  # The first order may have been lost with the link.
            else:
                while lease.size and (lease.started_at is not None or lease.in_doubt or not message.intact):
                    lose_first(cluster, lease)
                endings.take_back(cluster, lease, lease.first)
            endings.settle(cluster, cluster.jobs[lease.job])


def lose_first(cluster: Cluster, lease: Span, what_happened: str = "restarted or lost its journal") -> None:
    node = cluster.slot_of(lease).slot.node
    if cluster.jobs[lease.job].restored:
        what_happened = "has told of it only to the store that was replaced by a backup"
    did = "finished" if lease.started_at is not None else "ran"
    message = f"Node {node} {what_happened}, so whether the task {did} is not known."
    seconds = 0 if lease.started_at is None else cluster.now - lease.started_at
    _end_first(cluster, lease, Ended(lease.id, lease.first, seconds, None, "node-lost", message))


def _end_first(cluster: Cluster, lease: Span, report: Ended) -> None:
    job, position = cluster.jobs[lease.job], lease.first
    state, reason, exit_code, message = _interpret(report)
    fate, eviction = slots.fate_of(cluster, lease, position), cluster.slot_of(lease).slot.eviction
    fate = None if fate == "suspend" and state is not State.CANCELLED else fate
    failures, gang = lease.failures, job.gang
    breaks_gang = gang is not None and state is State.FAILED and not fate
    if fate == "cancel":
        again = False
    elif eviction and job.once and state is State.CANCELLED:
        again, state, reason, message = False, State.FAILED, "evicted", eviction.message
        breaks_gang = gang is not None
    elif eviction and (state is State.CANCELLED or fate):
        again, reason, message, job.evicted_by = True, "evicted", eviction.message, eviction.claimant
    elif fate == "requeue":
        again, failures, reason = True, 0, "requeued" if state is State.CANCELLED else reason
    elif fate == "suspend":
        again, reason = True, "suspended"
    elif job.restored and (reason == "node-lost" or state is State.CANCELLED):
        again, breaks_gang = True, False  # It is held, so this is no guess that it should run again.
    else:
        again = state is State.FAILED and (gang.failures if gang else failures) < job.retries
        failures += 1

    ended_at = cluster.now if lease.started_at is None else min(cluster.now, lease.started_at + report.seconds)
    attempt = Attempt(
        job=job.id,
        position=position,
        attempt=lease.attempt,
        final=not again,
        state=state,
        reason=reason,
        exit_code=exit_code,
        message=message,
        node=cluster.slot_of(lease).slot.node,
        started_at=lease.started_at,
        ended_at=ended_at,
        cpu_seconds=report.cpu_seconds,
        peak_mem=report.peak_mem,
        output_offset=lease.output_offset,
        stdout_bytes=report.stdout_bytes,
        stderr_bytes=report.stderr_bytes,
    )
    cluster.effects.attempts.append(attempt)
    cluster.effects.asks.append(cluster.slot_of(lease).slot.ask)
    if job.ask.shape.volumes and reason != "start-failed":
        volumes.note_use(cluster, job.ask)
    if again and reason == "oom" and job.retry_mem > job.ask.shape.mem:
        job.ask = shared_copy(structs.replace(job.ask, shape=structs.replace(job.ask.shape, mem=job.retry_mem)))
    lease.started_at = None
    slots.shrink(cluster, lease, position + 1, lease.stop)
    if again:
        cluster.put_in_line(job, position, position + 1, lease.attempt + 1, failures)
    else:
        job.count(state, 1)
        if state is State.FAILED and (job.failure is None or position < job.failure.position):
            job.failure = Failure(position, reason, exit_code, message)
    if gang:
        gang.last_attempt = max(gang.last_attempt, lease.attempt)
        if breaks_gang:
            _stop_gang(cluster, job, gang, again)
        elif gang.led and position == 0:
            if not again:
                gang.stopping = "cancel"
            endings.stop_all(cluster, job)


def _stop_gang(cluster: Cluster, job: Job, gang: Gang, again: bool) -> None:
    gang.stopping = "requeue" if again else "cancel"
    gang.failures += 1
    endings.stop_all(cluster, job)
    if not again:
        endings.end_waiting(cluster, job, State.CANCELLED)


def _interpret(report: Ended) -> tuple[State, str | None, int | None, str]:
    """The state, reason, exit code and message of an attempt."""
    status, cause = report.status, report.cause
    exit_code = 128 - status if status is not None and status < 0 else status
    if cause == "evicted":
        return State.CANCELLED, None, exit_code, ""
    if cause:
        return State.FAILED, cause, exit_code or (_KILLED if cause == "oom" else None), report.message
    if status is not None and status < 0:
        return State.FAILED, "signal", exit_code, f"It was killed by {_SIGNAL_NAMES.get(-status, -status)}."
    if status:
        return State.FAILED, "exit", exit_code, f"It exited with status {status}."
    return State.SUCCEEDED, None, 0, ""
