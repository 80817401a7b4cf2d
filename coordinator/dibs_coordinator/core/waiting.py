"""Why a job waits. The nodes' reasons come from the very filters that placement ran."""

from dibs_coordinator.core import placement
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Job, Shape
from dibs_shared.units import count_of, format_size

_WORDING = {
    "too-small": "too small",
    "node-silent": "not answering",
    "disk-full": "out of disk space",
    "cpus": "with too few free CPUs",
    "mem": "with too little free memory",
    "task-limit": "running as many unpinned tasks as a node may",
}


class Explainer:
    """Asks the filters once for each shape, so it is good for one state of the cluster only."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_shape: dict[Shape, tuple[str, str]] = {}

    def why(self, job: Job) -> tuple[str, str]:
        """A short reason, and a sentence."""
        cluster = self._cluster
        if job.held:
            return "held", f"`dibs release {job.id}` lets it start."
        if job.unmet:
            more = f" and {count_of(len(job.unmet) - 1, 'other')}" if len(job.unmet) > 1 else ""
            return "dependency", f"It waits for job {next(iter(job.unmet))}{more}."
        if job.id not in cluster.waiting:
            node = cluster.slot_of(next(cluster.spans_of(job.id))).slot.node
            if not cluster.nodes.connected[cluster.nodes.rows[node]]:
                return "node-silent", f"It was sent to node {node}, which is not answering."
            return "starting", f"It is about to start on node {node}."
        if cluster.at_limit(job):
            return "array-limit", f"It runs {count_of(job.at_once, 'task')} at a time."
        if job.shape not in self._by_shape:
            self._by_shape[job.shape] = self._why_no_node(job.shape)
        return self._by_shape[job.shape]

    def refusals(self, job: Job) -> dict[str, list[str]]:
        nodes = self._cluster.nodes
        by_reason = placement.refusals(nodes, job.shape) if job.id in self._cluster.waiting else {}
        return {reason: [nodes.records[row].name for row in rows] for reason, rows in by_reason.items()}

    def _why_no_node(self, shape: Shape) -> tuple[str, str]:
        nodes = self._cluster.nodes
        if not nodes.records:
            return "no-nodes", "No node has joined yet. `dibs agent` adds one."
        counts = {reason: len(rows) for reason, rows in placement.refusals(nodes, shape).items()}
        if sum(counts.values()) < len(nodes.records):
            return "in-line", "There is room for it, and its turn is coming."
        # A node that could never take the job is the least useful thing to name.
        reason = max(counts, key=lambda reason: (reason != "too-small", counts[reason]))
        needs = count_of(shape.millicpus / 1000, "CPU") + (
            f" and {format_size(shape.mem)}" if shape.mem else ""
        )
        found = ", ".join(f"{count} {_WORDING[reason]}" for reason, count in counts.items())
        return reason, f"It needs {needs}. Of {count_of(len(nodes.records), 'node')}: {found}."
