"""How tasks and jobs end, and what that means for the jobs that depend on them."""

from collections.abc import Mapping

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Condition, Failure, Finished, Job, Span
from dibs_shared.api import State


def end_unrun(cluster: Cluster, job: Job, span: Span, first: int, stop: int, state: State) -> None:
    cluster.effects.never_ran.append(Finished(job.id, first, stop, span.attempt, state))
    job.count(state, stop - first)


def end_waiting(cluster: Cluster, job: Job, state: State) -> None:
    for span in cluster.waiting.pop(job.id, ()):
        cluster.effects.spans[span.id] = None
        end_unrun(cluster, job, span, span.first, span.stop, state)


def settle(cluster: Cluster, job: Job) -> None:
    """Records a change to the job. If that was its end, passes the news down the chain of dependents."""
    cluster.changed(job)
    ended = [] if job.unfinished or job.ended_at is not None else [job]
    while ended:
        parent = ended.pop()
        parent.ended_at, outcome = cluster.now, parent.outcome
        assert outcome
        _forget_dependencies(cluster, parent)
        for child in [cluster.jobs[id] for id in sorted(cluster.dependents.pop(parent.id, ()))]:
            if child.unfinished:
                _judge(cluster, child, parent.id, outcome)
                cluster.note_claim(child)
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
    if all(condition in ("ended", outcome) for condition in conditions):
        return
    happened = "was cancelled" if outcome is State.CANCELLED else outcome
    needed = "fail" if "failed" in conditions and outcome is not State.FAILED else "succeed"
    message = (
        f"It needs job {parent} to {needed}, which {happened}. `dibs requeue {parent}` tries both again."
    )
    job.failure = Failure(cluster.waiting[job.id][0].first, "dependency", None, message)
    end_waiting(cluster, job, State.FAILED)


def _forget_dependencies(cluster: Cluster, job: Job) -> None:
    for parent in job.unmet:
        if siblings := cluster.dependents.get(parent):
            siblings.discard(job.id)
            if not siblings:
                del cluster.dependents[parent]
    job.unmet.clear()
