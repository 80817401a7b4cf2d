"""Why a job waits, and what would start it. Every answer comes from a rehearsal of the real round."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec import structs

from dibs_coordinator.core import filters, placement, volumes
from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line, Together
from dibs_coordinator.core.model import Job
from dibs_coordinator.core.nodes import Column
from dibs_coordinator.core.reservation import Reservation
from dibs_coordinator.core.rounds import Blocked, Plan, Round
from dibs_coordinator.core.trial import Trial
from dibs_shared.api import State, Why
from dibs_shared.errors import DibsError
from dibs_shared.spec import MIN_MEM, JobSpec, check_spec
from dibs_shared.units import count_of, describe_amount, format_duration, parse_duration

_NAMED = 5
_WORDING = {name: one.wording for name, one in filters.FILTERS.items()} | {
    "too-small": "too small",
    "node-silent": "not answering",
    "drained": "drained",
    "disk-full": "out of disk space",
    "cpus": "with too few free CPUs",
    "mem": "with too little free memory",
    "gpus": "with too few free GPUs",
    "cores": "with too few whole cores free",
    "numa": "with no NUMA node that has room",
    "mem-short": "short of memory",
    "bridge": "with no free address on a bridge",
    "no-bridge": "unable to offer a bridge",
    "volume": "without its volumes, or room for them",
    "task-limit": "running as many unpinned tasks as a node may",
}


class Explainer:
    """Good for one state of the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._round: Round | None = None
        self._by_line: dict[Line, tuple[str, str]] = {}

    def briefly(self, job: Job) -> tuple[str, str]:
        """A short reason, and a sentence."""
        cluster, line = self._cluster, self._cluster.lines.by_job.get(job.id)
        if line is None:
            return _why_not_in_line(cluster, job)
        if line not in self._by_line:
            if self._round is None:
                self._round = Round(cluster, rehearsal=True)
                self._round.targets.recall()
            with Trial(cluster) as trial:
                outcome = self._round.plan(trial, line, line.least, evicting=False)
            self._by_line[line] = _in_words(cluster, self._round, line, outcome)
        reason, message = self._by_line[line]
        return ("evicted", f"Job {job.evicted_by} displaced it. {message}") if job.evicted_by else (reason, message)

    def refusals(self, job: Job) -> dict[str, list[str]]:
        line, hosts = self._cluster.lines.by_job.get(job.id), self._cluster.nodes.hosts
        by_reason = _refusals(self._cluster, line) if line else {}
        return {reason: [hosts[row].record.name for row in rows] for reason, rows in by_reason.items()}


def _why_not_in_line(cluster: Cluster, job: Job) -> tuple[str, str]:
    if job.held and job.id in cluster.waiting:
        return "held", f"`dibs release {job.id}` lets it start."
    if job.unmet:
        more = f" and {count_of(len(job.unmet) - 1, 'other')}" if len(job.unmet) > 1 else ""
        return "dependency", f"It waits for job {next(iter(job.unmet))}{more}."
    if job.gang and job.gang.stopping:
        return "restarting", "It starts again once all of its ranks have stopped."
    if job.id in cluster.waiting:
        return "array-limit", f"It runs {count_of(job.at_once, 'task')} at a time."
    slots = [one.slot for one in cluster.slots_of(job.id)]
    if victims := {cluster.slots[id].first.job for slot in slots for id in slot.deferred or () if id in cluster.slots}:
        return "preempting", f"It starts once room has been made by {_jobs(sorted(victims), len(victims))}."
    if not cluster.host_of(slots[0]).connected:
        return "node-silent", f"It was sent to node {slots[0].node}, which is not answering."
    return "starting", f"It is about to start on node {slots[0].node}."


def _refusals(cluster: Cluster, line: Line) -> dict[str, Column]:
    """The rows of the nodes that cannot take the line's tasks, each under its first reason."""
    nodes, shape, unit = cluster.nodes, line.shape, placement.unit_of(line)
    found: dict[str, Column] = {}
    left = np.ones(len(nodes.hosts), bool)

    def note(reason: str, refused: np.typing.NDArray[np.bool_]) -> None:
        if len(rows := (refused & left).nonzero()[0]):
            found[reason], left[rows] = np.append(found.get(reason, rows[:0]), rows), False

    def note_each(reasons: dict[int, str | None]) -> None:
        for reason in dict.fromkeys(reasons.values()):
            note(reason or "", np.isin(np.arange(len(left)), [row for row in reasons if reasons[row] == reason]))

    unmatched = (~cluster.eligible.matching(shape.where)).nonzero()[0].tolist()
    note_each({row: filters.first_refusal(nodes.hosts[row].record, shape.where) for row in unmatched})
    for resource, counts in nodes.counts_by_resource(shape, when_empty=True):
        note("no-bridge" if resource == "bridge" else "too-small", counts < unit)
    if shape.volumes:
        volumes.restrict(cluster, line.ask, counts := np.full(len(left), unit), when_empty=False)
        note("volume", counts < unit)
    note_each({row: nodes.refusal(nodes.hosts[row]) for row in (~cluster.eligible.up()).nonzero()[0].tolist()})
    for resource, counts in nodes.counts_by_resource(shape):
        note(resource, counts < unit)
    return found


def _in_words(cluster: Cluster, round: Round, line: Line, outcome: Plan | Blocked) -> tuple[str, str]:
    if not cluster.nodes.hosts:
        return "no-nodes", "No node has joined yet. `dibs agent` adds one."
    if cluster.paused:
        return "paused", "`dibs down` is stopping the cluster."
    if isinstance(outcome, Plan) or outcome.reason == "queue-order":
        return ("in-line", "There is room for it, but an earlier job has first call on what its queue may hold.")
    if outcome.behind:
        room = "The room that it could use" if outcome.reason == "reserved" else "What is left under its queue's cap"
        return "reserved", f"{room} is kept for job {outcome.behind}."
    counts = {reason: len(rows) for reason, rows in _refusals(cluster, line).items()}
    fitting = placement.most_at_once(cluster, line, placement.counts_for(cluster, line))
    if (headroom := outcome.headroom) and headroom.queue and (fitting >= line.least or not headroom.guarantees):
        queue, resource = headroom.queue, headroom.resource
        needs = describe_amount(resource, line.least * dict(line.shape.amounts)[resource])
        if headroom.guarantees:
            return "guarantee", f"It needs {needs}, but what is free is guaranteed to other queues."
        cap, held = queue.cap[resource], queue.held[resource] + queue.lent[resource]
        if resource in cluster.nodes.pools and queue is cluster.queues.root:
            return (resource, f"It needs {needs}, but {held / 1000:g} of the cluster's {cap / 1000:g} are taken.")
        limit = f"queue {queue.name} is capped at {describe_amount(resource, cap)}"
        return "queue-cap", f"It needs {needs}, but {limit} and holds {describe_amount(resource, held)}."

    each = " and ".join(describe_amount(*pair) for pair in line.shape.amounts) or "nothing"
    needs = f"It needs {each}."
    if line.least > 1 and line.gang:
        where = f" in one {line.gang.within}" * bool(line.gang.within)
        where += f", {line.gang.per_node} on each node" * bool(line.gang.per_node)
        needs = f"It needs {line.least} tasks at once{where}, each with {each}; there is room for {fitting}."
    total = len(cluster.nodes.hosts)
    found = [f"{total - sum(counts.values())} with room"] * (sum(counts.values()) < total)
    found += [f"{count} {_WORDING.get(reason, f'with too little free {reason}')}" for reason, count in counts.items()]
    message = f"{needs} Of {count_of(total, 'node')}: {', '.join(found)}."
    for row in _refusals(cluster, line).get("gpus", [])[:_NAMED] if line.shape.milligpus else ():
        host = cluster.nodes.hosts[row]
        message += "".join(
            f" A GPU of {host.record.name} is {why}." for why in dict.fromkeys(host.barred_cards.values())
        )
    if line.least > 1 and not round.targets.pool_of(line):
        return "too-small", f"{message} It would not fit even if the nodes that are up were empty."
    # Nodes that could never take the job are the least useful thing to name.
    never = ("too-small", "no-bridge", "volume", *filters.FILTERS)
    reason = max(counts, key=lambda reason: (reason not in never, counts[reason]), default="gang")
    due, resource = line.queue.within_deserved(line.shape.amounts)
    if due < line.least and round.targets.pool_of(line):
        holds, deserved = (describe_amount(resource, of[resource]) for of in (line.queue.held, line.queue.deserved))
        if round.is_oversize(line):
            wait = f"so it may keep room only after a wait of {cluster.policy.patience}"
            return "share", f"{message} That is more than the {deserved} that queue {line.queue.name} is due, {wait}."
        return ("share", f"{message} Queue {line.queue.name} holds {holds} and is due {deserved}, so others go first.")
    return reason, message


def _rehearse(cluster: Cluster, line: Line, job: int) -> tuple[Round, Plan | Blocked, list[int]]:
    """Runs a round as far as the line's last turn. Also returns the jobs that are served before it."""
    round, ahead = Round(cluster, rehearsal=True), list[Line]()
    reached = False
    for other, order, due_only in round.turns():
        with Trial(cluster) as trial:
            plan = round.turn(trial, other, order, due_only, evicting=other is line)
        order.passed.add(other)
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
    lines.put(job.id, job.ask, together, min(job.size, job.at_once or job.size), cluster.now)
    try:
        yield lines.by_job[job.id]
    finally:
        lines.discard(job.id)
        del cluster.jobs[job.id]
        if real:
            cluster.jobs[job.id] = real
        if real and before:
            lines.put(job.id, real.ask, before.gang, tasks, before.since)
        cluster.chance.setstate(state)


def dry_run(cluster: Cluster, job: Job, spec: JobSpec, is_admin: bool) -> Why:
    if job.held or any(parent in cluster.jobs for parent, _ in job.dependencies):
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
        reason, message = _why_not_in_line(cluster, job)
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
            f"once {_jobs(evicts, len(evicts))} {'has' if len(evicts) == 1 else 'have'} been evicted"
            if evicts
            else "now"
        )
        message = f"It would start {when}, on {_some(nodes)}."
        return Why(
            id=job.id,
            state=State.PENDING,
            reason=None,
            message=message,
            nodes=nodes,
            evicts=evicts,
            start_at=cluster.now,
        )
    reason, message = _in_words(cluster, round, line, outcome)
    why = Why(id=job.id, state=State.PENDING, reason=reason, message=message, ahead_count=len(ahead))
    why.ahead = ahead[:_NAMED]
    why.refusals = {reason: len(rows) for reason, rows in _refusals(cluster, line).items()}
    ahead_of_it = [round.targets.reservation(target) for target in round.targets.ahead_of(line)]
    reservation = next((kept for kept in ahead_of_it if kept.job == outcome.behind), None)
    if line in round.targets.lines and line.head == job.id:
        own = round.targets.reservation(line)
        why.start_at, why.nodes = own.start_at, [hosts[row].record.name for row in own.tasks]
    elif reservation:
        why.start_at = reservation.start_at
    elif outcome.reason == "room" and round.targets.pool_of(line):
        why.start_at = Reservation(cluster, line, np.ones(len(hosts), bool)).start_at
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
        seconds = parse_duration(cluster.policy.lend) if start_at is None else start_at - cluster.now - line.ask.grace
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
    for queue in [queue for queue in cluster.queues.by_name.values() if not queue.children][: 2 * _NAMED]:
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
            place = f"Ahead of it: {_jobs(why.ahead, why.ahead_count)}."
        wait = why.start_at is not None and format_duration(round(max(1, why.start_at - now)))
        if why.nodes and wait:
            place += f" It should start within {wait}, on {_some(why.nodes)}, as running tasks reach their limits."
        elif why.nodes:
            place += f" It has locked {_some(why.nodes)}, where tasks have no time limit, so its start is not known."
        elif wait:
            place += f" By the running tasks' time limits, its turn may come in {wait}."
        lines.append(place)
    for change in why.changes:
        options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in change.items())
        lines.append(f"{'Or: ' if change is not why.changes[0] else 'To start now: '}{how} {options}")
    return "\n".join(lines)


def _jobs(ids: list[int], count: int) -> str:
    named = ", ".join(map(str, ids[:_NAMED]))
    return f"job{'s' * (count > 1)} {named}" + f" and {count - _NAMED:,} more" * (count > _NAMED)


def _some(nodes: list[str]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {', '.join(nodes[:_NAMED])}" + f" and {len(nodes) - _NAMED} more" * (
        len(nodes) > _NAMED
    )
