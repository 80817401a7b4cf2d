"""Quick tests of whether a line might find room. They err on the side of yes."""

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.lines import Line
from dibs_coordinator.core.nodes import PLENTY
from dibs_coordinator.core.queues import Headroom, Queue


class Room:
    """Good for one round, in which nodes only fill up."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.forget()

    def forget(self) -> None:
        self._epoch = self._cluster.epoch
        self.most_millicpus, self._most_mem = PLENTY, 1 << 62  # On any one node.
        # For a queue that has had a line refused at a cap: whose cap that is, on what, and how much is left under it.
        self.caps: dict[Queue, tuple[tuple[Queue, str], int]] = {}

    def measure(self) -> None:
        nodes = self._cluster.nodes
        self.most_millicpus = nodes.most_free("cpus")
        if self._cluster.queues.root.held.get("mem"):
            self._most_mem = nodes.most_free("mem")

    def might_fit(self, line: Line) -> bool:
        shape = line.shape
        return (
            shape.least_millicpus <= self.most_millicpus
            and shape.mem <= self._most_mem
            and line.no_room_in != self._epoch
        )

    def note_cap(self, line: Line, headroom: Headroom) -> None:
        if (above := headroom.queue) and not headroom.guarantees:
            name = headroom.resource
            self.caps[line.queue] = (above, name), above.cap[name] - above.held[name] - above.lent[name]

    def note_none_for(self, line: Line) -> None:
        """That stays so, from round to round, until some room comes free."""
        if not (line.shape.volumes or (line.gang and line.gang.joins)):
            line.no_room_in = self._epoch
        self.measure()
