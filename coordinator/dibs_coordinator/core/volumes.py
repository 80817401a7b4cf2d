"""Volumes: each is put on a node by the first task that uses it, and draws later ones there."""

from collections import defaultdict

from msgspec import structs

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import VolumeChanged
from dibs_coordinator.core.model import Ask, Shape, Slot, Volume
from dibs_coordinator.core.nodes import Column
from dibs_coordinator.core.trial import Placement


def of(cluster: Cluster, ask: Ask) -> list[Volume]:
    """A volume that is on no node has the size that is asked for."""
    known = [(cluster.volumes.get((ask.user, name)), Volume(ask.user, name, size)) for name, size in ask.shape.volumes]
    return [old if old and (old.node or old.size == new.size) else new for old, new in known]


def users(cluster: Cluster) -> defaultdict[tuple[str, str], list[int]]:
    """The unfinished jobs of each volume, by its owner and name."""
    found = defaultdict(list)
    for job in cluster.jobs.values():
        for name, _ in job.ask.shape.volumes:
            found[job.ask.user, name].append(job.id)
    return found


def users_of(cluster: Cluster, volume: Volume) -> list[int]:
    return users(cluster)[volume.user, volume.name]


def exists(cluster: Cluster, volume: Volume, jobs: list[int] | None = None) -> bool:
    """False for one that only ended jobs asked for and that is on no node: its name is free again."""
    return bool(volume.node or volume.is_declared or (users_of(cluster, volume) if jobs is None else jobs))


def restrict(cluster: Cluster, ask: Ask, counts: Column) -> None:
    for volume in of(cluster, ask):
        if volume.node is not None:
            row = cluster.nodes.rows[volume.node]
            counts[:row] = counts[row + 1 :] = 0


def without_space(cluster: Cluster, found: Shape, ask: Ask, placements: list[Placement]) -> list[Placement]:
    """Leaves the tasks what they asked for themselves; `place` sets the rest aside."""
    own = [(row, structs.replace(limits, disk=ask.shape.limits.disk)) for row, limits in placements]
    for row, limits in own:
        cluster.nodes.give(row, found, limits)
        cluster.nodes.retake(row, ask.shape, limits)
    return own


def record(cluster: Cluster, volume: Volume) -> None:
    cluster.volumes[volume.user, volume.name] = cluster.effects.volumes[f"{volume.user}/{volume.name}"] = volume


def move(cluster: Cluster, volume: Volume, node: str | None) -> None:
    for name, sign in ((volume.node, -1), (node, 1)):
        if name is not None:
            cluster.nodes.set_aside(cluster.nodes.rows[name], sign * volume.size)
    volume.node, volume.has_data = node, volume.has_data and node is not None
    record(cluster, volume)
    cluster.rules_changed()
    lines = [line for line in cluster.lines.by_key.values() if line.shape.volumes and line.ask.user == volume.user]
    for id in [id for line in lines if volume.name in dict(line.shape.volumes) for id in line.members]:
        cluster.update_line(cluster.jobs[id])


def place(cluster: Cluster, ask: Ask, node: str) -> None:
    for volume in of(cluster, ask):
        if volume.node is None:
            move(cluster, volume, node)


def note_use(cluster: Cluster, ask: Ask) -> None:
    for volume in of(cluster, ask):
        if not volume.has_data:
            volume.has_data = True
            record(cluster, volume)


def revert_if_unused(cluster: Cluster, closed: Slot) -> None:
    """A volume whose tasks never came to run gives its space back."""
    others = [slot.ask for slot in cluster.host_of(closed).slots.values() if slot.ask.user == closed.ask.user]
    for volume in of(cluster, closed.ask):
        if not volume.has_data and not any(volume.name in dict(ask.shape.volumes) for ask in others):
            move(cluster, volume, None)


def on_changed(cluster: Cluster, event: VolumeChanged) -> None:
    volume = event.volume
    volume.is_declared = True
    move(cluster, volume, event.node)
    volume.has_data = event.node is not None  # Put there by hand, it stays.
    if event.deleted:
        del cluster.volumes[volume.user, volume.name]
        cluster.effects.volumes[f"{volume.user}/{volume.name}"] = None
