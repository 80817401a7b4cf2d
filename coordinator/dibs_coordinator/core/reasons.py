"""A waiting job's reason, in a word and in a sentence. The nodes' reasons are those that placement goes by."""

from collections.abc import Sequence

import numpy as np

from dibs_coordinator.core import filters, placement, volumes
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.model import Job
from dibs_coordinator.core.nodes import Column
from dibs_coordinator.core.rounds import Blocked, Plan, Round
from dibs_coordinator.core.trial import Trial
from dibs_shared.units import count_of, describe_amount

NAMED = 5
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
    "volume": "without its volumes",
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
            return why_not_in_line(cluster, job)
        if line not in self._by_line:
            if self._round is None:
                self._round = Round(cluster, rehearsal=True)
                self._round.targets.recall()
            with Trial(cluster) as trial:
                outcome = self._round.plan(trial, line, line.least, evicting=False)
            self._by_line[line] = in_words(cluster, self._round, line, outcome)
        reason, message = self._by_line[line]
        return ("evicted", f"Job {job.evicted_by} displaced it. {message}") if job.evicted_by else (reason, message)

    def refusals(self, job: Job) -> dict[str, list[str]]:
        line, hosts = self._cluster.lines.by_job.get(job.id), self._cluster.nodes.hosts
        by_reason = refusals_of(self._cluster, line) if line else {}
        return {reason: [hosts[row].record.name for row in rows] for reason, rows in by_reason.items()}


def why_not_in_line(cluster: Cluster, job: Job) -> tuple[str, str]:
    if job.restored and job.id in cluster.waiting:
        doubt = "It was unfinished in the backup that the store was restored from, and may have run since."
        return "restored", f"{doubt} Check, then `dibs release {job.id}` or `dibs cancel {job.id}`."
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
        return "preempting", f"It starts once room has been made by {name_some('job', sorted(victims))}."
    if not cluster.host_of(slots[0]).connected:
        return "node-silent", f"It was sent to node {slots[0].node}, which is not answering."
    return "starting", f"It is about to start on node {slots[0].node}."


def refusals_of(cluster: Cluster, line: Line) -> dict[str, Column]:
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

    note("other-node", ~cluster.eligible.named(shape.where))
    unmatched = (left & ~cluster.eligible.matching(shape.where)).nonzero()[0].tolist()
    note_each({row: filters.first_refusal(nodes.hosts[row].record, shape.where) for row in unmatched})
    for resource, counts in nodes.counts_by_resource(shape, when_empty=True):
        note("no-bridge" if resource == "bridge" else "too-small", counts < unit)
    if shape.volumes:
        volumes.restrict(cluster, line.ask, counts := np.full(len(left), unit))
        note("volume", counts < unit)
    note_each({row: nodes.refusal(nodes.hosts[row]) for row in (~cluster.eligible.up()).nonzero()[0].tolist()})
    for resource, counts in nodes.counts_by_resource(shape):
        note(resource, counts < unit)
    return found


def in_words(cluster: Cluster, round: Round, line: Line, outcome: Plan | Blocked) -> tuple[str, str]:
    if not cluster.nodes.hosts:
        return "no-nodes", "No node has joined yet. `dibs agent` adds one; on another machine, with --join."
    if cluster.paused:
        return "paused", "`dibs down` is stopping the cluster."
    if isinstance(outcome, Plan) or outcome.reason == "queue-order":
        return ("in-line", "There is room for it, but an earlier job has first call on what its queue may hold.")
    if outcome.behind:
        room = "The room that it could use" if outcome.reason == "reserved" else "What is left under its queue's cap"
        return "reserved", f"{room} is kept for job {outcome.behind}."
    refusals = refusals_of(cluster, line)
    counts = {reason: len(rows) for reason, rows in refusals.items()}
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
    for row in refusals.get("gpus", [])[:NAMED] if line.shape.milligpus else ():
        host = cluster.nodes.hosts[row]
        message += "".join(
            f" A GPU of {host.record.name} is {why}." for why in dict.fromkeys(host.barred_cards.values())
        )
    if line.least > 1 and not round.targets.pool_of(line):
        out = next((reason for reason in ("drained", "node-silent") if reason in counts), "too-small")
        return out, f"{message} It would not fit even if the nodes that are up were empty."
    # Nodes that could never take the job are the least useful thing to name.
    never = ("too-small", "no-bridge", "volume", *filters.FILTERS)
    reason = max(counts, key=lambda reason: (reason not in never, counts[reason]), default="gang")
    due, resource = line.queue.within_deserved(line.shape.amounts)
    if due < line.least and round.targets.pool_of(line):
        holds, deserved = (describe_amount(resource, of[resource]) for of in (line.queue.held, line.queue.deserved))
        if line.is_oversize:
            wait = f"so it may keep room only after a wait of {cluster.policy.patience}"
            return "share", f"{message} That is more than the {deserved} that queue {line.queue.name} is due, {wait}."
        return ("share", f"{message} Queue {line.queue.name} holds {holds} and is due {deserved}, so others go first.")
    return reason, message


def name_some(noun: str, names: Sequence[object], count: int = 0) -> str:
    """`count` is how many there are, if the names are only the first."""
    count = count or len(names)
    named = ", ".join(map(str, names[:NAMED]))
    return f"{noun}{'s' * (count > 1)} {named}" + f" and {count - NAMED:,} more" * (count > NAMED)
