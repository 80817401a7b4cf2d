"""How tasks and jobs end, and what that means for the jobs that depend on them."""

from collections.abc import Mapping

from dibs_coordinator.core import gangs, slots
from dibs_coordinator.core.cluster import Cluster, Occupancy
from dibs_coordinator.core.model import Condition, Failure, Finished, Job, Span
from dibs_shared.api import State

_ONLY = {State.FAILED: "--failed ", State.CANCELLED: "--resume "}


def end_unrun(cluster: Cluster, job: Job, span: Span, first: int, stop: int, state: State) -> None:
    cluster.effects.never_ran.append(Finished(job.id, first, stop, span.attempt, state))
    job.count(state, stop - first)


def end_waiting(cluster: Cluster, job: Job, state: State) -> None:
    for span in cluster.drop_waiting(job.id):
        end_unrun(cluster, job, span, span.first, span.stop, state)
    cluster.round_due = True


def withdraw(cluster: Cluster, occupancy: Occupancy) -> None:
    """Takes back the slot's unstarted tasks: at once if they were never sent, else by asking."""
    if occupancy.slot.deferred is None:
        slots.recall(cluster, occupancy)
    elif occupancy.leases:
        take_back(cluster, occupancy.first, occupancy.first.first)


def stop_all(cluster: Cluster, job: Job) -> None:
    """For a job whose tasks have been given a fate."""
    for lease in list(cluster.leases_of.get(job.id, {}).values()):
        withdraw(cluster, cluster.slot_of(lease))
        if lease.size:
            slots.stop_if_doomed(cluster, lease)


def take_back(cluster: Cluster, lease: Span, first: int) -> None:
    """The lease's tasks from `first` on never started, so this costs them no retry."""
    if first >= lease.stop:
        return
    job, stop, slot = cluster.jobs[lease.job], lease.stop, cluster.slot_of(lease).slot
    fate = slots.fate_of(cluster, lease, -1)
    # A store that has since been lost may have heard this too, and started the rank again.
    if job.gang and not (fate or slot.eviction or job.restored) and slot.deferred is None:
        slots.bind_again(cluster, lease)  # The other ranks are waiting for it.
        return
    slots.shrink(cluster, lease, lease.first, first)
    if fate == "cancel":
        end_unrun(cluster, job, lease, first, stop, State.CANCELLED)
        return
    for position, fate in sorted((lease.fates or {}).items()):
        if first <= position < stop and fate == "cancel":
            cluster.put_in_line(job, first, position, lease.attempt, lease.failures)
            end_unrun(cluster, job, lease, position, position + 1, State.CANCELLED)
            first = position + 1
    cluster.put_in_line(job, first, stop, lease.attempt, lease.failures)


def settle(cluster: Cluster, job: Job) -> None:
    """Records a change to the job. If that was its end, passes the news down the chain of dependents."""
    if job.gang and job.gang.stopping == "requeue" and not job.cancelling and job.id not in cluster.leases_of:
        gangs.regroup(cluster, job, job.gang)
    cluster.changed(job)
    ended = [] if job.unfinished or job.ended_at is not None else [job]
    while ended:
        parent = ended.pop()
        parent.ended_at, outcome = cluster.now, parent.outcome
        assert outcome
        parent.is_target = False
        cluster.count_job(parent, -1)
        _forget_dependencies(cluster, parent)
        for child in [cluster.jobs[id] for id in sorted(cluster.dependents.pop(parent.id, ()))]:
            if child.unfinished:
                _judge(cluster, child, parent.id, outcome)
                # Saving a job at the end of each of its parents would be quadratic. `restore` makes up for it.
                if not (child.unmet and child.unfinished):
                    cluster.changed(child)
                if not child.unfinished:
                    ended.append(child)


def await_dependencies(cluster: Cluster, job: Job, outcomes: Mapping[int, State]) -> None:
    job.unmet = {}
    for parent, condition in job.dependencies:
        job.unmet.setdefault(parent, []).append(condition)
    for parent in list(job.unmet):
        outcome = cluster.jobs[parent].outcome if parent in cluster.jobs else outcomes[parent]
        if outcome is None:
            cluster.dependents.setdefault(parent, set()).add(job.id)
        elif job.unfinished:
            _judge(cluster, job, parent, outcome)


def _judge(cluster: Cluster, job: Job, parent: int, outcome: State) -> None:
    conditions: list[Condition] = job.unmet.pop(parent)
    met = ("ended", outcome) if outcome is State.SUCCEEDED else ("ended", "unsuccessful", outcome)
    if all(condition in met for condition in conditions):
        return
    happened = "was cancelled" if outcome is State.CANCELLED else outcome
    advice = f"`dibs requeue {_ONLY.get(outcome, '')}{parent}` tries again from there."
    if (cause := cluster.jobs[parent].failure if parent in cluster.jobs else None) and cause.reason == "dependency":
        advice = cause.message.rpartition(". ")[2]  # Only the first to fail can bring the chain back.
    needed = "fail" if any(one != "succeeded" and one not in met for one in conditions) else "succeed"
    message = f"It needs job {parent} to {needed}, which {happened}. {advice}"
    job.failure = Failure(cluster.waiting[job.id][0].first, "dependency", None, message)
    end_waiting(cluster, job, State.FAILED)


def _forget_dependencies(cluster: Cluster, job: Job) -> None:
    for parent in job.unmet:
        if siblings := cluster.dependents.get(parent):
            siblings.discard(job.id)
            if not siblings:
                del cluster.dependents[parent]
    job.unmet.clear()
