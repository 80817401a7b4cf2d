"""Why a job waits, and what would start it. Every answer comes from a rehearsal of the real round."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec import structs

from dibs_coordinator.core import placement
from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line, Together
from dibs_coordinator.core.model import Job
from dibs_coordinator.core.reasons import NAMED, in_words, name_some, refusals_of, why_not_in_line
from dibs_coordinator.core.reservation import Reservation
from dibs_coordinator.core.rounds import Blocked, Plan, Round
from dibs_coordinator.core.trial import Trial
from dibs_shared.api import State, Why
from dibs_shared.errors import DibsError
from dibs_shared.spec import MIN_MEM, JobSpec, check_spec
from dibs_shared.units import count_of, format_duration


def _rehearse(cluster: Cluster, line: Line, job: int) -> tuple[Round, Plan | Blocked, list[int]]:
    """Runs a round as far as the line's last turn. Also returns the jobs that are served before it."""
    round, ahead = Round(cluster, rehearsal=True), list[Line]()
    reached = False
    for other, passed, due_only in round.turns:
        with Trial(cluster) as trial:
            plan = round.turn(trial, other, passed, due_only, evicting=other is line)
        passed.add(other)
        if other is line:
            reached = True
            if plan or line in round.verdicts:
                break
        elif not reached:
            ahead.append(other)
    return (
        round,
        plan or round.verdicts[line],
        [id for other in dict.fromkeys([*ahead, line]) for id in _before(other, line, job)],
    )


def _before(other: Line, line: Line, job: int) -> list[int]:
    """Of a line that is served earlier, the jobs that are sure to go before this one."""
    if other.ask.priority > line.ask.priority and other.queue is line.queue:
        return list(other.members)
    return [id for id in other.members if id < job] if other.account is line.account else [other.head]


@contextmanager
def _supposing(cluster: Cluster, job: Job) -> Iterator[Line]:
    """Puts the job in line, in place of the one with its id if there is one, and then puts all back."""
    lines, real, state = cluster.lines, cluster.jobs.get(job.id), cluster.chance.getstate()
    before = lines.by_job.get(job.id)
    tasks = before.members[job.id] if before else 0
    together = Together(job.gang.minimum, job.gang.per_node, job.gang.within) if job.gang else None
    cluster.jobs[job.id] = job
    lines.put(
        job.id,
        cluster.with_space(job.ask, job.size if job.gang else 1),
        together,
        min(job.size, job.at_once or job.size),
        cluster.now,
    )
    try:
        yield lines.by_job[job.id]
    finally:
        lines.discard(job.id)
        del cluster.jobs[job.id]
        if real:
            cluster.jobs[job.id] = real
        if real and before:
            lines.put(job.id, before.ask, before.gang, tasks, before.since)
        cluster.chance.setstate(state)


def dry_run(cluster: Cluster, job: Job, spec: JobSpec, is_admin: bool, ended: Container[int] = ()) -> Why:
    if job.held or any(parent not in ended for parent, _ in job.dependencies):
        reason, what = ("held", "be held") if job.held else ("dependency", "wait for the jobs that it depends on")
        return Why(id=None, state=State.PENDING, reason=reason, message=f"It would {what}.", text=f"It would {what}.")
    with _supposing(cluster, job) as line:
        why = _explain(cluster, job, line, spec, is_admin)
    return structs.replace(
        why, id=None, text=_tell(why, "It would wait." * bool(why.reason), "submit it with", cluster.now)
    )


def explain(cluster: Cluster, job: Job, spec: JobSpec, is_admin: bool) -> Why:
    """For a job that has tasks which have not started."""
    line, state = cluster.lines.by_job.get(job.id), cluster.chance.getstate()
    if line is None:
        reason, message = why_not_in_line(cluster, job)
        why = Why(id=job.id, state=State.HELD if reason == "held" else State.PENDING, reason=reason, message=message)
    else:
        why = _explain(cluster, job, line, spec, is_admin)
        cluster.chance.setstate(state)
    if job.evicted_by:
        why.reason, why.message = "evicted", f"Job {job.evicted_by} displaced it. {why.message}"
    opening = f"Job {job.id} has waited {format_duration(round(max(0, cluster.now - job.submitted_at)))}."
    if job.id in cluster.leases_of and job.id in cluster.waiting:
        opening = f"Job {job.id} is running, and has {count_of(cluster.waiting[job.id].tasks, 'task')} waiting."
    return structs.replace(why, text=_tell(why, opening, f"dibs update {job.id}", cluster.now))


def _explain(cluster: Cluster, job: Job, line: Line, spec: JobSpec, is_admin: bool) -> Why:
    round, outcome, ahead = _rehearse(cluster, line, job.id)
    hosts = cluster.nodes.hosts
    if isinstance(outcome, Plan):
        nodes = list(dict.fromkeys(hosts[row].record.name for row, _ in outcome.placements))
        evicts = sorted({victim.job for victim in outcome.victims})
        when = (
            f"once {name_some('job', evicts)} {'has' if len(evicts) == 1 else 'have'} been evicted" if evicts else "now"
        )
        message = f"It would start {when}, on {name_some('node', nodes)}."
        return Why(
            id=job.id,
            state=State.PENDING,
            reason=None,
            message=message,
            nodes=nodes,
            evicts=evicts,
            start_at=cluster.now,
        )
    reason, message = in_words(cluster, round, line, outcome)
    why = Why(id=job.id, state=State.PENDING, reason=reason, message=message, ahead_count=len(ahead))
    why.ahead = ahead[:NAMED]
    why.refusals = {reason: len(rows) for reason, rows in refusals_of(cluster, line).items()}
    ahead_of_it = [round.targets.reservation(target) for target in round.targets.ahead_of(line)]
    reservation = next((kept for kept in ahead_of_it if kept.job == outcome.behind), None)
    if line in round.targets.lines and line.head == job.id:
        own = round.targets.reservation(line)
        why.start_at, why.nodes = own.start_at, [hosts[row].record.name for row in own.starts_on or own.tasks]
    elif reservation:
        why.start_at = reservation.start_at
    elif outcome.reason == "room" and round.targets.pool_of(line):
        why.start_at = Reservation(cluster, line, []).start_at
    if job.id not in cluster.leases_of:
        candidates = list(_candidates(cluster, line, spec, reservation))
        why.changes = [change for change in candidates if _would_start(cluster, job, spec, change, is_admin)][:3]
    return why


def _candidates(
    cluster: Cluster, line: Line, spec: JobSpec, reservation: Reservation | None
) -> Iterator[dict[str, Any]]:
    """Changes that are worth a rehearsal, the least drastic first."""
    nodes, shape = cluster.nodes, line.shape
    if reservation and reservation.job != line.head:
        start_at = reservation.start_at
        seconds = cluster.times.lend if start_at is None else start_at - cluster.now - line.ask.grace
        if 60 <= seconds < (line.ask.time or seconds + 1) + 1:
            # With a little slack, so that it still holds when the user has typed it.
            yield {"time": format_duration(seconds if start_at is None else max(1, seconds // 60 - 1) * 60)}
    headroom = cluster.queues.headroom(line.queue, line.ask)
    if (
        spec.tasks
        and (fitting := min(headroom.tasks, placement.most_at_once(cluster, line, placement.counts_for(cluster, line))))
        > 0
    ):
        yield {"tasks": fitting} | ({"min_tasks": fitting} if spec.min_tasks else {})
    usable, by_resource = cluster.eligible.usable(shape.where), dict(nodes.counts_by_resource(shape))
    for resource, asked in shape.amounts:
        others_fit = np.all([usable, *(counts > 0 for name, counts in by_resource.items() if name != resource)], axis=0)
        most = int(nodes.free[resource].max(where=others_fit, initial=0))
        if headroom.queue and headroom.resource == resource and not headroom.guarantees:
            most = min(most, (headroom.queue.cap[resource] - headroom.queue.held[resource]) // line.least)
        if resource == "mem" and MIN_MEM <= most < asked:
            yield {"mem": f"{most >> 30}G" if most >> 32 else f"{most >> 20}M"}
        elif resource in ("cpus" * (not shape.cores), "gpus") and 0 < most < asked:
            yield {resource: most // 1000 or most / 1000}
    if line.queue.running_priorities or cluster.targets not in ([], [line.head]):
        yield {"priority": max(0, line.ask.priority) + 1}
    for queue in [queue for queue in cluster.queues.by_name.values() if not queue.children][: 2 * NAMED]:
        if queue is not line.queue:
            yield {"queue": queue.name}


def _would_start(cluster: Cluster, job: Job, spec: JobSpec, change: dict[str, Any], is_admin: bool) -> bool:
    try:
        check_spec(spec := structs.replace(spec, **change))
        changed = Admitter(cluster).admit(job.id, spec, job.ask.user, is_admin, cluster.now, job.ask.queue)
    except DibsError:
        return False
    with _supposing(cluster, changed) as line:
        outcome = _rehearse(cluster, line, job.id)[1]
    return isinstance(outcome, Plan)


def _tell(why: Why, opening: str, how: str, now: float) -> str:
    lines = [f"{opening} {why.message}".strip()]
    if why.reason and (why.refusals or why.ahead or why.nodes):
        place = "It is first in its queue." if why.reason == "share" else "It is first in line."
        if why.ahead:
            place = f"Ahead of it: {name_some('job', why.ahead, why.ahead_count)}."
        wait = why.start_at is not None and format_duration(round(max(1, why.start_at - now)))
        nodes = name_some("node", why.nodes)
        if why.nodes and wait:
            place += f" It should start within {wait}, on {nodes}, as running tasks reach their limits."
        elif why.nodes:
            place += f" It has locked {nodes}, where tasks have no time limit, so its start is not known."
        elif wait:
            place += f" By the running tasks' time limits, its turn may come in {wait}."
        lines.append(place)
    for change in why.changes:
        options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in change.items())
        lines.append(f"{'Or: ' if change is not why.changes[0] else 'To start now: '}{how} {options}")
    return "\n".join(lines)
