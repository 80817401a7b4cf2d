"""Where a line's tasks go: count the room on every node, score those that have some, and pick."""

import numpy as np

from dibs_coordinator.core import volumes
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.model import Shape
from dibs_coordinator.core.nodes import Column
from dibs_coordinator.core.scores import Score, penalties, score_for
from dibs_coordinator.core.trial import Placement, Trial

# Up to this many nodes the very best is taken. Above it, any that is nearly as good will do, so that
# one pass over the nodes serves many tasks.
EXACT_UP_TO = 100
_NEARLY = 0.01
_MAX_SHORTLIST = 256


def counts_for(cluster: Cluster, line: Line, when_empty: bool = False) -> Column:
    """How many of the line's tasks each node could take."""
    shape, gang, eligible = line.shape, line.gang, cluster.eligible
    nodes, usable = cluster.nodes, eligible.usable(shape.where)
    if len(usable) == 1:  # A personal cluster, or a trace's pool: columns would be slower.
        counts = np.array([max(0, nodes.count_on(0, shape, when_empty)) if usable[0] else 0])
    else:
        (_, counts), *others = nodes.counts_by_resource(shape, when_empty)
        for _, other in others:
            np.minimum(counts, other, out=counts)
        np.maximum(counts, nodes.zeros, out=counts)
        if np.count_nonzero(usable) < len(usable):
            counts *= usable
    if shape.volumes:
        volumes.restrict(cluster, line.ask, counts)
    if gang and gang.joins:
        _beside_its_gang(cluster, line, counts)
    if gang and gang.per_node:
        counts = (counts >= unit_of(line)) * unit_of(line)
    return counts


def unit_of(line: Line) -> int:
    """How many tasks must go to a node together."""
    return min(line.gang.per_node, line.least) or 1 if line.gang else 1


def _beside_its_gang(cluster: Cluster, line: Line, counts: Column) -> None:
    assert line.gang
    gang = cluster.jobs[line.gang.joins].gang
    if gang and gang.within and gang.domain:
        numbers, values = cluster.eligible.domains(gang.within)
        counts *= numbers == (values.index(gang.domain) if gang.domain in values else -1)
    if line.gang.per_node:
        allowed = np.full(len(counts), line.gang.per_node)
        for occupancy in cluster.slots_of(line.gang.joins):
            allowed[cluster.nodes.rows[occupancy.slot.node]] -= 1
        np.minimum(counts, allowed, out=counts)


def domains_of(cluster: Cluster, line: Line) -> Column:
    """Each node's domain, of which the line's tasks must keep to one. 0 is no domain."""
    if line.gang and line.gang.within:
        return cluster.eligible.domains(line.gang.within)[0]
    return cluster.nodes.ones


def by_domain(domains: Column, counts: Column) -> Column:
    totals = np.bincount(domains, counts, minlength=1).astype(np.int64)
    totals[0] = 0
    return totals


def most_at_once(cluster: Cluster, line: Line, counts: Column) -> int:
    if line.gang and line.gang.within:
        return int(by_domain(domains_of(cluster, line), counts).max())
    return int(counts.sum())


def has_room(cluster: Cluster, line: Line, counts: Column | None = None) -> bool:
    """For all that the line needs at once."""
    counts = counts_for(cluster, line) if counts is None else counts
    return (most_at_once(cluster, line, counts) if line.gang else int(np.count_nonzero(counts))) >= line.least


class Placer:
    """Good for one round, in which nodes only fill up."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._nodes = cluster, cluster.nodes
        self._shortlists: dict[tuple[Shape, object], tuple[int, list[int]]] = {}

    def forget(self) -> None:
        self._shortlists.clear()

    def from_shortlist(self, trial: Trial, shape: Shape, restricted: object, most: int) -> list[Placement]:
        """Nodes that an earlier pass found as good as its choice, and that have not changed since."""
        placed: list[Placement] = []
        listed_at, rows = self._shortlists.get((shape, restricted), (0, []))
        while rows and len(placed) < most:
            if self._nodes.hosts[row := rows.pop()].changed_at <= listed_at:
                placed.append(trial.place(row, shape))
        return placed

    def place(self, trial: Trial, line: Line, counts: Column, restricted: object, most: int) -> list[Placement]:
        """At least what the line needs at once, and up to `most`; or none."""
        if line.gang and line.gang.within:
            domains = domains_of(self._cluster, line)
            totals = by_domain(domains, counts)
            if totals.max() < line.least:
                return []
            # The fullest that has room for every rank, which leaves the roomy ones for bigger gangs.
            enough = totals >= min(line.members[line.head], totals.max())
            counts = counts * (domains == np.where(enough, totals, totals.max() + 1).argmin())
        elif line.least > 1 and counts.sum() < line.least:
            return []
        return self.fill(trial, line, counts, restricted, most)

    def fill(self, trial: Trial, line: Line, counts: Column, restricted: object, most: int) -> list[Placement]:
        shape, unit, placed = line.shape, unit_of(line), list[Placement]()
        if len(counts) == 1:
            return [trial.place(0, shape) for _ in range(min(most, counts[0]))]
        score = score_for(self._cluster, shape)
        while len(placed) < most and len(rows := (counts > 0).nonzero()[0]):
            most_on = counts
            if len(rows) > 1 and len(self._nodes.zones) > 1 and shape.pinned and shape.numa == "prefer":
                rows, most_on = self._least_split(shape, rows, counts, unit)
            wanted, one_each = most - len(placed), len(rows) > 1 and score.falls_with_use
            spare = min(line.tasks - most, _MAX_SHORTLIST) if one_each and not (line.gang or shape.volumes) else 0
            best = self._best(score, shape, rows, wanted + max(0, spare) if one_each else 1)
            if len(best) > wanted:
                self._shortlists[shape, restricted] = self._nodes.clock, best[wanted:]
                del best[wanted:]
            each = unit if one_each else int(most_on[best[0]])
            for row in best:
                for _ in range(min(each, most - len(placed))):
                    placed.append(trial.place(row, shape))
            if len(placed) < most:
                counts[best] -= each
        return placed

    def _least_split(self, shape: Shape, rows: Column, counts: Column, unit: int) -> tuple[Column, Column]:
        """The nodes that keep a task within the fewest NUMA nodes, and how many tasks each keeps so."""
        unsplit = np.minimum(self._nodes.counts_unsplit(shape), counts)
        if len(whole := (unsplit >= unit).nonzero()[0]):
            return whole, unsplit
        needed = self._nodes.zones_needed(shape, rows)
        return rows[needed == needed.min()], np.minimum(counts, unit)

    def _best(self, score: Score, shape: Shape, rows: Column, wanted: int) -> list[int]:
        cluster = self._cluster
        if len(rows) > 1:
            scores = score.of(cluster, shape)
            if self._nodes.is_measured:
                scores -= penalties(self._nodes, shape)
            for node in {slot.node for slot in cluster.leaving.values()}:
                scores[self._nodes.rows[node]] -= 1  # Room there may not be free for a while.
            scores = scores if len(rows) == len(scores) else scores[rows]
            rows = rows[scores >= scores.max() - _NEARLY * (wanted > 1 and len(self._nodes.hosts) > EXACT_UP_TO)]
        if len(rows) == 1:
            return [int(rows[0])]
        if wanted == 1:
            return [int(rows[cluster.chance.randrange(len(rows))])]
        # Evenly spaced from a random start: as fair as a shuffle, for one draw.
        count, start = min(wanted, len(rows)), cluster.chance.randrange(len(rows))
        chosen: list[int] = rows.take(start + np.arange(count) * len(rows) // count, mode="wrap").tolist()
        return chosen
