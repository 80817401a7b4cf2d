"""What agents tell the core."""

import signal

from dibs_coordinator.core import endings
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.commands import evict_if_doomed, fate_of
from dibs_coordinator.core.events import NodeConnected, NodeDiskChanged, NodeReported, NodeSettled, NodeSilent
from dibs_coordinator.core.model import Attempt, Failure, Span
from dibs_shared.api import State
from dibs_shared.link import Ended, Started

_KILLED = 128 + signal.SIGKILL
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


def on_connected(cluster: Cluster, event: NodeConnected) -> None:
    node, nodes = event.node, cluster.nodes
    before = nodes.records[nodes.rows[node.name]] if node.name in nodes.rows else node
    nodes.register(node)
    row = nodes.rows[node.name]
    nodes.set_health(row, connected=True, disk_full=False)
    cluster.effects.nodes[node.name] = node
    for slot in nodes.slots[row]:
        # The agent takes back all unstarted tasks before it says hello.
        cluster.stop_leasing(cluster.slots[slot])
        if (before.boot, before.journal) != (node.boot, node.journal):
            for lease in cluster.slots[slot].leases.values():
                lease.in_doubt = True
                cluster.effects.spans[lease.id] = lease
    cluster.room_grew()


def on_silent(cluster: Cluster, event: NodeSilent) -> None:
    row = cluster.nodes.rows[event.name]
    cluster.nodes.set_health(row, connected=False, disk_full=False)
    for slot in cluster.nodes.slots[row]:
        cluster.stop_leasing(cluster.slots[slot])


def on_disk_changed(cluster: Cluster, event: NodeDiskChanged) -> None:
    row = cluster.nodes.rows[event.name]
    cluster.nodes.set_health(row, connected=True, disk_full=event.full)
    if event.full:
        for slot in cluster.nodes.slots[row]:
            cluster.recall(cluster.slots[slot])
    else:
        cluster.room_grew()


def on_reported(cluster: Cluster, event: NodeReported) -> None:
    clock, touched = event.message.clock, {}
    for report in event.message.reports:
        lease = cluster.leases.get(report.lease)
        if lease is None or not lease.first <= report.position < lease.stop:
            continue  # Sent again after a reconnect.
        occupancy = cluster.slot_of(lease)
        if occupancy.slot.node != event.name:
            continue
        job = touched[lease.job] = cluster.jobs[lease.job]
        if isinstance(report, Started | Ended):
            while lease.first < report.position:
                _lose_first(cluster, lease)
        if isinstance(report, Started):
            if lease.started_at is None:
                lease.started_at = cluster.now if clock is None else cluster.now - max(0, clock - report.at)
                lease.output_offset = report.output_offset
                cluster.effects.spans[lease.id] = lease
                job.started_at = job.started_at or lease.started_at
                evict_if_doomed(cluster, lease)
        elif isinstance(report, Ended):
            cluster.pace.observe(job, report.seconds, cluster.now)
            occupancy.progress_at = cluster.now
            if not occupancy.recalled:
                cluster.hungry[occupancy.slot.id] = occupancy
            _end_first(cluster, lease, report)
        else:
            cluster.stop_leasing(occupancy)
            _take_back(cluster, lease, max(report.position, lease.first + (lease.started_at is not None)))
    for job in touched.values():
        endings.settle(cluster, job)


def on_settled(cluster: Cluster, event: NodeSettled) -> None:
    message, running = event.message, set(event.message.running)
    slots = cluster.nodes.slots[cluster.nodes.rows[event.name]]
    for occupancy in [cluster.slots[slot] for slot in slots if message.slot in (None, slot)]:
        for lease in [lease for lease in occupancy.leases.values() if lease.id <= message.last_lease]:
            cluster.stop_leasing(occupancy)
            if lease.id in running:
                _take_back(cluster, lease, lease.first + 1)
                evict_if_doomed(cluster, lease)  # The first order may have been lost with the link.
            else:
                while lease.size and (lease.started_at is not None or lease.in_doubt or not message.intact):
                    _lose_first(cluster, lease)
                _take_back(cluster, lease, lease.first)
            endings.settle(cluster, cluster.jobs[lease.job])


def _take_back(cluster: Cluster, lease: Span, first: int) -> None:
    """The lease's tasks from `first` on never started, so this costs them no retry."""
    job, stop = cluster.jobs[lease.job], lease.stop
    if first >= stop:
        return
    cluster.shrink(lease, lease.first, first)
    if job.cancelling:
        endings.end_unrun(cluster, job, lease, first, stop, State.CANCELLED)
        return
    for position, fate in sorted((lease.fates or {}).items()):
        if first <= position < stop and fate == "cancel":
            cluster.put_in_line(job, first, position, lease.attempt, lease.failures)
            endings.end_unrun(cluster, job, lease, position, position + 1, State.CANCELLED)
            first = position + 1
    cluster.put_in_line(job, first, stop, lease.attempt, lease.failures)


def _lose_first(cluster: Cluster, lease: Span) -> None:
    node = cluster.slot_of(lease).slot.node
    did = "finished" if lease.started_at is not None else "ran"
    message = f"Node {node} restarted or lost its journal, so whether the task {did} is not known."
    seconds = cluster.now - (lease.started_at or cluster.now)
    _end_first(cluster, lease, Ended(lease.id, lease.first, seconds, None, "node-lost", message))


def _end_first(cluster: Cluster, lease: Span, report: Ended) -> None:
    job, position = cluster.jobs[lease.job], lease.first
    state, reason, exit_code, message = _interpret(report)
    fate = fate_of(cluster, lease, position)
    if fate == "requeue":
        again, failures = True, 0
    else:
        again, failures = (
            state is State.FAILED and not fate and lease.failures < job.retries,
            lease.failures + 1,
        )
    if state is State.CANCELLED and again:
        reason = "requeued"

    ended_at = (
        cluster.now if lease.started_at is None else min(cluster.now, lease.started_at + report.seconds)
    )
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
    lease.started_at = None
    cluster.shrink(lease, position + 1, lease.stop)
    if again:
        cluster.put_in_line(job, position, position + 1, lease.attempt + 1, failures)
        return
    job.count(state, 1)
    if state is State.FAILED and (job.failure is None or position < job.failure.position):
        job.failure = Failure(position, reason, exit_code, message)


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
